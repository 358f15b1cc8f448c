"""Ending a request: once every holder is settled, destroy what is left and fetch the certificate."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.commitments import subject_tag
from expunge.runtime.clock import day_of
from expunge.v1.auditor_pb2 import Certificates, CertifyRequest, Claim, ListLapsesRequest
from expunge.v1.statements_pb2 import Destruction, Finding, Signed
from expunge.vocabulary import UNAUDITED, Exemption, ModelState, RequestState, Verdict, article
from expunge_controller.consent import Controller, subject_row
from expunge_controller.grants import Grants
from expunge_controller.history import LogCopy
from expunge_controller.lineage import Lineage, Model
from expunge_controller.notices import Notices
from expunge_controller.requests import ADMITTED, CLEARED, CLOSED, UNDER_WAY, Case, Requests
from expunge_controller.shelves import ESCROW, RAW
from expunge_controller.tables import bases, members, requests, subjects
from expunge_controller.troubles import take_troubles

RESTRICTED = (
    "the subject is restricted, so the controller must keep their data (Art. 18(2)). "
    "It resumes when the restriction ends."
)
_MEMBERSHIPS = members.select().where(
    members.c.pseudonym.in_(sa.select(requests.c.pseudonym).filter_by(phase=ADMITTED))
)


class Closing:
    def __init__(
        self, party: Controller, grants: Grants, lineage: Lineage, requests: Requests, notices: Notices
    ) -> None:
        self._party, self._grants, self._lineage = party, grants, lineage
        self._requests, self._notices = requests, notices
        self.witness = LogCopy(party)

    def models(self) -> Mapping[str, Model]:
        """The models that a request must be settled in."""
        return self._lineage.all()

    def review(self) -> bool:
        """Say what each admitted request waits for, and clear those that wait for nothing."""
        known, cleared = self.models(), False
        with self._party.store.transaction() as tx:
            cases, memberships = self._requests.cases(ADMITTED), defaultdict[str, dict[str, Any]](dict)
            for row in tx.all(_MEMBERSHIPS) if cases else ():
                memberships[row.pseudonym][row.model] = row
            for case in cases:
                state, reason = self._standing(case, known, memberships[case.pseudonym])
                if state is RequestState.ERASED:
                    # A stray that was kept since a restore may hold this subject.
                    self._party.store.destroy_unlisted()
                    self.clear(case)
                    cleared = True
                else:
                    self._requests.update(case, state, reason)
        return cleared

    def certify(self) -> bool:
        cases, certified = self._requests.cases(CLEARED), False
        for start in range(0, len(cases), limits.CHANGE_SUBJECTS):
            batch = cases[start : start + limits.CHANGE_SUBJECTS]
            try:
                certified |= self._certify(batch)
            except ExpungeError as error:
                for case in batch:
                    self._requests.update(
                        case, RequestState.WAITING if error.transient else RequestState.FAILED, error.message
                    )
        return certified

    def follow_lapses(self) -> bool:
        """Learn which models failed a re-check, and reopen the requests whose certificates were revoked."""
        party = self._party
        with party.store.transaction() as tx:
            start = int(tx.fact("revocations") or 0)
        lapses = party.peers.auditor.call(lambda stub: stub.ListLapses, ListLapsesRequest(start=start))
        with party.store.transaction() as tx:
            changed = [
                m.name for m in self._lineage.all().values() if m.row.lapse != lapses.models.get(m.name, "")
            ]
            for name in changed:
                self._lineage.update(name, lapse=lapses.models.get(name, ""))
            for case in self._requests.closed(lapses.revoked_requests):
                case.report.ClearField("certificate")
                for finding in case.report.findings:
                    if finding.model in lapses.models and finding.verdict not in UNAUDITED:
                        finding.verdict, finding.reason = Verdict.FAILED, lapses.models[finding.model]
                        finding.ClearField("relative_error")
                self._requests.update(
                    case, RequestState.FAILED, "the auditor has revoked the certificate", phase=CLEARED
                )
            if lapses.next != start:
                tx.set_fact("revocations", str(lapses.next))
            take_troubles(party, party.directory.auditor.name, lapses.troubles)
        if lapses.log_size > self.witness.size():
            with suppress(ExpungeError):
                self.witness.follow()
        return bool(changed) or lapses.next != start

    def _standing(
        self, case: Case, known: Mapping[str, Model], memberships: Mapping[str, Any]
    ) -> tuple[RequestState, str]:
        failures, waits = [], []
        case.report.ClearField("findings")
        for model in known.values():
            membership, where = memberships.get(model.root), f"{model.name} at {model.spec.holder}"
            if membership is None or model.spec.purpose not in case.free:
                continue
            if (verdict := _settled(model, membership)) is not None:
                case.report.findings.append(self._finding(model, verdict))
            elif model.fault and _concerns(model, case, membership):
                case.report.findings.append(finding := self._finding(model, Verdict.FAILED))
                failures.append(
                    f"{where} failed its audit: {model.fault}. {finding.answerable} is answerable"
                )
            elif model.fault:
                waits.append(f"{where} failed an earlier audit, and must be repaired or retired")
            elif model.row.obstacle:
                waits.append(f"{where} waits, because {model.row.obstacle}")
            elif model.trained and model.state is ModelState.SERVING and not case.row.envelope:
                lack = case.report.bad_records or "the subject's records are not available"
                waits.append(f"{lack}, so {where} will be retired on {day_of(case.row.due)}")
            else:
                waits.append("")
        if failures:
            return RequestState.FAILED, "; ".join(failures)
        if waits:
            return RequestState.WAITING, "; ".join(filter(None, waits)) or UNDER_WAY
        if case.restricted:
            return RequestState.REFUSED, RESTRICTED
        if holds := case.blocking:
            named = "; ".join(
                f"{article(Exemption(h.exemption))}, {h.exemption} (hold {h.hold_id})" for h in holds
            )
            return RequestState.REFUSED, f"erasure is refused under {named}. It resumes when the hold ends."
        return RequestState.ERASED, ""

    def _finding(self, model: Model, verdict: str) -> Finding:
        spec, failed = model.spec, verdict == Verdict.FAILED
        return Finding(
            **{key: getattr(spec, key) for key in ("relation", "source", "kind", "audit")},
            model=spec.name,
            processor=spec.holder,
            answerable=self._grants.answerable(spec.holder) if failed else "",
            verdict=verdict,
            reason=model.fault if failed else "",
            relative_error=model.row.relative_error if failed else None,
        )

    def clear(self, case: Case) -> None:
        """Destroy the envelope and, once no purpose is left, the records, and sign that it is done."""
        with self._party.store.transaction() as tx:
            tx.update(bases, {"erased": True}, pseudonym=case.pseudonym, purpose=list(case.report.purposes))
            case.report.complete = not tx.row(bases, pseudonym=case.pseudonym, erased=False)
            statement = Destruction(scope=case.row.request_id, destroyed=["envelope"])
            for name, shelf in (("raw records", RAW), ("escrow", ESCROW)):
                if case.report.complete:
                    shelf.remove(tx, [case.pseudonym])
                (statement.kept if shelf.blobs(tx, [case.pseudonym]) else statement.destroyed).append(name)
            waiting = self._requests.admitted(case.pseudonym)
            if any(row.envelope for row in waiting if row.request_id != case.row.request_id):
                statement.kept.append("the envelope of another request")
            if case.report.complete:
                case.report.enrolment = subject_row(tx, case.pseudonym).sequence
                tx.update(subjects, {"commitment": None, "site": ""}, pseudonym=case.pseudonym)
            self._notices.post(case.pseudonym, "erased", case.report.purposes)
            columns = {
                "phase": CLEARED,
                "envelope": None,
                "destruction": self._party.signer.sign(statement).SerializeToString(),
            }
            self._requests.update(case, RequestState.WAITING, UNDER_WAY, **columns)

    def _certify(self, cases: list[Case]) -> bool:
        party = self._party
        claims = [
            Claim(
                request=case.signed,
                retained=case.report.retained,
                received=case.report.received,
                destruction=Signed.FromString(case.row.destruction),
            )
            for case in cases
        ]
        replies = party.peers.auditor.bulk(
            lambda stub: stub.Certify, CertifyRequest(claims=claims), Certificates
        ).certificates
        checked = [
            certificates.verify(r.json, party.directory.auditor.signing_keys) if r.json else None
            for r in replies
        ]
        for note in {verified.note for verified in checked if verified}:
            self.witness.include(note)
        with party.store.transaction():
            for case, reply, verified in zip(cases, replies, checked, strict=True):
                if verified is None:
                    self._requests.update(
                        case, RequestState.FAILED, f"the auditor withholds the certificate: {reply.refusal}"
                    )
                    continue
                if verified.subject_tag != subject_tag(case.row.request_id, case.pseudonym):
                    raise ExpungeError(Reason.BAD_PROOF, "the auditor certified another request")
                case.report.certificate = reply.json
                case.report.ClearField("findings")
                for finding in verified.erasure.findings:
                    finding.ClearField("chains")
                    finding.ClearField("version")
                    case.report.findings.append(finding)
                self._requests.update(case, RequestState.ERASED, "", phase=CLOSED)
        return any(checked)


def _settled(model: Model, membership: Any) -> str | None:
    """The verdict, if the subject is known to be out of this model."""
    absent = Verdict.NOT_COVERED if model.spec.adopted else Verdict.NOT_IN_MODEL
    if not membership.present and membership.first_version is None:
        # The certificate must cover a model that got the subject's records, so it waits for the seal.
        unsealed = model.trained and model.state in (ModelState.PENDING, ModelState.SEALING)
        return None if unsealed else absent
    if model.state is ModelState.RETIRED:
        return None if model.row.lapse else Verdict.RETIRED
    if membership.present or (model.fault and model.row.lapse) or membership.verdict == Verdict.RETIRED:
        return None
    if model.state is ModelState.PENDING:
        # A copy that is not yet begun will be of a later version. One that is begun could be of any.
        return None if model.change else absent
    return membership.verdict if model.row.version >= membership.erased_version else None


def _concerns(model: Model, case: Case, membership: Any) -> bool:
    """Whether a model's fault is a failure of this request, and not only in its way."""
    if model.row.lapse or model.state is ModelState.RETIRING:
        return True
    if model.trained:
        return model.change is not None and case.pseudonym in model.change.pseudonyms
    return not membership.present
