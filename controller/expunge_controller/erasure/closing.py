"""Ending a request: once its subject is out of every model, destroy the rest and fetch the certificate."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.commitments import subject_tag
from expunge.evidence.corrections import UNCORRECTED, commitments_since
from expunge.evidence.signing import peek
from expunge.runtime.clock import day_of
from expunge.runtime.storage.store import Transaction, batches
from expunge.v1 import (
    Certificates,
    CertifyRequest,
    Correction,
    Destruction,
    Finding,
    Hold,
    ListLapsesRequest,
    Signed,
)
from expunge.vocabulary import UNAUDITED, Action, Exemption, RequestState, Verdict, article
from expunge_controller import notices
from expunge_controller.auditor_copies import CopyingLogMonitor
from expunge_controller.erasure.custodians import awaited
from expunge_controller.erasure.requests import (
    ERASED_FIRST,
    MEMBER_IS_ASKING,
    UNDER_WAY,
    Requests,
    TrackedRequest,
    corrections_of,
)
from expunge_controller.grants import Grants
from expunge_controller.incidents import record_reported_incidents
from expunge_controller.models.lineage import Lineage, TrackedModel, at_work
from expunge_controller.models.retraining import is_retrainable
from expunge_controller.models.states import PENDING, RETIRED, SERVING, ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import outdated
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.subjects.record_store import ESCROW, RAW, STAGED
from expunge_controller.tables import (
    ADMITTED,
    CLEARED,
    CLOSED,
    DESTROYED,
    ENDING,
    RECEIVED,
    UNCONFIRMED,
    BasisRow,
    MemberRow,
    PartRow,
    RequestRow,
    SubjectRow,
)

RESTRICTED = (
    "the subject is restricted, so the controller must keep their data (Art. 18(2)). "
    "It resumes when the restriction ends."
)
SUPERSEDED = "a later correction took its place before it could be certified"
_MEMBERS = sa.select(MemberRow).where(MEMBER_IS_ASKING)
_END_PARTS = sa.update(PartRow).where(
    PartRow.pseudonym.in_(sa.bindparam("whose")), PartRow.state != DESTROYED
)


class Closing:
    """Takes requests from admitted to cleared to closed. A bool result says whether anything was done."""

    def __init__(self, party: ControllerParty, grants: Grants, lineage: Lineage, requests: Requests) -> None:
        self._party, self._grants, self._lineage, self._requests = party, grants, lineage, requests
        self.log_monitor = CopyingLogMonitor(party)

    def models(self) -> Mapping[str, TrackedModel]:
        """The models that a request's subject must be out of."""
        return self._lineage.all()

    def review(self) -> bool:
        """Report what each admitted request waits for, and clear those that wait for nothing."""
        ready = []
        with self._party.store.transaction() as tx:
            known, admitted = self.models(), self._requests.in_phase(ADMITTED, corrections=False)
            members = {(row.pseudonym, row.model): row for row in (tx.scalars(_MEMBERS) if admitted else ())}
            unasked = custodians_of(tx, (request.row.pseudonym for request in admitted), UNCONFIRMED)
            for request in admitted:
                state, reason = self._progress(request, known, members)
                if state is RequestState.ERASED and (sites := unasked[request.row.pseudonym]):
                    state = RequestState.WAITING
                    reason = f"{' and '.join(sites)} must first say whether it is the subject's custodian"
                if state is RequestState.ERASED:
                    ready.append(request)
                else:
                    self._requests.update(request, state, reason)
            if ready:
                # An unlisted blob that was kept since a restore may hold these subjects.
                self._party.store.destroy_unlisted()
                self.clear(tx, ready)
        return bool(ready)

    def clear(self, tx: Transaction, requests: Sequence[TrackedRequest], *, signed_for: bool = False) -> None:
        """Destroy each envelope and, once no purpose is left, the records, and sign that it is done.

        The statement names the custodians that must do the same, unless that is `signed_for` already.
        """
        pseudonyms = {request.row.pseudonym for request in requests}
        bases, subjects = tx.by_pseudonym(BasisRow, pseudonyms), tx.by_pseudonym(SubjectRow, pseudonyms)
        tx.drop_blobs(*(request.row.envelope for request in requests))
        for row, report in ((request.row, request.report) for request in requests):
            report.unsupplied = ""
            row.phase, row.envelope, (subject,) = CLEARED, None, subjects[row.pseudonym]
            for basis in bases[row.pseudonym]:
                basis.erased |= basis.purpose in report.purposes
            report.complete = all(basis.erased for basis in bases[row.pseudonym])
            report.enrolment = subject.sequence
            if report.complete:
                subject.commitment, subject.site = None, ""
        complete = {request.row.pseudonym for request in requests if request.report.complete}
        for own in tx.by_pseudonym(RequestRow, complete).values():
            for row in (row for row in own if row.correction and row.phase in (RECEIVED, ADMITTED)):
                self._requests.refuse(row.request_id, ERASED_FIRST)
        self.destroy_old_records(tx)
        for store in (RAW, ESCROW, STAGED):
            store.remove(tx, complete)
        for batch in batches(complete):
            tx.execute(_END_PARTS, {"whose": batch, "state": DESTROYED if signed_for else ENDING})
        ending, staying = custodians_of(tx, complete, ENDING), custodians_of(tx, pseudonyms)
        left = {store.title: store.having(tx, pseudonyms) for store in (RAW, ESCROW)}
        others = tx.by_pseudonym(RequestRow, pseudonyms)
        notices.post(tx, self._lineage, "erased", [(r.row.pseudonym, r.report.purposes) for r in requests])
        for request in requests:
            statement = Destruction(scope=request.row.request_id, destroyed=["envelope"])
            for title, kept in left.items():
                (statement.kept if request.row.pseudonym in kept else statement.destroyed).append(title)
            statement.custodians.extend(ending[request.row.pseudonym])
            statement.kept.extend(f"what {site} has as custodian" for site in staying[request.row.pseudonym])
            if any(row.phase == ADMITTED and row.envelope for row in others[request.row.pseudonym]):
                statement.kept.append("the envelope of another request")
            request.row.destruction = self._party.signer.sign(statement).SerializeToString()
            self._requests.update(request, RequestState.WAITING, UNDER_WAY)

    def destroy_old_records(self, tx: Transaction) -> None:
        """Those that corrections have replaced, once the model that held them is retired or rid of them."""
        outdated.sweep(
            tx, [name for name, model in self.models().items() if model.status.stage is not RETIRED]
        )

    def blame(self, request: TrackedRequest, model: TrackedModel) -> str:
        """Add a model's failure to a request's findings, and say who is answerable."""
        request.report.findings.append(finding := self._finding(model, Verdict.FAILED))
        where = f"{model.name} at {model.spec.holder}"
        return f"{where} failed its audit: {model.fault}. {finding.answerable} is answerable"

    def certify(self) -> bool:
        """Ask the auditor for the certificate of each cleared request whose custodians have all signed."""
        keyring, certified = self._party.keyring, False
        cleared = [each for each in self._requests.in_phase(CLEARED) if not awaited(each, keyring)]
        for batch in batches(cleared, limits.CHANGE_SUBJECTS):
            try:
                certified |= self._certify(batch)
            except ExpungeError as error:
                state = RequestState.WAITING if error.transient else RequestState.FAILED
                for request in batch:
                    self._requests.update(request, state, error.message)
        return certified

    def follow_lapses(self) -> bool:
        """Learn which models failed a re-check, and reopen the requests whose certificates were revoked."""
        party = self._party
        with party.store.transaction() as tx:
            start, copied = int(tx.fact("revocations") or 0), self.log_monitor.size()
        lapses = party.peers.auditor.call(lambda stub: stub.ListLapses, ListLapsesRequest(start=start))
        with party.store.transaction() as tx:
            known = self._lineage.all()
            changed = [name for name in known if known[name].status.lapse != lapses.models.get(name, "")]
            for name in changed:
                self._lineage.apply(name, ModelEvent.RECHECKED, lapses.models.get(name, ""))
            revoked = self._requests.with_ids(lapses.revoked_requests) if lapses.revoked_requests else ()
            for request in (request for request in revoked if request.row.phase == CLOSED):
                request.row.phase, request.report.certificate = CLEARED, ""
                for finding in request.report.findings:
                    if finding.model in lapses.models and finding.verdict not in UNAUDITED:
                        finding.verdict, finding.reason = Verdict.FAILED, lapses.models[finding.model]
                        finding.ClearField("relative_error")
                self._requests.update(request, RequestState.FAILED, "the auditor has revoked the certificate")
            if lapses.next != start:
                tx.set_fact("revocations", str(lapses.next))
            record_reported_incidents(party, party.directory.auditor.name, lapses.troubles)
        if lapses.log_size > copied:
            with suppress(ExpungeError):
                self.log_monitor.follow()
        return bool(changed) or lapses.next != start

    def _progress(
        self,
        request: TrackedRequest,
        known: Mapping[str, TrackedModel],
        members: Mapping[tuple[str, str], MemberRow],
    ) -> tuple[RequestState, str]:
        """Fill in the findings, and return the request's state and reason. `ERASED` means ready to clear."""
        row, report, failures, waits = request.row, request.report, [], []
        report.ClearField("findings")
        for model in known.values():
            member, where = members.get((row.pseudonym, model.root)), f"{model.name} at {model.spec.holder}"
            if member is None or model.spec.purpose not in request.erasable:
                continue
            if (verdict := _verdict(model, member)) is not None:
                report.findings.append(self._finding(model, verdict))
            elif model.fault and _fault_concerns(model, member):
                failures.append(self.blame(request, model))
            elif model.fault:
                waits.append(f"{where} failed an earlier audit, and must be repaired or retired")
            elif model.row.obstacle:
                waits.append(f"{where} waits, because {model.row.obstacle}")
            elif model.row.retraining or model.spec.replaces:
                waits.append("")
            elif model.trained and model.status.stage is SERVING and not model.forgets:
                why = (
                    model.row.refusal
                    and f"{where} will be retired on {day_of(row.due)}, as {model.row.refusal}"
                )
                waits.append(why)
            elif request.wants_supply and not report.unsupplied:
                # Its custodians have yet to answer.
                waits.append("")
            elif model.trained and model.status.stage is SERVING and not request.envelope_for(model.name):
                lack = "; ".join(filter(None, [report.bad_records, report.unsupplied]))
                lack = lack or "the subject's records are not available"
                waits.append(f"{lack}, so {where} will be {_fate(model, day_of(row.due))}")
            else:
                waits.append("")
        if failures:
            return RequestState.FAILED, "; ".join(failures)
        if waits:
            return RequestState.WAITING, "; ".join(filter(None, waits)) or UNDER_WAY
        if why := kept_by_law(request, request.blocking, "erasure"):
            return RequestState.REFUSED, why
        return RequestState.ERASED, ""

    def _finding(self, model: TrackedModel, verdict: str) -> Finding:
        spec, failed = model.spec, verdict == Verdict.FAILED
        return Finding(
            **{key: getattr(spec, key) for key in ("relation", "source", "kind", "audit")},
            schema=spec.schema if spec.HasField("schema") else None,
            model=spec.name,
            processor=spec.holder,
            answerable=self._grants.answerable(spec.holder) if failed else "",
            verdict=verdict,
            reason=model.fault if failed else "",
            relative_error=model.row.relative_error if failed else None,
        )

    def _certify(self, batch: list[TrackedRequest]) -> bool:
        party, asked, keys = self._party, CertifyRequest(), self._party.directory.auditor.signing_keys
        for row, report in ((request.row, request.report) for request in batch):
            signed, done = Signed.FromString(row.signed), Signed.FromString(row.destruction or b"")
            asked.claims.add(
                request=signed,
                retained=report.retained,
                received=report.received,
                destruction=done,
                later=_later_corrections(party, row) if row.correction else (),
                enrolment=report.enrolment,
            )
        asked.known_size, earlier = self.log_monitor.size(), self.models()
        issued = party.peers.auditor.bulk(lambda stub: stub.Certify, asked, Certificates)
        replies = issued.certificates
        checked = [certificates.verify_any(reply.json, keys) if reply.json else None for reply in replies]
        for note in {verified.note for verified in checked if verified}:
            self.log_monitor.include(note, issued.log)
        with party.store.transaction():
            batch = self._requests.with_ids(request.row.request_id for request in batch)
            for request, reply, verified in zip(batch, replies, checked, strict=True):
                if reply.refusal.endswith(UNCORRECTED) and _is_superseded(party, request.row):
                    self._requests.refuse(request.row.request_id, SUPERSEDED)
                    continue
                if verified is None:
                    reason = f"the auditor withholds the certificate: {reply.refusal}"
                    waits = self._met_a_change(request, earlier) or self._names_delayed(reply.refusal)
                    self._requests.update(
                        request, RequestState.WAITING if waits else RequestState.FAILED, reason
                    )
                    continue
                tag, erased = (
                    subject_tag(request.row.request_id, request.row.pseudonym),
                    not request.row.correction,
                )
                if (verified.subject_tag, isinstance(verified, certificates.Verified)) != (tag, erased):
                    raise ExpungeError(Reason.BAD_PROOF, "the auditor certified another request")
                request.row.phase, request.report.certificate = CLOSED, reply.json
                request.report.ClearField("findings")
                for finding in verified.predicate.findings:
                    finding.ClearField("chains")
                    finding.ClearField("version")
                    request.report.findings.append(finding)
                self._requests.update(request, RequestState.ERASED if erased else RequestState.RECTIFIED, "")
        return any(checked)

    def _met_a_change(self, request: TrackedRequest, earlier: Mapping[str, TrackedModel]) -> bool:
        """Whether a refusal may be due only to a model of the subject's that was between two versions."""
        with self._party.store.transaction() as tx:
            own = tx.by_pseudonym(MemberRow, [request.row.pseudonym])[request.row.pseudonym]
            busy = at_work(earlier, self.models())
            return any(self._lineage.get(row.model).lineage in busy for row in own)

    def _names_delayed(self, refusal: str) -> bool:
        """Whether a refusal is about a model that has not failed, and whose lineage waits for a party."""
        known = self.models().values()
        delayed = {model.lineage for model in known if model.row.obstacle}
        named = (model for model in known if refusal.startswith(f"{model.name} at {model.spec.holder} "))
        return any(model.lineage in delayed and not model.fault for model in named)


