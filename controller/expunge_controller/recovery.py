"""Catching up after a restore. The auditor knows every sealed model, its members and every certificate."""

from expunge.evidence.checkpoints import Checkpoint, split_note
from expunge.runtime.catching_up import recall
from expunge.vocabulary import Role
from expunge_controller import tables
from expunge_controller.closing import Closing
from expunge_controller.consent import Controller
from expunge_controller.history import keep_audit
from expunge_controller.holds import Holds
from expunge_controller.lineage import Lineage
from expunge_controller.lost_models import LostModels, is_behind, oldest_first
from expunge_controller.lost_requests import LostRequests
from expunge_controller.requests import Requests
from expunge_controller.salvage import Salvage
from expunge_controller.troubles import note_trouble

RESTORED = (
    "it was restored from an earlier backup, and has caught up with the auditor's models, requests and "
    "certificates. Repeat any consent, hold, restriction, revoked grant or deletion of records since the "
    "backup, and any request that it does not list"
)


class Recovery:
    def __init__(
        self, party: Controller, lineage: Lineage, requests: Requests, holds: Holds, closing: Closing
    ) -> None:
        self._holds = holds
        self._party, self._lineage, self._requests, self._closing = party, lineage, requests, closing

    def catch_up(self) -> None:
        """Take up, in one transaction, all that the auditor has verified or certified since the backup."""
        party, note = self._party, self._closing.witness.kept()
        size = Checkpoint.parse(split_note(note)[0]).size if note else 0
        history, known = recall(party, Role.AUDITOR, size), self._lineage.all()
        behind = [m.spec.name for m in history.models if is_behind(known.get(m.spec.name), m)]
        with party.store.transaction() as tx:
            unheard = [
                m.spec.name
                for m in history.models
                if m.last_audit and not tx.row(tables.audits, change_id=m.last_audit, model=m.spec.name)
            ]
        if behind or unheard:
            history = recall(party, Role.AUDITOR, size, [*behind, *unheard])
        with party.store.transaction() as tx:
            salvage, models = Salvage(party, tx), [m for m in history.models if m.spec.name in behind]
            lost_models = LostModels(party, self._lineage, salvage)
            lost_requests = LostRequests(party, self._requests, self._holds, self._closing, salvage)
            for model in history.models:
                for signed in oldest_first(model.audits):
                    keep_audit(tx, signed)
            leaving = [(model, lost_models.take_model(tx, model)) for model in models]
            likely = [pseudonym for _, pseudonyms in leaving for pseudonym in pseudonyms]
            lost = [lost_requests.take_certificate(tx, text, likely) for text in history.certificates]
            for model in models:
                lost_models.readmit(tx, model)
            lost += [lost_requests.take_request(tx, kept) for kept in history.requests]
            for model, pseudonyms in leaving:
                lost_requests.finish_erasures(tx, model, pseudonyms)
            salvage.take_records(tx)
            if behind or any(lost):
                note_trouble(party, RESTORED, blocking=False)
        salvage.destroy_unlisted()
