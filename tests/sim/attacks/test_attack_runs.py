"""Attacks on served models, around real erasures, and what the report makes of them."""

import json

import numpy as np
import pytest
from PIL import Image

import real_data
from browsers import fits_its_window, report_of, visiting
from expunge.errors import InputError
from expunge_sim import harness
from expunge_sim.scenario import Scenario, built_in
from simulations import expunge, result_in, scenario, started


def play(folder, plan=None, **settings):
    with started(folder, plan, **settings) as stage:
        return harness.play(stage)


@pytest.mark.usefixtures("without_opendp")
def test_membership_shows_before_the_erasure_and_not_after(browser, tmp_path):
    result = play(tmp_path, Scenario.read(built_in()["membership"]).model_copy(update={"seed": 9203}))
    ((found,), unmet) = result["attacks"], result["unmet_expectations"]
    before, after, retrained, private = found["variants"].values()
    assert unmet == [] and before["figure"]["low"] >= 0.6
    assert after["excess"]["value"] == pytest.approx(0, abs=1e-3) and after["chance"] < 0.7
    assert after["figure"] == pytest.approx(retrained["figure"]) and found["comparison"]["same"]
    assert private["figure"]["value"] < 0.7 and private["accuracy"] < after["accuracy"]
    best = before["methods"][0]
    assert best["tpr_at_1_percent"]["high"] > 0.02 and best["tpr_at_tenth_percent"] is None
    with visiting(browser, report_of(tmp_path), viewport={"width": 340, "height": 700}) as page:
        assert page.locator(".result .pill").all_inner_texts()[:3] == [
            "Attack works",
            "As if retrained",
            "The baseline",
        ]
        assert page.locator(".curves polyline").count() == 8
        page.click("#methods-0")
        assert f"Subject {best['worst_off']['subject']}" in page.inner_text(".attack tbody tr")
        assert fits_its_window(page)


def test_the_leftover_works_on_the_papers_q1_and_fails_on_the_exact_model(browser, tmp_path):
    result = play(tmp_path, Scenario.read(built_in()["leftover"]))
    approximate, exact, *versions = result["attacks"]
    assert result["unmet_expectations"] == []
    assert approximate["variants"]["papers-q1"]["cosine"] > 0.95 and not approximate["comparison"]["same"]
    assert exact["variants"]["after"]["excess"]["value"] == 0 and exact["comparison"]["same"]
    for found in versions:
        assert found["variants"]["undefended"]["cosine"] > 0.95 > found["variants"]["after"]["cosine"]
    with visiting(browser, report_of(tmp_path)) as page:
        first, second = page.locator("[data-attack=leftover]").all()
        assert first.locator("[data-variant=papers-q1] .pill").inner_text() == "Attack works"
        assert second.locator("[data-variant=after] .pill").inner_text() != "Attack works"
        assert "does not equal one that never saw them" in first.inner_text()


def test_a_lucky_attack_on_the_retrained_model_is_not_held_against_the_erasure(tmp_path):
    """The erased are the easiest of all to classify, so they look like members to any model."""
    rng = np.random.default_rng(0)
    rows = [f"{'yes' if row < 40 or rng.random() < 0.5 else 'no'},v{int(row < 40)}" for row in range(240)]
    rows += ["yes,v1"] * 15
    (data := tmp_path / "easy.csv").write_text("\n".join(["label,c", *rows]))
    attack = {"do": "attack", "attacks": ["attribute"], "column": "c", "subjects": list(range(1, 21))}
    plan = {"path": data, "limit": None, "holdout": 0.3}
    (found,) = play(tmp_path / "run", data=plan, events=[attack])["attacks"]
    after, retrained = found["variants"]["after"], found["variants"]["retrained"]
    assert after["advantage"]["low"] > 0 and after["figure"] == retrained["figure"]
    assert not after["works"] and not retrained["works"]


def test_the_report_shows_differencing_without_and_with_the_noise(browser, tmp_path):
    result = play(tmp_path, Scenario.read(built_in()["differencing"]))
    read, named = (found["variants"] for found in result["attacks"])
    assert result["unmet_expectations"] == []
    assert read["undefended"]["excess"]["value"] > 0.3 > read["after"]["excess"]["value"]
    assert named["undefended"]["picked"]["informed"] == 30 > 15 > named["after"]["picked"]["informed"]
    with visiting(browser, report_of(tmp_path), viewport={"width": 340, "height": 700}) as page:
        assert page.locator("[data-variant=undefended] .pill").all_inner_texts() == ["Attack works"] * 2
        assert "with noise of σ" in page.inner_text("[data-attack=differencing] [data-variant=after]")
        assert "of 30 picked out" in page.inner_text("[data-attack=identification] [data-variant=after]")
        assert fits_its_window(page)


def test_a_model_that_is_served_without_noise_gives_the_erased_away(tmp_path):
    attack = {"do": "attack", "attacks": ["differencing", "identification", "averaging"], "random": 52}
    data, models = (
        {"bundled": "iris", "limit": 150, "holdout": 0.2},
        [{"name": "m", "settings": {"noise": 0}}],
    )
    read, named, averaged = play(tmp_path, data=data, models=models, events=[attack])["attacks"]
    assert read["variants"]["after"]["works"] and named["variants"]["after"]["picked"]["likelihood"] == 52
    assert (
        averaged["variants"]["after"]["picked"]["informed"] == averaged["variants"]["after"]["erasures"] == 4
    )


