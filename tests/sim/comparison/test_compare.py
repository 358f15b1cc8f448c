"""`expunge compare`, held to figures that are worked out without it."""

import csv
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

from client_faults import command
from expunge.features.layout import design
from expunge.models import catalogue
from expunge.models.summation.exact import Exact
from expunge.protocol import wire
from expunge_operator.inputs.models import populate
from expunge_sim.comparison import plot
from expunge_sim.comparison.results import Result, Status, spread
from expunge_sim.comparison.trial import Trial, erasable
from expunge_sim.served import Ordered
from simulations import scenario, trained

TREE = "sklearn.ensemble:RandomForestClassifier n_estimators=5"


@dataclass(frozen=True, kw_only=True)
class Ignoring(Exact):
    name = "ignoring"

    def forget(self, state, rows):
        return state


@dataclass(frozen=True, kw_only=True)
class Failing(Exact):
    name = "failing"

    def forget(self, state, rows):
        raise ZeroDivisionError("=its own fault")


@pytest.fixture(autouse=True)
def _added_kinds(monkeypatch):
    for kind in (Ignoring, Failing):
        monkeypatch.setitem(catalogue.KINDS, kind.name, f"{__name__}:{kind.__name__}")


@pytest.fixture
def data(tmp_path):
    """300 people with 40 numbers each, of which two decide the label, with much noise."""
    rng = np.random.default_rng(0)
    numbers = rng.uniform(0, 10, (300, 40)).round(2)
    amount = numbers[:, 0] - numbers[:, 1] + rng.normal(0, 3, 300)
    with (path := tmp_path / "people $x$.csv").open("w", newline="") as file:
        header = [*(f"x{column}" for column in range(40)), "amount", "outcome"]
        rows = ([*row, f"{a:.3f}", "yes" if a > 0 else "no"] for row, a in zip(numbers, amount, strict=True))
        csv.writer(file).writerows([header, *rows])
    return path


def compare(data, *options, label="outcome", code=0):
    other = "amount" if label == "outcome" else "outcome"
    return command("compare", data, "--label", label, "--skip", other, *options, code=code)


def results(data, *options, **named):
    return [Result(**each) for each in compare(data, *options, "--json", **named).json["results"]]


def mean(found, model, figure, erasures=100):
    return spread([each for each in found if (each.model, each.erasures) == (model, erasures)], figure).mean


def test_a_kind_that_ignores_erasures_is_shown_up_and_exact_ones_are_not(data):
    found = results(data, "--model", "exact", "ignoring", "ignoring noise=0", TREE, "--erasures", "10,100")
    assert len(found) == 4 * 3 * 2
    for each in (each for each in found if each.model in ("exact", TREE)):
        assert each.distance == each.distance_held_out == 0 < each.distance_before
        assert (each.attack_auc, each.quality) == (each.attack_auc_retrained, each.quality_retrained)
    assert abs(mean(found, "exact", "attack_auc") - 0.5) < 0.1
    assert mean(found, TREE, "attack_auc_before") > mean(found, TREE, "attack_auc") + 0.1
    for model in ("ignoring", "ignoring noise=0"):
        assert mean(found, model, "distance") == mean(found, model, "distance_before") > 0.05
        assert mean(found, model, "attack_auc") > mean(found, model, "attack_auc_retrained") + 0.1
    # The release's noise is in the quality, and not in the distance.
    assert mean(found, "ignoring", "distance") == mean(found, "ignoring noise=0", "distance")
    assert mean(found, "ignoring", "auc") != mean(found, "ignoring noise=0", "auc")
    assert len({each.quality for each in found if each.model == "exact"}) > 2


def test_work_is_timed_on_one_thread(data, monkeypatch):
    """On a busy machine, a second thread's waiting made an erasure seem as slow as a refit."""
    threads, forget = set(), Exact.forget

    def watched(*arguments):
        threads.update(pool["num_threads"] for pool in threadpool_info())
        return forget(*arguments)

    monkeypatch.setattr(Exact, "forget", watched)
    with threadpool_limits(2):
        results(data, "--model", "exact", "--seeds", 1, "--erasures", 1)
        assert (threads, {pool["num_threads"] for pool in threadpool_info()}) == ({1}, {2})


def test_the_distance_and_quality_are_those_of_scikit_learns_refits(data):
    settings = {"noise": 0, "l2": 3, "centre": 0}
    columns = [{"type": "number", "name": f"x{column}", "low": 0, "high": 10} for column in range(40)]
    plan = scenario(
        data={"path": data, "label": "amount", "limit": None, "holdout": 0.2},
        models=[{"name": "model", "kind": "ridge", "settings": settings}],
        schema={"columns": columns},
    )
    population = populate(plan)
    template = Result(model="ridge", seed=0, erasures=0)
    [found] = Trial(Ordered.of(plan, plan.models[0], population), population, template, [30]).results()
    features, labels = design(population.encoded), np.array(population.table.labels, float)
    members, held_out, erased = (
        [int(subject) - 1 for subject in group]
        for group in (population.members, population.held_out, erasable(population, classes=False)[:30])
    )
    before, after = (
        Ridge(alpha=3, fit_intercept=False).fit(features[rows], labels[rows])
        for rows in (members, np.setdiff1d(members, erased))
    )
    gap = np.abs(before.predict(features[erased]) - after.predict(features[erased])).mean()
    assert found.distance_before == pytest.approx(gap / labels.std())
    assert found.quality == pytest.approx(after.score(features[held_out], labels[held_out]))
    assert found.quality_before == pytest.approx(before.score(features[held_out], labels[held_out]))


