"""The report, read in a browser as its readers would."""

from datetime import date

import pytest

from browsers import DESKTOP, PHONE, fits_its_window, look, report_of, texts, visiting
from client_faults import PEOPLE, command, people, write_table
from expunge_sim import harness
from expunge_sim.scenario import Scenario, built_in
from report_pages import walk
from simulations import result_in, started, trained


def test_the_keyboard_steps_through_each_hop_verdict_and_fault_of_a_chain(browser, played):
    with visiting(browser, report_of(played("repair"))) as page:
        page.get_by_label("Follow Subject 42").press("Enter")
        titles = walk(page)
        down_the_chain = [
            "Subject 42 asks to be forgotten",
            "vendor passes it on to lab",
            "Audit of model: verified",
            "lab passes it on to cloud",
            "Audit of replica: failed",
            "The request fails, and has no certificate",
            "cloud is repaired, and is honest from now on",
            "Audit of replica: verified",
            "The auditor signs a certificate",
        ]
        assert sorted(down_the_chain, key=titles.index) == down_the_chain
        page.click(".timeline >> text=lab passes it on to cloud")
        assert "cloud has a grant from lab" in page.inner_text(".told")
        assert "cloud" in page.text_content(".node.active")
        page.get_by_label("Follow Subject 17").press("Enter")
        assert walk(page)[:3] == ["lab is killed", "Subject 17 asks to be forgotten", "The request waits"]
        page.select_option("#between", "trouble")
        assert "lab is killed." in page.inner_text(".sequence")
        assert "sends training records" not in page.inner_text(".sequence")


def test_it_follows_the_readers_colours_fits_a_phone_and_prints_in_full(browser, played):
    phone = {"viewport": {"width": 340, "height": 700}, "color_scheme": "dark"}
    with visiting(browser, report_of(played("repair")), **phone) as page:

        def brightness(property):
            return int(page.evaluate(f"getComputedStyle(document.body).{property}")[4:].split(",")[0])

        assert fits_its_window(page)
        assert brightness("backgroundColor") < 50 < 200 < brightness("color")
        page.press("#theme", "Space")
        assert brightness("color") < 50 < 200 < brightness("backgroundColor")
        page.press("#theme", "Space")
        page.emulate_media(media="print")
        assert brightness("color") < 50 and not page.is_visible("#step-next")
        assert (
            page.locator(".timeline p:visible").count()
            == page.locator(".timeline p:not(:empty)").count()
            > 10
        )
        assert page.pdf().startswith(b"%PDF")


# The boxes that an arrow passes through, other than the two at its ends.
CROSSED = """[...document.querySelectorAll("#journey .edge")].flatMap((path) => {
  const length = path.getTotalLength();
  const points = Array.from({ length: 200 }, (_, n) => path.getPointAtLength(1 + (n * (length - 2)) / 199));
  return [...document.querySelectorAll("#journey .node rect")]
    .filter((box) => points.some((point) => box.isPointInFill(point)));
}).map((box) => box.previousSibling.textContent)"""


def test_no_arrow_crosses_a_party_and_a_phone_shows_the_graph_the_step_and_next_together(browser, played):
    for size in (DESKTOP, PHONE):
        with visiting(browser, report_of(played("delegation-chain")), viewport=size) as page:
            page.keyboard.press("ArrowRight")
            assert "Step 1 of" in page.inner_text(".journey")
            page.get_by_label("Follow Subject 17").click()
            page.evaluate("document.activeElement.blur()")
            for step in range(1, page.locator(".timeline li").count() + 1):
                assert f"Step {step} of" in page.inner_text(".journey") and page.evaluate(CROSSED) == []
                for part in (".journey .graph", "#step-next", ".told"):
                    box = page.locator(part).bounding_box()
                    assert 45 < box["y"] < box["y"] + box["height"] <= size["height"], part
                if step == 4:
                    look(page, f"chain-{size['width']}", full_page=False)
                page.keyboard.press("ArrowRight")
            today = date.fromisoformat(result_in(played("delegation-chain"))["date"])
            expiries = [date.fromisoformat(day) - today for day in texts(page, "#grants time")]
            assert sorted(days.days for days in expiries) == pytest.approx([180, 180, 365, 365], abs=1)


def test_long_names_stay_inside_their_boxes_and_can_be_told_apart(browser, tmp_path):
    names = [f"St Wilhelmina's Memorial Hospital, {part} Wing, Oncology Ward" for part in ("East", "West")]
    names += ["W" * 60, "病院" * 20]
    with started(tmp_path / "run", processors=names, events=[{"do": "erase", "random": 1}]) as stage:
        harness.play(stage)
    outside = """[...document.querySelectorAll(".node > text")].filter((text) =>
      text.getBBox().width > text.parentNode.querySelector("rect").getBBox().width).length"""
    for size in (DESKTOP, PHONE):
        with visiting(browser, report_of(tmp_path / "run"), viewport=size) as page:
            shown = page.locator(".node .name").all_text_contents()
            assert len(set(shown)) == len(shown) == 7 and page.evaluate(outside) == 0
            assert any("East" in name for name in shown)
            assert set(names) < set(texts(page, ".names span"))
            look(page, f"long-names-{size['width']}")


def test_a_holder_whose_certificate_is_revoked_has_no_green_tick(browser, tmp_path):
    plan = Scenario.read(built_in()["two-faced"])
    plan = plan.model_copy(
        update={"events": plan.events[:5], "data": plan.data.model_copy(update={"limit": 120})}
    )
    with started(tmp_path / "run", plan) as stage:
        assert harness.play(stage)["unmet_expectations"] == []
    with visiting(browser, report_of(tmp_path / "run")) as page:
        assert page.text_content("h1") == "Nobody has been forgotten. 1 request failed its checks."
        assert "vendor failed the audit of model, and is answerable." in page.inner_text(".blame")
        assert walk(page)[-1] == "The request fails, and has no certificate"
        assert page.locator(".pill.good, .mark.good, .audit .good").count() == 0
        assert page.locator(".mark.bad").count() == 1
        look(page, "revoked")


def test_a_retraining_and_a_correction_are_told_as_what_they_are(browser, tmp_path):
    models = [{"name": "trees", "kind": "sklearn.tree:DecisionTreeClassifier"}, {"name": "sums"}]
    with trained(folder := tmp_path / "run", people(tmp_path, models=models, keep_records=True)):
        command(
            "rectify",
            folder,
            PEOPLE[0],
            "--data",
            write_table(tmp_path / "new.csv", [[PEOPLE[0], 33, "yes"]]),
        )
        command("erase", folder, PEOPLE[1])
    with visiting(browser, report_of(folder)) as page:
        assert page.text_content("h1") == "1 person was forgotten."
        said = page.inner_text("#answer")
        assert f"Corrected, not erased: Subject {PEOPLE[0]}" in said and "which was trained again" in said
        assert "Retrained 2 times." in page.inner_text("#models") and "trees~" not in page.inner_text("main")
        titles = walk(page)
        assert titles[0].endswith("asks for a correction") and titles[-1].endswith("of the correction")
        assert {"Audit of trees: retrained", "Audit of sums: verified"} < set(titles)
        look(page, "corrected")


@pytest.mark.parametrize(
    ("name", "said"), [("legal-hold", "The request is refused"), ("lost-kit", "model destroyed")]
)
def test_refusals_and_retirements_are_told(browser, played, name, said):
    with visiting(browser, report_of(played(name))) as page:
        assert said in " ".join(walk(page))
