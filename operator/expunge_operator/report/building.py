"""Building each person's history from what the controller and the auditor say. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from expunge import v1 as pb
from expunge.runtime.clock import day_of
from expunge.vocabulary import UNAUDITED, Exemption, ModelState, RequestState, Verdict, article
from expunge_operator.report.certificates import CertificateChecks
from expunge_operator.report.history import (
    OPEN,
    PENDING,
    UNPROVEN,
    Evidence,
    Finding,
    History,
    Hold,
    Membership,
    Outcome,
    Purpose,
    Request,
    Status,
    Use,
)
from expunge_operator.results.explanation import verdict_today

RECENT_SECONDS = 120
_ANOTHER_COPY = "this person is enrolled more than once, and another copy is not erased yet"


class HistoryBuilder:
    """Holds what is the same for everyone: the controller's register, and the auditor's evidence."""

    def __init__(
        self,
        register: pb.Register,
        successors: Mapping[str, str],
        checks: CertificateChecks,
        evidence: Evidence,
    ) -> None:
        self._register, self._checks, self._evidence = register, checks, evidence
        self._successors, self._now = successors, register.now.seconds
        self._models = defaultdict(pb.Model, {model.spec.name: model for model in register.models})
        self._holds = defaultdict[str, list[Hold]](list)
        for hold in register.holds:
            self._holds[hold.pseudonym].append(_hold(hold))

    def build(self, identities: Sequence[pb.SubjectHistory], subject: str | None = None) -> History:
        """The history of the person who has all of these pseudonyms."""
        accesses = [each.access for each in identities]
        asked = [[self._request(listed, each.access) for listed in each.requests] for each in identities]
        never_erased = {
            basis.purpose
            for access, own in zip(accesses, asked, strict=True)
            for basis in access.bases
            if not any(basis.purpose in each.purposes for each in own if each.outcome is Outcome.ERASED)
        }
        requests = sorted(
            (_across_copies(each, never_erased) for own in asked for each in own),
            key=lambda each: each.position,
        )
        models = self._memberships((each for access in accesses for each in access.models), requests)
        by_purpose = defaultdict[str, list[pb.Basis]](list)
        for basis in (basis for access in accesses for basis in access.bases):
            by_purpose[basis.purpose].append(basis)
        purposes = [self._purpose(bases, requests, models) for _, bases in sorted(by_purpose.items())]
        custodians = [each for access in accesses for each in access.custodians]
        records_at = {each.site for each in custodians if each.records_held}
        records_at |= {self._register.controller for access in accesses if access.raw_records_held}
        return History(
            pseudonyms=[each.pseudonym for each in identities],
            subject=subject,
            status=_status(purposes, requests),
            purposes=purposes,
            models=models,
            requests=requests,
            holds=[hold for each in identities for hold in self._holds[each.pseudonym]],
            restricted=any(access.restricted for access in accesses),
            expiry=_expiry(purposes),
            records_at=sorted(records_at),
            escrow=any(access.escrow_held for access in accesses),
            custodians=sorted({each.site for each in custodians}),
            controller=self._register.controller,
            today=day_of(self._now),
            evidence=self._evidence,
        )

    def _request(self, listed: pb.ListedRequest, access: pb.Access) -> Request:
        request, certificate, verified = listed.request, None, None
        outcome = Outcome.CORRECTED if request.state == RequestState.RECTIFIED else Outcome(request.state)
        reason = request.reason
        if outcome in (Outcome.ERASED, Outcome.CORRECTED):
            certificate, verified = self._checks.check(listed)
            if not certificate.stands:
                outcome, reason = Outcome.FAILED, f"its certificate does not stand: {certificate.problem}"
        elif request.state == RequestState.REFUSED and request.purposes:
            outcome = Outcome.PUT_OFF
        # Until the controller has decided, a request that names no purpose is for all that are left.
        undecided = outcome is Outcome.WAITING and not (request.purposes or request.correction)
        left = {basis.purpose for basis in access.bases if not basis.erased}
        purposes = sorted(left if undecided else request.purposes)
        if verified:
            found = [self._finding(f, verdict_today(f, verified.format)) for f in verified.predicate.findings]
        else:
            found = [self._finding(f, f.verdict) for f in request.findings]
        findings = self._under_own_names(found)
        if outcome in OPEN:
            findings += self._pending(findings, access, purposes)
        if outcome is Outcome.FAILED:
            findings = self._doubted(findings, certified=certificate is not None)
        done = (listed.certified.seconds or request.refused.seconds) if outcome not in OPEN else 0
        return Request(
            id=request.request_id,
            position=listed.position,
            correction=request.correction,
            outcome=outcome,
            reason=reason,
            ground=request.ground,
            started_by=request.started_by,
            purposes=purposes,
            retained={kept.purpose: list(kept.bases) for kept in request.retained},
            received=day_of(request.received.seconds),
            due=day_of(request.due.seconds),
            completed=_day(done),
            overdue=outcome in (Outcome.WAITING, Outcome.FAILED) and self._now > request.due.seconds,
            late=done > request.due.seconds,
            extended=request.extended,
            recent=self._now - request.received.seconds < RECENT_SECONDS,
            findings=findings,
            certificate=certificate,
        )

    def _finding(self, found: pb.Finding, verdict: str) -> Finding:
        model, failed = self._models[found.model], verdict == Verdict.FAILED
        return Finding(
            model=found.model,
            processor=found.processor,
            verdict=verdict,
            guarantee=found.guarantee or model.guarantee,
            relative_error=found.relative_error if found.HasField("relative_error") else None,
            reason=model.reason if verdict == Verdict.RETIRED else found.reason if failed else "",
            answerable=(found.answerable or model.answerable) if failed else "",
        )

    def _under_own_names(self, findings: list[Finding]) -> list[Finding]:
        """A successor matters only if it failed, and then the failure is that of the model it replaces."""
        named = {each.model: each for each in findings if each.model not in self._successors}
        for each in (each for each in findings if each.verdict == Verdict.FAILED):
            name = self._successors.get(each.model, each.model)
            named[name] = replace(each, model=name)
        return list(named.values())

    def _pending(self, findings: list[Finding], access: pb.Access, purposes: list[str]) -> list[Finding]:
        found = {each.model for each in findings}
        return [
            Finding(each.model, each.processor, PENDING)
            for each in self._memberships(access.models)
            if each.present and each.purpose in purposes and each.model not in found
        ]

    def _doubted(self, findings: list[Finding], *, certified: bool) -> list[Finding]:
        """A failed request's findings. The controller may not know yet which model has let it down."""
        if any(each.verdict == Verdict.FAILED for each in findings):
            return findings

        def doubted(each: Finding) -> Finding:
            model = self._models[each.model]
            if model.failure and each.verdict not in UNAUDITED:
                blame = {"reason": model.failure, "answerable": model.answerable}
                return Finding(each.model, each.processor, Verdict.FAILED, each.guarantee, None, **blame)
            return Finding(each.model, each.processor, UNPROVEN) if certified else each

        return list(map(doubted, findings))

    def _memberships(self, held: Iterable[pb.Membership], asked: Iterable[Request] = ()) -> list[Membership]:
        """One for each model, however often the person joined it."""
        findings = (found for request in asked for found in request.findings)
        doubted = {found.model for found in findings if found.verdict in (Verdict.FAILED, UNPROVEN)}
        present = dict[str, bool]()
        for each in held:
            present[each.model] = present.get(each.model, False) or each.present
        return [
            Membership(
                model=name,
                processor=(model := self._models[name]).spec.holder,
                purpose=model.spec.purpose,
                present=now,
                doubted=name in doubted,
                destroyed=model.reason if model.state == ModelState.RETIRED else None,
            )
            for name, now in present.items()
        ]

    def _purpose(self, bases: list[pb.Basis], requests: list[Request], models: list[Membership]) -> Purpose:
        name = bases[0].purpose
        outcomes = {each.outcome for each in requests if name in each.purposes and not each.correction}
        live = [each for each in bases if not each.HasField("ended") and not self._has_expired(each)]
        asking = not outcomes.isdisjoint(OPEN)
        # A failed request that is about an earlier enrolment does not keep them from ending this one.
        if live and not outcomes & {Outcome.WAITING, Outcome.PUT_OFF}:
            use = Use.IN_USE
        elif asking or not all(each.erased for each in bases) or Outcome.ERASED not in outcomes:
            use = Use.ENDING
        else:
            use = Use.ENDING if any(m.present and m.purpose == name for m in models) else Use.ERASED
        ends = [each.expires.seconds for each in live or bases]
        ended = 0 if live else max(each.ended.seconds or each.expires.seconds for each in bases)
        return Purpose(
            name=name,
            use=use,
            bases=sorted({each.basis for each in live}),
            given=day_of(max(each.given.seconds for each in bases)),
            expires=_day(max(ends)) if all(ends) and (live or max(ends) <= ended) else None,
            ended=_day(ended),
            again=Outcome.ERASED in outcomes and not all(each.erased for each in bases),
        )

    def _has_expired(self, basis: pb.Basis) -> bool:
        return basis.HasField("expires") and basis.expires.seconds <= self._now