def test_messages_are_read_from_plain_sums_and_not_from_the_stored_ones(browser, tmp_path):
    read = {"columns": ["label", "text"], "quotes": False}
    data = {"path": real_data.require("data/sms-spam.tsv"), "read": read, "limit": 1_000, "holdout": 0.2}
    attack = {"do": "attack", "attacks": ["stored", "differencing"], "random": 4}
    stored, words = play(tmp_path, data=data, events=[attack])["attacks"]
    assert stored["variants"]["undefended"]["read"] > 50 and stored["variants"]["after"]["read"] <= 2
    assert stored["comparison"]["same"], "the retrained model has the served one's offsets and draws"
    assert words["variants"]["undefended"]["figure"]["value"] > 0.62
    with visiting(browser, report_of(tmp_path)) as page:
        assert "of 800 records read" in page.inner_text("[data-attack=stored] [data-variant=after]")


def test_a_hidden_column_still_leaks_from_a_holder_that_did_not_erase(tmp_path):
    rng = np.random.default_rng(0)
    rows = [",".join(map("v{}".format, row)) for row in rng.integers(0, 4, (200, 61))]
    (data := tmp_path / "noise.csv").write_text(
        "\n".join([",".join([*map("c{}".format, range(60)), "label"]), *rows])
    )
    attack = {"do": "attack", "attacks": ["attribute"], "column": "c0", "random": 40}
    result = play(
        tmp_path / "run",
        processors=[{"name": "a", "cheat": "does-nothing"}],
        data={"path": data, "limit": 200, "holdout": 0.5},
        models=[{"name": "model", "settings": {"l2": 0.01}}],
        events=[attack | {"outcomes": [{"on": "after", "works": False}]}],
    )
    (found,) = result["attacks"]
    assert [variant["works"] for variant in found["variants"].values()][:3] == [True, True, False]
    assert not found["comparison"]["same"]
    assert result["unmet_expectations"][-1].endswith("on model (after) works: expected False, found True")


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    """At a quarter of the size, which spares the suite most of the arithmetic."""
    source, folder = real_data.require("data/faces"), tmp_path_factory.mktemp("faces")
    for path in source.glob("s*/*.pgm"):
        (folder / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).reduce(4).save(folder / path.relative_to(source))
    return folder


def test_inversion_recovers_faces_and_an_erased_persons_class_is_gone(browser, faces, tmp_path):
    options = "--erase", "s7", "--show-erased", "--set", "noise=0", "--out", tmp_path
    expunge("attack", "inversion", faces, *options)
    (found,) = result_in(tmp_path)["attacks"]
    before, after = found["variants"]["before"], found["variants"]["after"]
    assert before["identified"] >= 36 and (before["exposed"], after["exposed"]) == (1, 0)
    assert found["comparison"]["same"] and found["comparison"]["classes_after"] == 39
    with visiting(browser, report_of(tmp_path)) as page:
        erased, other = page.locator(".strip").all()[:2]
        assert "s7 was erased" in erased.inner_text() and erased.locator(".absent").count() == 2
        assert other.locator("img").evaluate_all("all => all.map((i) => i.naturalWidth)") == [23] * 5


def test_the_default_noise_hides_few_faces(faces, tmp_path):
    events = [{"do": "attack", "attacks": ["inversion"], "subject": "s7"}]
    models = [{"name": "model", "settings": {"l2": 100}}]
    (found,) = play(tmp_path, data={"path": faces, "limit": None}, models=models, events=events)["attacks"]
    assert found["variants"]["before"]["identified"] >= 25 and found["variants"]["after"]["exposed"] == 0


def test_no_picture_with_a_trace_of_the_erased_is_kept_unless_asked(faces, tmp_path):
    events = [{"do": "attack", "attacks": ["inversion"], "subject": "s7"}]
    with started(tmp_path, data={"path": faces, "limit": 10}, events=events) as stage:
        harness.play(stage)
        (kept,) = (tmp_path / "harness").glob("pictures-*")
        rows = json.loads(kept.read_text())["rows"]
        assert len(rows) == 9 and all(
            row["label"] != "s7" and list(row["recovered"]) == ["after"] for row in rows
        )
        picture = rows[0]["mean"]
        assert picture in (tmp_path / "report.html").read_text()
        stage.client.erase(rows[0]["label"])
        stage.results.write()
    assert not any(picture.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_the_comparison_leaves_out_those_whom_the_model_never_had(tmp_path):
    events = [{"do": "consent", "subject": "5"}, {"do": "erase", "subject": "6"}]
    events += [{"do": "attack", "attacks": ["versions"], "subject": subject} for subject in ("7", "5")]
    result = play(tmp_path, data={"late": ["5"], "limit": 40}, events=events)
    assert [found["comparison"]["same"] for found in result["attacks"]] == [True]
    assert "subject '5' is not in model" in result["unmet_expectations"][0]


@pytest.mark.parametrize(
    ("attack", "kind", "cause"),
    [
        ({"attacks": ["membership"]}, "exact", "people who are not trained on"),
        ({"attacks": ["inversion"]}, "exact", "own pixels"),
        ({"attacks": ["leftover"]}, "naive-bayes", "exact or a logistic"),
        ({"attacks": ["leftover"], "random": 119}, "exact", "leaves too few"),
        ({"attacks": ["differencing"]}, "exact", "people who are not trained on"),
        ({"attacks": ["identification"]}, "logistic", "exact or an ls-svm"),
        ({"attacks": ["averaging"], "random": 48}, "exact", "erase at least 49"),
        ({"attacks": ["attribute"]}, "exact", "column to guess"),
    ],
)
def test_an_attack_that_cannot_be_made_is_refused_before_anything_starts(tmp_path, attack, kind, cause):
    with pytest.raises(InputError, match=cause):
        events = [{"do": "attack", "random": 1} | attack]
        play(tmp_path / "run", scenario(models=[{"name": "m", "kind": kind}], events=events))
    assert not (tmp_path / "run").exists()
