"""The demo's report. Its tests are in one file, so that one worker plays the demo for all of them."""

import json
import secrets
import shutil
from dataclasses import replace

import pytest

from browsers import fits_its_window, look, report_of, visiting
from expunge.evidence import certificates
from expunge.evidence.standing import Validity
from expunge.runtime.keys.identity import read_public_keys
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.report.history import Certificate
from expunge_sim.report.facts import gather
from expunge_sim.report.page import render
from expunge_sim.report.run_log import RunLog
from report_pages import NO, readers, walk
from simulations import result_in


def write_report(folder, overview):
    (folder / "report.html").write_text(
        render(gather(OperatorFolder(folder), overview)).html, encoding="utf-8"
    )


def test_the_demos_models_are_accurate(played):
    models = result_in(played("demo"))["models"]
    assert min(model[when] for model in models for when in ("accuracy_before", "accuracy_after")) > 0.9


def test_the_demo_says_who_was_forgotten_and_who_cheated(browser, played):
    with visiting(browser, report_of(folder := played("demo"))) as page:
        assert page.text_content("h1") == "2 people were forgotten. 1 request failed its checks."
        who, where, how = page.locator("#answer .card").all_inner_texts()
        assert "Subjects 17 and 142." in who and "Not yet: Subject 330" in who
        assert (
            "screening at northside." in where and "risk at riverside, where a small trace remains" in where
        )
        assert "8 checks matched" in how and "1 check did not match" in how
        assert [page.locator(f".register .details .pill.{tone}").count() for tone in ("good", "bad")] == [
            8,
            1,
        ]
        assert "hillcrest failed the audit of triage, and is answerable." in page.inner_text(".blame")
        assert page.locator(".blame").bounding_box()["y"] < 400
        assert page.locator("#models .axis").count() == 6
        look(page, "demo")
        honest, dishonest = page.locator("#audits .panel").all()
        assert honest.locator(".cross").count() == 0 and "hillcrest" not in honest.inner_text()
        limit = dishonest.locator(".over").bounding_box()["x"]
        assert dishonest.locator(".dot").first.bounding_box()["x"] < limit
        assert dishonest.locator(".cross").bounding_box()["x"] > limit
        assert "removing a person there is up to hillcrest, northside and riverside" in where
        assert page.locator("#custody .span.file.open").count() == 3
        # Each site's own, and a copy for each of three trainings and their seals.
        assert page.locator("#custody .span.records").count() == 3 * (1 + 3 * 2)
        assert page.locator("#custody .span.records.open").count() == 0
        assert page.locator("#custody .span.model.open").count() == 3
        assert f"{result_in(folder)['models'][0]['accuracy_after']:.1%}" in page.inner_text("#models .card")
        metrics = result_in(folder)["models"][0]["metrics"]
        shown = page.locator("#models .measures").first.locator("tbody td").all_inner_texts()
        assert [float(shown[1]), float(shown[2])] == pytest.approx([metrics["auc"], 0.5], abs=1e-3)
        assert set(page.locator("#models .recalls .note").all_inner_texts()) == {"benign", "malignant"}
        assert page.locator("#models .drift").count() == 1
        with page.expect_download() as saved:
            page.click("text=Save the certificate")
        verified = certificates.verify(
            saved.value.path().read_bytes(), read_public_keys(folder / "auditor.pub")
        )
        assert verified.erasure.request_id == result_in(folder)["requests"][1]["id"]


def test_in_the_demo_no_record_and_no_sites_sums_leave_a_hospital(browser, played):
    with visiting(browser, report_of(played("demo")), viewport={"width": 375, "height": 700}) as page:
        found = readers(page)
        assert found["health-board"] == ["Only commitments", NO, NO, NO]
        assert found["northside"] == [
            "Its own people's / Those of people who are erased, or join later",
            NO,
            "For screening",
            "All of screening / The weights of risk and triage",
        ]
        assert found["auditor"][1::2] == [NO, "All of screening / All but the weights of risk and triage"]
        (warning,) = page.locator("#custody .banner").all_inner_texts()
        assert warning.startswith("risk: riverside is a site too")
        assert fits_its_window(page)
        bars = (page.locator(f"#custody {bar}").first.bounding_box() for bar in (".span.file", ".track"))
        assert next(bars)["width"] == pytest.approx(next(bars)["width"], abs=1)


def test_a_model_s_warning_and_classes_stay_text_and_a_result_without_metrics_is_drawn(
    browser, played, overviews, tmp_path
):
    shutil.copytree(played("demo"), folder := tmp_path / "run")
    result, label = result_in(folder), "<b>" + "long" * 30
    first, *others = result["models"]
    first["warnings"], first["metrics"]["recall"] = (
        [f"misses {label}"],
        {f"{label}{n}": n / 9 for n in range(9)},
    )
    for model in others:
        del model["metrics"], model["metrics_before"], model["warnings"]
    (folder / "result.json").write_text(json.dumps(result))
    write_report(folder, overviews[played("demo")])
    with visiting(browser, report_of(folder), viewport={"width": 360, "height": 700}) as page:
        assert page.inner_text("#models .banner") == f"{first['name']} misses {label}."
        assert page.locator("#models .recalls .note:visible").all_inner_texts()[::5] == [
            f"{label}0",
            f"{label}5",
        ]
        assert page.locator("#models .measures").count() == 1 and fits_its_window(page)
        assert f"{others[0]['accuracy_after']:.1%}" in page.inner_text("#models")


def test_ten_thousand_requests_draw_no_more_than_a_page_of_each_list(browser, played, overviews, tmp_path):
    folder = shutil.copytree(played("demo"), tmp_path / "run")
    result, lines = result_in(folder), []
    overview, people = overviews[played("demo")], []
    person, request = overview.requests()[0]
    for number in range(10_000):
        made = {"id": secrets.token_hex(16)}
        own = replace(request, **made, position=10 + number, certificate=Certificate(Validity.VALID))
        people.append(
            replace(person, subject=f"p{number}", pseudonyms=[secrets.token_hex(16)], requests=[own])
        )
        at = {
            "time": result["written"] - 1 + number * 1e-5,
            "clock": 0,
            "model": "risk",
            "change": made["id"],
        }
        lines += [
            at | {"event": "request", "request": made["id"], "state": "erased", "reason": ""},
            at | {"event": "change", "requests": [made["id"]]},
            at | {"event": "order", "action": "erase", "path": ["riverside"], "outcome": "answered"},
            at | {"event": "audit", "verdicts": [["verified", (1 + number) * 1e-13]], "reason": ""},
            at | {"event": "holds", "what": "model", "version": number},
            at
            | {
                "event": "call",
                "caller": "subject",
                "method": "RequestErasure",
                "outcome": "OK",
                "seconds": 0,
            },
        ]
    with (folder / "parties/health-board/journal.jsonl").open("a") as journal:
        journal.writelines(f"{json.dumps(line)}\n" for line in lines)
        journal.write('{"time": 1, "cut short')
    write_report(folder, replace(overview, people=overview.people + people))
    with visiting(browser, report_of(folder)) as page:
        assert page.text_content("h1").startswith("10,002 people were forgotten.")
        assert page.locator("*").count() < 2_500
        page.fill("#search", "p9876")
        page.get_by_label("Follow Subject p9876").click()
        assert "Audit of risk: verified" in walk(page)


def test_a_changed_byte_costs_a_journal_one_line(played, overviews, tmp_path):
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
                assert render(gather(OperatorFolder(folder), overviews[played("demo")])).html
        path.write_bytes(b"".join(lines))
    assert len(tried) > 10