def kept_by_law(request: TrackedRequest, holds: Sequence[Hold], what: str) -> str:
    """Why a request must not destroy its subject's records yet, if a restriction or these holds forbid it."""
    if request.restricted:
        return RESTRICTED
    named = "; ".join(f"{article(Exemption(h.exemption))}, {h.exemption} (hold {h.hold_id})" for h in holds)
    return named and f"{what} is refused under {named}. It resumes when the hold ends."


def _later_corrections(party: ControllerParty, row: RequestRow) -> list[Signed]:
    """The enrolled corrections that have followed from this one. A model may hold the records of any."""
    later, commitment = [], None
    with party.store.transaction() as tx:
        for each, correction in corrections_of(tx, row.pseudonym):
            if follows := correction.replaces == commitment and each.phase != RECEIVED:
                later.append(Signed.FromString(each.signed))
            if follows or each.request_id == row.request_id:
                commitment = correction.commitment
    return later


def _is_superseded(party: ControllerParty, row: RequestRow) -> bool:
    """Whether a correction was followed by one whose records the auditor does not take for its own."""
    if not (
        later := [peek(each, Correction) for each in _later_corrections(party, row)] if row.correction else []
    ):
        return False
    return later[-1].commitment not in commitments_since(
        peek(Signed.FromString(row.signed), Correction), later
    )


