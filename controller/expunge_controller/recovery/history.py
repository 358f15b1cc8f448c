"""What the controller exchanges with the auditor and the holders, so that a restore loses nothing."""

import copy
import secrets
import threading

import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.evidence.certificates import CertificateFile
from expunge.evidence.signing import payload_type
from expunge.runtime.log_monitor import LogMonitor
from expunge.runtime.storage.rows import clamp_position
from expunge.runtime.storage.store import Transaction, batches
from expunge.vocabulary import Action, Relation
from expunge_controller.erasure.requests import Requests, TrackedRequest
from expunge_controller.grants import Grants
from expunge_controller.incidents import record_lost_copy
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.states import RETIRED, ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import outdated
from expunge_controller.tables import ADMITTED, AuditRow, LogEntryRow, MemberRow, RequestRow, SubjectRow


class HistorySharing:
    """Answers a party that has just started or found damage, and has the auditor keep waiting requests."""

    def __init__(self, party: ControllerParty, grants: Grants, lineage: Lineage, requests: Requests) -> None:
        self._party, self._grants, self._lineage, self._requests = party, grants, lineage, requests
        self._sent: dict[str, pb.KeptRequest] = {}
        self._sending = threading.Lock()

    def for_holder(self, holder: str) -> pb.History:
        """The last verified version of each model that a processor holds."""
        held = [model for model in self._lineage.all().values() if model.spec.holder == holder]
        return pb.History(models=map(_version_of, held))

    def take_report(self, holder: str, report: pb.HoldingsReport) -> pb.EndedModels:
        """Mark damaged models for a restore order, and name those that the holder should no longer have."""
        party, lineage, ended, damaged = self._party, self._lineage, pb.EndedModels(), set(report.damaged)
        with party.store.transaction():
            known = lineage.all()
            for name in sorted({*report.models, *damaged}):
                model = known.get(name)
                if model is None or model.status.stage is RETIRED:
                    ended.models.append(name)
                elif model.spec.holder != holder or (name in damaged) == bool(model.status.restore_id):
                    continue
                elif name in damaged:
                    lineage.apply(name, ModelEvent.DAMAGED, secrets.token_hex(16))
                    record_lost_copy(party, model.spec, blocking=True)
                elif model.spec.relation == Relation.OTHER:
                    # No order can mend it, so its files were put back.
                    lineage.apply(name, ModelEvent.RESTORED)
                    record_lost_copy(party, model.spec, blocking=False)
        return ended

    def for_auditor(self, request: pb.RecallRequest) -> pb.History:
        """Every model, in full if it is asked for, and the log and certificates from `log_size` on."""
        # An auditor that has just started may have lost the waiting requests.
        self._sent = {}
        history, size = pb.History(), clamp_position(request.log_size)
        with self._party.store.transaction() as tx:
            for model in self._lineage.all().values():
                history.models.append(_version_of(model))
                _add_evidence(tx, model, history.models[-1], full=model.name in request.models)
                history.models[-1].chains.extend(self._grants.chains(model.spec.holder, model.spec.purpose))
            history.checkpoint = LogMonitor(self._party).kept()
            later = sa.select(LogEntryRow.entry).where(LogEntryRow.position >= size)
            history.entries.extend(tx.scalars(later.order_by(LogEntryRow.position)))
            if history.entries:
                reports = map(pb.Request.FromString, tx.scalars(sa.select(RequestRow.report)))
                certified = (report for report in reports if report.certificate)
                placed = {CertificateFile.model_validate_json(r.certificate).log.index: r for r in certified}
                for index in sorted(index for index in placed if index >= size):
                    history.certificates.append(placed[index].certificate)
                    history.enrolments[index] = placed[index].enrolment
                    if placed[index].correction:
                        history.requests.extend(
                            map(_to_keep, self._requests.with_ids([placed[index].request_id]))
                        )
        return history

    def send_waiting_requests(self) -> None:
        """Send the auditor each admitted request that is new, or whose holds have changed."""
        with self._sending:
            self._send_waiting_requests()

    def _send_waiting_requests(self) -> None:
        sent, waiting = self._sent, {r.row.request_id: _to_keep(r) for r in self._requests.in_phase(ADMITTED)}
        for request_id in sent.keys() - waiting.keys():
            del sent[request_id]
        new = [(request_id, kept) for request_id, kept in waiting.items() if sent.get(request_id) != kept]
        for batch in map(dict, batches(new, limits.CHANGE_SUBJECTS)):
            asked = pb.KeptRequests(requests=batch.values())
            self._party.peers.auditor.call(lambda stub: stub.KeepRequests, asked)
            sent.update(batch)


def _to_keep(request: TrackedRequest) -> pb.KeptRequest:
    signed = pb.Signed.FromString(request.row.signed)
    kept = pb.KeptRequest(request=signed, received=request.report.received, restricted=request.restricted)
    for hold in map(copy.deepcopy, request.blocking):
        hold.ClearField("reason")
        kept.holds.append(hold.SerializeToString())
    return kept


def _version_of(model: TrackedModel) -> pb.ModelHistory:
    number = model.row.version if model.status.audited else None
    return pb.ModelHistory(spec=model.spec, number=number, retired=model.status.stage is RETIRED)


def _add_evidence(tx: Transaction, model: TrackedModel, known: pb.ModelHistory, *, full: bool) -> None:
    known.lapse = model.status.lapse
    for signed in pb.Model.FromString(model.row.statements).statements:
        if signed.payload_type == payload_type(pb.Seal):
            known.seal.CopyFrom(signed)
    if model.change and model.change.action in (Action.ERASE, Action.JOIN, Action.RECTIFY, Action.REPLACE):
        known.change.CopyFrom(model.change)
    last = sa.select(AuditRow.change_id).filter_by(model=model.name).order_by(AuditRow.position.desc())
    known.last_audit = tx.scalars(last.limit(1)).first() or ""
    if full:
        audits = sa.select(AuditRow.signed).filter_by(model=model.name).order_by(AuditRow.position)
        known.audits.extend(map(pb.Signed.FromString, tx.scalars(audits)))
        members = (
            sa.select(MemberRow.pseudonym, MemberRow.present, SubjectRow.commitment)
            .join(SubjectRow, SubjectRow.pseudonym == MemberRow.pseudonym)
            .where(MemberRow.model == model.name, MemberRow.first_version.is_not(None))
        )
        old = outdated.in_model(tx, model.name)
        for pseudonym, present, enrolled in tx.execute(members):
            commitment = old[pseudonym].commitment if pseudonym in old else enrolled
            known.members.add(pseudonym=pseudonym, commitment=commitment if present else None)
