"""What the page is told never claims more than the latest record supports."""

import json
import shutil

from expunge_sim.report.answer import answer
from expunge_sim.report.facts import gather
from expunge_sim.report.page import render
from expunge_sim.report.run_log import RunLog
from simulations import result_in


def test_a_revocation_since_the_last_result_takes_the_claim_back(played, tmp_path):
    folder = shutil.copytree(played("demo"), tmp_path / "run")
    result = result_in(folder)
    event = {
        "event": "request",
        "request": result["requests"][0]["id"],
        "state": "failed",
        "reason": "revoked",
    }
    event |= {
        "time": result["written"] + 1,
        "clock": 0,
        "verdicts": [],
        "ground": "unlawful",
        "started_by": "subject",
    }
    with (folder / "parties/health-board/journal.jsonl").open("a") as journal:
        print(json.dumps(event), file=journal)
    facts = gather(folder)
    assert facts["answer"] == {
        "headline": "1 person was forgotten.",
        "caveats": ["2 requests failed their checks."],
    }
    assert [certificate["request"] for certificate in facts["certificates"]] == [result["requests"][1]["id"]]


def test_people_are_counted_once_and_a_partial_erasure_is_called_so():
    requests = [
        {"id": str(place), "subject": subject, "state": "erased", "partial": partial, "verdicts": []}
        for place, (subject, partial) in enumerate([("a", True), ("a", False), ("b", True), ("b", True)])
    ]
    assert (
        answer(requests, [])["headline"]
        == "1 person was forgotten. 1 person was forgotten for some purposes only."
    )


def test_someone_whom_a_model_may_still_hold_is_named_in_a_caveat():
    requests = [
        {
            "id": verdict,
            "subject": None,
            "state": "erased",
            "partial": False,
            "verdicts": [{"verdict": verdict}],
        }
        for verdict in ("not-covered", "not-in-model")
    ]
    assert answer(requests, [])["caveats"] == ["A model built on given input may still hold 1 of them."]


def test_a_changed_byte_costs_a_journal_one_line(played, tmp_path):
    """Once in each sort of line, in the name of a field, where it leaves valid JSON."""
    folder = shutil.copytree(played("demo"), tmp_path / "run")
    whole, tried = len(RunLog(folder).events), set()
    for path in sorted(folder.rglob("journal.jsonl")):
        lines = path.read_bytes().splitlines(keepends=True)
        for place, line in enumerate(lines):
            event = json.loads(line)
            if (sort := (event["event"], event.get("what"), event.get("state"))) not in tried:
                tried.add(sort)
                field = f'"{list(event)[-2]}":'.encode()
                path.write_bytes(
                    b"".join([*lines[:place], line.replace(field, field.upper()), *lines[place + 1 :]])
                )
                assert len(RunLog(folder).events) == whole - 1
                assert render(gather(folder))
        path.write_bytes(b"".join(lines))
    assert len(tried) > 10
