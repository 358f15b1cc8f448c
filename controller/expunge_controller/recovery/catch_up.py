"""Catching up after a restore. The auditor knows every sealed model, its members and every certificate."""

from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.corrections import is_correction
from expunge.runtime.catching_up import recall
from expunge.vocabulary import Role
from expunge_controller.auditor_copies import has_audit, keep_audit
from expunge_controller.correction.admission import CorrectionAdmission
from expunge_controller.erasure.closing import Closing
from expunge_controller.erasure.requests import Requests
from expunge_controller.incidents import record_incident
from expunge_controller.models.lineage import Lineage
from expunge_controller.party import ControllerParty
from expunge_controller.recovery import lost_custody, lost_schema
from expunge_controller.recovery.lost_corrections import LostCorrections
from expunge_controller.recovery.lost_models import LostModels, is_behind, oldest_first
from expunge_controller.recovery.lost_records import take_records, unreadable
from expunge_controller.recovery.lost_requests import LostRequests
from expunge_controller.subjects import schemas

RESTORED = (
    "it was restored from an earlier backup, and has caught up with the auditor's models, requests and "
    "certificates. Repeat any consent, hold, restriction, revoked grant or deletion of records since the "
    "backup, and any request that it does not list"
)
RESTRICTED = (
    "a retraining since the backup left out {:,} subjects who have not asked for erasure. They may have been "
    "restricted, so now they are. Lift that for any who were not"
)


def catch_up(
    party: ControllerParty,
    lineage: Lineage,
    requests: Requests,
    closing: Closing,
    admission: CorrectionAdmission,
) -> None:
    """Record, in one transaction, all that the auditor has verified or certified since the backup."""
    note = closing.log_monitor.kept()
    size = Checkpoint.peek(note).size if note else 0
    history, known = recall(party, Role.AUDITOR, size), lineage.all()
    behind = [m.spec.name for m in history.models if is_behind(known.get(m.spec.name), m)]
    with party.store.transaction() as tx:
        audited = [(m.spec.name, m.last_audit) for m in history.models if m.last_audit]
        unheard = [name for name, change_id in audited if not has_audit(tx, name, change_id)]
    if behind or unheard:
        history = recall(party, Role.AUDITOR, size, [*behind, *unheard])
    with party.store.transaction() as tx:
        lost_records, models = unreadable(tx), [m for m in history.models if m.spec.name in behind]
        lost_models = LostModels(party, tx, lineage)
        lost_requests = LostRequests(party, tx, requests, closing)
        for model in history.models:
            if model.HasField("seal") and model.spec.name not in behind:
                lost_models.take_seal(model)
            for signed in oldest_first(model.audits):
                keep_audit(tx, signed)
        leaving = [(model, lost_models.take_model(model)) for model in models]
        likely = [pseudonym for _, pseudonyms in leaving for pseudonym in pseudonyms]
        lost = [lost_requests.take_certificate(text, likely) for text in history.certificates]
        for model in models:
            lost_models.enrol_returned(model)
        reencoded = lost_schema.take_schema(party, tx, lineage, known, models)
        party.config = schemas.settings_in_force(tx, party.config)
        (corrections := LostCorrections(party, tx, requests, admission)).take(history, models)
        lost += [
            lost_requests.take_request(kept) for kept in history.requests if not is_correction(kept.request)
        ]
        for model, pseudonyms in leaving:
            lost_requests.finish_erasures(model.spec.purpose, pseudonyms)
        if restricted := lost_requests.restrict(lost_models.left_out):
            record_incident(party, RESTRICTED.format(restricted))
        all_found = take_records(
            party, lost_records, lost_models.enrolled | corrections.corrected | reencoded
        )
        corrections.find_records()
        lost_custody.doubt(party, tx, lost_models.unrecorded | corrections.corrected | reencoded)
        if behind or any(lost) or corrections.corrected:
            record_incident(party, RESTORED)
    # While records are missing, an unlisted blob that cannot be read may be half of them, and is kept.
    party.store.destroy_unlisted(unreadable=all_found)
