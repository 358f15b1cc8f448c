"""`init` and `run` on tables that nobody has prepared, and the new data that follows them."""

import json
import os
import tomllib

import numpy as np
import pytest
from typer.testing import CliRunner

from expunge.errors import InputError
from expunge_cli import app
from expunge_sim.scenario import resolve
from simulations import expunge, result_in


def write(path, rows=300, seed=0, flags=("False", "True"), dates="{d}/{m}/{y}", **more):
    """People whose `price` follows from whether they smoke and when they signed."""
    rng, lines = np.random.default_rng(seed), []
    for row in range(rows):
        smokes, day, month, year = rng.integers([0, 1, 1, 2000], [2, 29, 13, 2020])
        own = {
            "id": f"p{seed}-{row}",
            "surname": rng.choice(["Quill", "Varga"]),
            "smoker": flags[smokes],
            "signed": dates.format(d=day, m=month, y=year),
            "floor": rng.integers(1, 4),
            "town": rng.choice(["Málaga", "Bern"]),
            "price": round(100 * smokes + 10 * (year - 2000) + rng.normal(), 2),
        }
        lines.append(",".join(map(str, (own | more).values())))
    path.write_text("\n".join([",".join(own | more), *lines]), encoding="utf-8")
    return path


@pytest.fixture
def init(tmp_path):
    data = write(tmp_path / "people.csv")

    def init(*options):
        (out := tmp_path / "scenario.toml").unlink(missing_ok=True)
        words = ["init", str(data), "--subject", "id", "--out", str(out), *options]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        return done.stdout, tomllib.loads(out.read_text(encoding="utf-8"))

    return init


def test_init_keeps_its_choices_and_says_what_it_did(init):
    said, scenario = init("--label", "price", "--skip", "Town", "--skip", "id", "--type", "floor=category")
    types = {column["name"]: column["type"] for column in scenario["schema"]["columns"]}
    assert types == {"smoker": "category", "signed": "date", "floor": "category"}
    data = scenario["data"]
    assert (data["skip"], data["types"], data["left_out"]) == (["Town"], {"floor": "category"}, ["surname"])
    assert "Quill" not in said + str(scenario) and "surname: left out, it holds people's names" in said
    assert "'price' is a quantity, so the model is a regression" in said
    assert "As a trial, the scenario erases someone" in said


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("--label price", "ridge"),
        ("--label floor", "exact"),
        ("--label price --type price=category", "exact"),
        ("--label floor --type FLOOR=number", "ridge"),
        ("--label floor --type floor=number --model logistic", "logistic"),
        ("--label price --model k-means", "k-means"),
    ],
)
def test_the_kind_follows_the_label_unless_one_is_named(init, options, kind):
    said, scenario = init(*options.split())
    assert [(model["name"], model["kind"]) for model in scenario["models"]] == [(kind, kind)]
    assert ("regression" in said) == (kind == "ridge")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--type=price=date", "its type can only be category or number"),
        ("--type=floor", "--type takes COLUMN=TYPE"),
        ("--type=floor=int", "there is no type 'int'"),
        ("--type=id=number", "says whose a row is"),
        ("--skip=price", "is the label, so it cannot be skipped"),
        ("--skip=flor", "did you mean 'floor'"),
    ],
)
def test_a_choice_that_cannot_be_is_refused(init, option, cause):
    with pytest.raises(InputError, match=cause):
        init("--label", "price", option)


def test_a_scenario_has_the_same_choices(init, tmp_path):
    (path := tmp_path / "own.toml").write_text(
        '[data]\npath = "people.csv"\nlabel = "floor"\nskip = ["id"]\ntypes = { floor = "number" }'
    )
    scenario = resolve(str(path), {"skip": ["town"]})
    assert (scenario.models[0].kind, scenario.data.skip) == ("ridge", ("id", "town"))
    assert resolve(str(path), {"types": {"floor": "category"}}).models[0].kind == "exact"
    init("--label", "floor")
    with pytest.raises(InputError, match="has its schema already"):
        resolve(str(tmp_path / "scenario.toml"), {"skip": ["town"]})


def test_a_run_of_init_in_an_ascii_locale_prints_the_schema(tmp_path):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    said = expunge("init", write(tmp_path / "t.csv"), "--label", "floor", cwd=tmp_path, env=ascii_only).stdout
    assert r"town: one of bern, m\xe1laga" in said
    assert "málaga" in (tmp_path / "scenario.toml").read_text(encoding="utf-8")


def test_a_run_reads_new_data_that_is_written_in_other_ways(tmp_path):
    other = {"flags": "01", "dates": "{m}/{d}/{y}", "shoe": 9}
    test, run = write(tmp_path / "test.csv", 60, 1, **other), tmp_path / "run"
    unknown = write(tmp_path / "unknown.csv", 60, 1, flags=("never", "daily"))
    options = write(tmp_path / "people.csv"), "--label", "price", "--subject", "id", "--out", run, "--test"
    assert "nothing in column 'smoker' is recognised" in expunge("run", *options, unknown, code=2).stderr
    try:
        warning = "test.csv has the column 'shoe', which the schema lacks"
        assert warning in expunge("up", *options, test).stderr
        assert result_in(run)["models"][0]["metrics"]["r2"] > 0.9
        asked = expunge("predict", run, test, "--json")
        alike = expunge("predict", run, write(tmp_path / "alike.csv", 60, 1), "--json")
        assert warning in asked.stderr and "warning" not in alike.stderr
        assert json.loads(asked.stdout)["scores"] == json.loads(alike.stdout)["scores"]
        assert "is recognised" in expunge("predict", run, unknown, code=2).stderr
        assert "is recognised" in expunge("consent", run, "p1-0", "--data", unknown, code=2).stderr
        assert warning in expunge("consent", run, *(f"p1-{row}" for row in range(6)), "--data", test).stderr
        expunge("join", run, "ridge")
        expunge("erase", run, *(f"p1-{row}" for row in range(6)))
    finally:
        expunge("down", run)


def test_a_run_from_site_files_is_a_regression_with_the_same_choices(tmp_path):
    north = write(tmp_path / "north.csv")
    south = write(tmp_path / "south.csv", seed=1, flags="NY", dates="{m}/{d}/{y}")
    options = (
        north,
        south,
        "--label",
        "price",
        "--subject",
        "id",
        "--skip",
        "town",
        "--type",
        "floor=category",
    )
    assert "so the model is a regression" in expunge("init", *options, cwd=tmp_path).stdout
    said = expunge("run", *options, "--erase", "p1-7", "--out", tmp_path / "run").stdout
    assert "so the model is a regression" in said and "surname: left out" in said
    for path in (tmp_path / "scenario.toml", tmp_path / "run/scenario.toml"):
        scenario = tomllib.loads(path.read_text(encoding="utf-8"))
        assert [column["type"] for column in scenario["schema"]["columns"]] == [
            "category",
            "date",
            "category",
        ]
        assert (scenario["models"][0]["kind"], scenario["data"]["left_out"]) == ("ridge", ["surname"])
    assert result_in(tmp_path / "run")["models"][0]["metrics"]["r2"] > 0.9
