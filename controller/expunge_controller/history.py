"""What the controller and the auditor keep for each other, and for holders, against a restore."""

import copy

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence.certificates import CertificateFile
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.signing import payload_type, peek
from expunge.runtime.log_monitor import LogMonitor
from expunge.runtime.storage.store import Transaction
from expunge.v1 import controller_pb2 as pb
from expunge.v1.auditor_pb2 import ListEntriesRequest
from expunge.v1.recovery_pb2 import Audited, History, KeptRequest, KeptRequests, ModelHistory, RecallRequest
from expunge.v1.statements_pb2 import Seal, Signed
from expunge.vocabulary import Action, ModelState
from expunge_controller.consent import Controller
from expunge_controller.grants import Grants
from expunge_controller.lineage import Lineage, Model
from expunge_controller.requests import ADMITTED, Case, Requests
from expunge_controller.tables import audits, log, members, requests, subjects

_COPIED = sa.select(sa.func.coalesce(sa.func.max(log.c.position) + 1, 0))


class LogCopy(LogMonitor):
    """A witness that also keeps every entry of the log, up to its checkpoint."""

    def size(self) -> int:
        with self._party.store.transaction() as tx:
            return int(tx.value(_COPIED))

    def _keep(self, note: str, latest: Checkpoint) -> None:
        start, entries = self.size(), list[str]()
        while start + len(entries) < latest.size:
            asked = ListEntriesRequest(start=start + len(entries))
            if not (page := self._party.peers.auditor.call(lambda stub: stub.ListEntries, asked).entries):
                raise ExpungeError(Reason.BAD_PROOF, "the auditor does not list the entries that it signed")
            entries += page
        with self._party.store.transaction() as tx:
            tx.insert_all(
                log,
                (
                    {"position": p, "entry": e}
                    for p, e in zip(range(start, latest.size), entries, strict=False)
                ),
            )
            super()._keep(note, latest)


class WaitingRequests:
    """Has the auditor keep each request that waits, so that no restore of the controller loses it."""

    def __init__(self, party: Controller, known: Requests) -> None:
        self._party, self._requests = party, known
        self._kept: dict[str, KeptRequest] = {}

    def hand_over(self) -> None:
        """Send each one that is new, or whose holds have changed."""
        known, waiting = self._kept, {c.row.request_id: _to_keep(c) for c in self._requests.cases(ADMITTED)}
        for request_id in known.keys() - waiting.keys():
            del known[request_id]
        new = [request_id for request_id, kept in waiting.items() if known.get(request_id) != kept]
        for start in range(0, len(new), limits.CHANGE_SUBJECTS):
            batch = {key: waiting[key] for key in new[start : start + limits.CHANGE_SUBJECTS]}
            self._party.peers.auditor.call(
                lambda stub: stub.KeepRequests, KeptRequests(requests=batch.values())
            )
            known.update(batch)

    def start_again(self) -> None:
        """An auditor that has just started may have lost them."""
        self._kept = {}


def _to_keep(case: Case) -> KeptRequest:
    kept = KeptRequest(request=case.signed, received=case.report.received, restricted=case.restricted)
    for hold in map(copy.deepcopy, case.blocking):
        hold.ClearField("reason")
        kept.holds.append(hold.SerializeToString())
    return kept


def keep_audit(tx: Transaction, signed: Signed) -> None:
    """Store an auditor's statement once. A model's statements must come oldest first."""
    audit = peek(signed, Audited)
    if not tx.row(audits, change_id=audit.change_id, model=audit.model):
        last = tx.value(sa.select(sa.func.max(audits.c.position)).filter_by(model=audit.model))
        row = {"model": audit.model, "position": (last or 0) + 1, "change_id": audit.change_id}
        tx.insert(audits, row | {"signed": signed.SerializeToString()})


def history_for_holder(lineage: Lineage, holder: str) -> History:
    return History(
        models=[_version_of(model) for model in lineage.all().values() if model.spec.holder == holder]
    )


def history_for_auditor(
    party: Controller, lineage: Lineage, grants: Grants, witness: LogCopy, request: RecallRequest
) -> History:
    history, size, wanted = History(), min(request.log_size, 2**31 - 1), set(request.models)
    with party.store.transaction() as tx:
        for model in lineage.all().values():
            history.models.append(_version_of(model))
            _add_evidence(tx, model, history.models[-1], full=model.name in wanted)
            history.models[-1].chains.extend(grants.chains(model.spec.holder, model.spec.purpose))
        history.checkpoint = witness.kept()
        history.entries.extend(
            tx.values(sa.select(log.c.entry).where(log.c.position >= size).order_by(log.c.position))
        )
        if history.entries:
            texts = (
                pb.Request.FromString(report).certificate
                for report in tx.values(sa.select(requests.c.report))
            )
            placed = sorted(
                (CertificateFile.model_validate_json(text).log.index, text) for text in texts if text
            )
            history.certificates.extend(text for index, text in placed if index >= size)
    return history


def _version_of(model: Model) -> ModelHistory:
    verified = model.row.state in (ModelState.SERVING, ModelState.RETIRED)
    return ModelHistory(
        spec=model.spec,
        number=model.row.version if verified else None,
        retired=model.state is ModelState.RETIRED,
    )


def _add_evidence(tx: Transaction, model: Model, known: ModelHistory, *, full: bool) -> None:
    known.lapse = model.row.lapse
    for signed in pb.Model.FromString(model.row.statements).statements:
        if signed.payload_type == payload_type(Seal):
            known.seal.CopyFrom(signed)
    if model.change and model.change.action in (Action.ERASE, Action.JOIN):
        known.change.CopyFrom(model.change)
    newest_first = audits.select().filter_by(model=model.name).order_by(audits.c.position.desc())
    rows = tx.all(newest_first if full else newest_first.limit(1))
    known.last_audit = rows[0].change_id if rows else ""
    if full:
        known.audits.extend(Signed.FromString(row.signed) for row in reversed(rows))
        query = (
            sa.select(members.c.pseudonym, members.c.present, subjects.c.commitment)
            .join(subjects, subjects.c.pseudonym == members.c.pseudonym)
            .where(members.c.model == model.name, members.c.first_version.is_not(None))
        )
        for row in tx.all(query):
            known.members.add(pseudonym=row.pseudonym, commitment=row.commitment if row.present else None)