def _across_copies(request: Request, never_erased: set[str]) -> Request:
    """The controller answers for a pseudonym. A person is erased only once all of theirs are."""
    if request.outcome is not Outcome.ERASED or never_erased.isdisjoint(request.purposes):
        return request
    return replace(
        request, outcome=Outcome.WAITING, reason=_ANOTHER_COPY, completed=None, late=False, certificate=None
    )


def _status(purposes: list[Purpose], requests: list[Request]) -> Status:
    outcomes = {each.outcome for each in requests if not each.correction}
    for outcome in (outcome for outcome in OPEN if outcome in outcomes):
        return Status(outcome)
    erased = [each.use is Use.ERASED for each in purposes]
    if erased and all(erased):
        return Status.FORGOTTEN
    if any(each.again for each in purposes):
        return Status.RETURNED
    return Status.PARTLY if any(erased) else Status.ENROLLED


def _expiry(purposes: list[Purpose]) -> str | None:
    coming = [each.expires for each in purposes if each.expires and not each.ended]
    return min(coming, default=None) or max((each.expires for each in purposes if each.expires), default=None)


def _hold(hold: pb.Hold) -> Hold:
    return Hold(
        id=hold.hold_id,
        exemption=hold.exemption,
        article=article(Exemption(hold.exemption)),
        purposes=list(hold.purposes),
        reason=hold.reason,
        until=_day(hold.until.seconds),
        ended=hold.ended,
    )


def _day(seconds: int) -> str | None:
    return day_of(seconds) if seconds else None