def _fate(model: TrackedModel, day: str) -> str:
    """What is done to a model when a request falls due whose subject's records cannot be had."""
    # Of a kind that is not installed, only that one of the two will happen can be said.
    with suppress(ExpungeError):
        if not is_retrainable(model):
            return f"retired on {day}"
    return f"retrained on {day} if everyone else's records can be had, and otherwise retired"


def _verdict(model: TrackedModel, member: MemberRow) -> str | None:
    """The verdict, if the subject is known to be out of this model."""
    absent, status = Verdict.NOT_COVERED if model.spec.adopted else Verdict.NOT_IN_MODEL, model.status
    if not member.present and member.first_version is None:
        # The certificate must cover a model that got the subject's records, so it waits for the seal.
        return None if model.unsealed else absent
    if status.stage is RETIRED:
        return None if status.lapse else Verdict.RETIRED
    if member.present or status.lapse or member.verdict == Verdict.RETIRED:
        return None
    if status.stage is PENDING:
        # A copy that is not yet begun will be of a later version. One that is begun could be of any.
        return None if model.change else absent
    followed = member.erased_version is not None and model.row.version >= member.erased_version
    return member.verdict if followed else None


def _fault_concerns(model: TrackedModel, member: MemberRow) -> bool:
    """Whether a model's fault is a failure of this member's request, and not only in its way."""
    if model.status.lapse or model.status.ending:
        return True
    if model.trained and model.change and model.change.action != Action.REPLACE:
        return member.pseudonym in model.change.pseudonyms
    if model.trained:
        return bool(model.row.retraining)
    return not member.present