def test_the_attack_on_an_exact_kind_varies_as_chance_is_said_to(data):
    found = results(data, "--model", "naive-bayes", "--erasures", "20", "--seeds", "30", "--limit", "150")
    attack, chance = spread(found, "attack_auc"), spread(found, "attack_chance_deviation").mean
    assert abs(attack.mean - 0.5) < 3 * chance / 30**0.5
    assert attack.deviation == pytest.approx(chance, rel=0.4)


def test_pictures_get_the_settings_that_the_controller_drafts(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 10, 10), np.uint8)
    np.savez(path := tmp_path / "pictures.npz", image=pixels, label=np.arange(60) % 2)
    with trained(tmp_path / "run", plan := scenario(data={"path": path})) as client:
        served = wire.unpack_kind(client.model("model").spec)
        assert Ordered.of(plan, plan.models[0], client.population).kind == served != Exact()


def test_a_spent_budget_and_a_refusal_each_get_a_row_and_the_rest_go_on(data, tmp_path):
    models = ("logistic", "ridge", "failing", "logistic drift_budget=100", "pate", "local-tree")
    said = compare(data, "--model", *models, "--seeds", "2", "--csv", out := tmp_path / "out.csv").out
    rows = {(row["model"], row["seed"], row["erasures"]): row for row in csv.DictReader(out.open())}
    assert len(rows) == len(models) * 2 * 3
    last = {model: rows[model, "1", "100"] for model in models}
    assert [row["status"] for row in last.values()] == ["spent", "refused", "refused", *["measured"] * 3]
    assert 1 <= int(last["logistic"]["spent_at"]) < 100 and not last["logistic"]["quality"]
    stepped = rows[models[3], "1", "10"]
    assert 0 < float(stepped["distance"]) < float(stepped["distance_before"]) / 2
    assert float(last[models[3]]["drift"]) > 0.1 and float(last["local-tree"]["distance"]) == 0
    assert "labels must be numbers" in last["ridge"]["note"]
    assert last["failing"]["note"] == "ZeroDivisionError: =its own fault"
    assert "drift budget spent" in said and "labels must be numbers" in said and " ± " in said
    with Image.open(out.with_suffix(".png")) as picture:
        assert picture.width > 1_000


def test_a_quantity_gets_regressions_and_a_seed_repeats(data):
    options = ("--seeds", "1", "--erasures", "5", "--set", "max_iter=5", "--set", "l2=4")
    first, second = (results(data, *options, label="amount") for _ in range(2))
    assert [each.model for each in first] == [
        "ridge l2=4",
        "sklearn.ensemble:HistGradientBoostingRegressor max_iter=5",
    ]
    assert {(each.metric, each.distance, each.auc) for each in first} == {("R²", 0, None)}
    untimed = dict.fromkeys(("train_seconds", "erase_seconds", "refit_seconds"))
    assert [replace(each, **untimed) for each in first] == [replace(each, **untimed) for each in second]


def test_the_plot_shows_each_mean_and_its_spread():
    found = [
        Result(model="a", seed=seed, erasures=count, quality=0.5 + seed / 10 + count / 100, train_seconds=1)
        for seed in range(3)
        for count in (1, 10)
    ]
    found += [Result(model="b", seed=0, erasures=count, status=Status.SPENT, spent_at=1) for count in (1, 10)]
    upper = plot.drawn(found, "title").subfigs[0]
    marks, _, (bars,) = upper.axes[0].containers[0]
    assert list(marks.get_ydata()) == pytest.approx([0.61, 0.7])
    assert bars.get_segments()[0][:, 1] == pytest.approx([0.51, 0.71])
    assert [text.get_text() for text in upper.legends[0].get_texts()] == ["a", "b (spent from erasure 1)"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--model", "exakt"), "no model kind 'exakt'"),
        (("--model", "exact", "l2=5"), "in quotes"),
        (("--model", "exact l3=5"), "no setting 'l3'"),
        (("--model", "exact", "--set", "clusters=5"), "none of these models takes clusters=5"),
        (("--erasures", "0"), "whole numbers from 1"),
        (("--erasures", "121"), "at most 120"),
        (("--limit", "3"), "too few subjects"),
        (("--csv", "people $x$.csv"), "is the data"),
        (("--csv", "missing/out.csv"), "a folder that exists"),
        (("--plot", "out.gif"), "ends in .png"),
        (("exact",), "one data file"),
    ],
)
def test_bad_usage_is_refused_before_any_training(data, monkeypatch, options, cause):
    monkeypatch.chdir(data.parent)
    monkeypatch.delattr(Ordered, "train")
    assert cause in compare(data, *options, code=2).err


def test_it_fails_if_no_model_can_be_trained(data):
    assert "labels must be numbers" in compare(data, "--model", "ridge", "--seeds", "1", code=1).out


def test_a_bad_cell_is_bad_input_and_no_kinds_fault(data):
    data.write_text(data.read_text() + ",".join(["about 3"] * 41) + ",yes\n")
    assert "row 302" in compare(data, code=2).err
