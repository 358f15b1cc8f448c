"""The run's outcome in a few plain sentences, for the top of the page."""

from collections import Counter

from expunge.vocabulary import RequestState, Verdict
from expunge_operator.results import Json

_OTHERS = {
    RequestState.FAILED: ("failed its checks", "failed their checks"),
    RequestState.WAITING: ("is still waiting", "are still waiting"),
    RequestState.REFUSED: ("was refused", "were refused"),
}


def answer(requests: list[Json], certificates: list[Json]) -> Json:
    """Only a person whose certificate stands, and covers every purpose, is called forgotten."""
    rejected = {certificate["request"] for certificate in certificates if certificate["problem"]}
    erased = [r for r in requests if r["state"] == RequestState.ERASED and r["id"] not in rejected]
    whole = {_person(r) for r in erased if not r["partial"]}
    partly = {_person(r) for r in erased} - whole
    counts = Counter(request["state"] for request in requests)
    headline = f"{_people(len(whole))} forgotten." if whole else "Nobody has been forgotten."
    if partly:
        some = f"{_people(len(partly))} forgotten for some purposes only."
        headline = f"{headline} {some}" if whole else some
    caveats = [
        f"{counts[state]:,} request{'s' * (counts[state] > 1)} {words[counts[state] > 1]}."
        for state, words in _OTHERS.items()
        if counts[state]
    ]
    uncovered = {
        _person(r) for r in erased if any(v["verdict"] == Verdict.NOT_COVERED for v in r["verdicts"])
    }
    if uncovered:
        caveats.append(f"A model built on given input may still hold {len(uncovered):,} of them.")
    if rejected:
        caveats.insert(0, f"{len(rejected):,} of the certificates on disk did not pass a fresh check.")
    return {"headline": headline if requests else "Nobody has asked to be forgotten.", "caveats": caveats}


def _person(request: Json) -> str:
    return str(request["id"] if request["subject"] is None else request["subject"])


def _people(count: int) -> str:
    return "1 person was" if count == 1 else f"{count:,} people were"
