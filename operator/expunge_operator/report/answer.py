"""How things stand in a few plain sentences, for the top of the report."""

from collections import Counter

from expunge.evidence.standing import Validity
from expunge.vocabulary import Verdict
from expunge_operator.report.history import Outcome, Status
from expunge_operator.report.reading import Overview
from expunge_operator.results import Json

_ERASED = {
    Status.FORGOTTEN: "forgotten.",
    Status.PARTLY: "forgotten for some purposes only.",
    Status.RETURNED: "erased, and later consented again.",
}
_NOT_DONE = {
    Outcome.FAILED: ("failed its checks", "failed their checks"),
    Outcome.WAITING: ("is still waiting", "are still waiting"),
    Outcome.PUT_OFF: ("is refused for now", "are refused for now"),
    Outcome.REFUSED: ("was refused", "were refused"),
}


def answer(overview: Overview) -> Json:
    """The `headline`, its `caveats`, and the `blame` for each model that has failed."""
    requests = [request for _, request in overview.requests()]
    statuses = Counter(person.status for person in overview.people)
    said = [f"{_people(statuses[status])} {words}" for status, words in _ERASED.items() if statuses[status]]
    asked = any(not request.correction for request in requests)
    headline = " ".join(said) or (
        "Nobody has been forgotten." if asked else "Nobody has asked to be forgotten."
    )
    outcomes = Counter(request.outcome for request in requests)
    caveats = [_requests(outcomes[outcome], *words) for outcome, words in _NOT_DONE.items()]
    caveats.append(_requests(sum(request.overdue for request in requests), "is overdue", "are overdue"))
    erased = [person for person in overview.people if person.status in (Status.FORGOTTEN, Status.PARTLY)]
    if uncovered := sum(
        any(found.verdict == Verdict.NOT_COVERED for request in person.requests for found in request.findings)
        for person in erased
    ):
        caveats.append(f"A model built on given input may still hold {uncovered:,} of the forgotten.")
    validities = Counter(request.certificate.validity for request in requests if request.certificate)
    if count := validities[Validity.UNCONFIRMED]:
        caveats.append(f"{count:,} certificate{'s' * (count > 1)} could not be checked for revocation.")
    return {"headline": headline, "caveats": list(filter(None, caveats)), "blame": _blame(overview)}


def _blame(overview: Overview) -> list[Json]:
    """Each model that has failed, whether or not a request depends on it."""
    failed = {
        model.spec.replaces or model.spec.name: (model.spec.holder, model.answerable, model.failure)
        for model in overview.register.models
        if model.failure
    }
    for found in (found for _, request in overview.requests() for found in request.findings):
        if found.verdict == Verdict.FAILED:
            failed.setdefault(found.model, (found.processor, found.answerable, found.reason))
    return [
        {"model": model, "processor": processor, "answerable": answerable, "reason": reason}
        for model, (processor, answerable, reason) in failed.items()
    ]


def _people(count: int) -> str:
    return "1 person was" if count == 1 else f"{count:,} people were"


def _requests(count: int, one: str, several: str) -> str:
    return "" if not count else f"1 request {one}." if count == 1 else f"{count:,} requests {several}."
