"""Results as text, JSON and JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from expunge_operator.output import printable
from expunge_sim.conformance.case import Case
from expunge_sim.conformance.runner import CaseResult, CaseStatus

STALE = "it is listed as a known failure, and it passes"


def describe(case: Case) -> dict[str, Any]:
    return {"id": case.id, "role": case.role, "rule": case.rule, "title": case.title, "tags": case.tags}


def lines(result: CaseResult) -> str:
    word = str(result.outcome) if result.as_expected else result.outcome.upper()
    said = [f"{word:12} {result.case.id}{' (known failure)' if result.known_failure else ''}"]
    if not result.as_expected:
        said += [f"{result.case.title} [{result.case.rule}]", result.detail or STALE]
    return printable(f"\n{'':13}".join(said))


def tally(results: Sequence[CaseResult]) -> dict[str, int]:
    counts = Counter(result.outcome for result in results)
    return {outcome.value: counts[outcome] for outcome in CaseStatus} | {
        "known_failures": sum(result.known_failure for result in results),
        "unexpected": sum(not result.as_expected for result in results),
    }


def summary(results: Sequence[CaseResult]) -> str:
    counts = tally(results)
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in CaseStatus)
    known = f"; {counts['known_failures']} listed as known failures" if counts["known_failures"] else ""
    verdict = f"{counts['unexpected']} not as expected" if counts["unexpected"] else "All as expected"
    return f"{text}{known}, in {sum(result.seconds for result in results):.0f} s. {verdict}."


def as_json(results: Sequence[CaseResult]) -> dict[str, Any]:
    cases = [
        describe(result.case)
        | {key: getattr(result, key) for key in ("outcome", "detail", "known_failure", "as_expected")}
        | {"seconds": round(result.seconds, 3)}
        for result in results
    ]
    return {"format": 1, "summary": tally(results), "cases": cases}


def as_junit(results: Sequence[CaseResult]) -> bytes:
    """An inconclusive case is an `error`, and a known failure that still fails is `skipped`."""
    root = ElementTree.Element("testsuites", name="expunge conformance")
    for role in dict.fromkeys(result.case.role for result in results):
        suite = ElementTree.SubElement(root, "testsuite", name=role)
        for result in (result for result in results if result.case.role is role):
            case = result.case
            test = ElementTree.SubElement(
                suite, "testcase", classname=role, name=case.id, time=f"{result.seconds:.3f}"
            )
            if mark := _junit_mark(result):
                note = ElementTree.SubElement(test, mark, message=printable(result.detail or STALE))
                note.text = f"{case.title} [{case.rule}]"
        counted = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
        suite.attrib |= {key: str(len(suite.findall(f"testcase{tag}"))) for key, tag in counted.items()}
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _junit_mark(result: CaseResult) -> str | None:
    if result.as_expected:
        return "skipped" if result.known_failure else None
    return "error" if result.outcome is CaseStatus.INCONCLUSIVE else "failure"
