import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics
from typer.testing import CliRunner

from expunge.data.tables import read_table
from expunge.protocol import wire
from expunge_cli import app
from expunge_sim.bench.accuracy import trees
from expunge_sim.holders import held_by
from expunge_sim.served import Served
from frames import people
from simulations import scenario, trained


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "accuracy", "trees", *map(str, arguments)])


def test_every_csv_file_of_a_folder_is_measured_with_every_model(tmp_path):
    frame = people(600).drop(columns="customer")
    (own := tmp_path / "own").mkdir()
    frame.to_csv(tmp_path / "adult.csv", index=False)
    frame.assign(outcome=frame["income"] / 7 + frame["age"] * 50).to_csv(own / "prices.csv", index=False)
    frame.assign(outcome=frame["age"] // 27).to_csv(own / "three.CSV", index=False, sep=";")
    done = bench("--data", tmp_path, "--tables", own, "--quick", "--json")
    found = {figure["name"]: figure["value"] for figure in json.loads(done.stdout)["figures"]}
    for model in trees.MODELS:
        each = [found[f"{name}, {model}: AUC"] for name in ("three", "adult", "breast cancer")]
        each.append(found[f"prices, {model}: R²"])
        assert min(each) > 0.6 and found[f"mean, {model}: AUC or R²"] == pytest.approx(np.mean(each))
    assert done.exit_code == 0 and "has no CSV files; set --tables" in str(
        bench("--data", tmp_path).exception
    )


def test_the_figures_are_scikit_learns_and_every_row_is_tested_once(tmp_path):
    people(500).to_csv(tmp_path / "people.csv", index=False)
    problem = trees.Problem.of(read_table(tmp_path / "people.csv", label="outcome"))
    folds, stays = problem.folds(5), problem.labels == "stays"
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(500))
    assert all(sorted([*training, *test]) == list(range(500)) for training, test in folds)
    chance = (np.random.default_rng(0).random(500) + 0.3 * stays) / 1.3
    both, said = np.column_stack([1 - chance, chance]), np.where(chance > 0.4, "stays", "leaves")
    found = trees.measured(problem, [(test, trees.Answers(both[test], said[test])) for _, test in folds])
    expected = {
        "AUC": np.mean([metrics.roc_auc_score(stays[test], chance[test]) for _, test in folds]),
        "log loss": metrics.log_loss(stays, chance),
        "recall of the rarest class, balanced": metrics.recall_score(stays, chance > 0.4),
        "mean recall, balanced": metrics.balanced_accuracy_score(problem.labels, said),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_each_target_of_the_means_can_be_missed():
    def missed(library=(0.8,) * 5, served=(0.8,) * 5, loss=0.3):
        qualities = {"library": library, "served": served, "trees": (0.8,) * 5}
        figures = trees.summary(qualities, {"library": [0.3], "served": [loss], "trees": [0.3]})
        return [figure.name for figure in figures if not figure.met]

    assert missed() == missed(library=(0.799,) * 5, served=(0.791,) * 5) == []
    assert missed(library=(0.797,) * 5) == ["library less trees: mean AUC or R²"]
    assert missed(served=(0.789,) * 5) == ["served less trees: mean AUC or R²"]
    assert missed(served=(0.769, *(0.8,) * 4)) == ["served less trees: AUC or R² of the worst table"]
    assert missed(loss=0.301) == ["served less trees: mean log loss"]


@pytest.mark.parametrize(("name", "settings"), [("exact", {"balanced": True}), ("ridge", {})])
def test_real_services_serve_what_the_benchmark_measures(tmp_path, name, settings):
    frame = people(1_200).drop(columns="customer")
    if name == "ridge":
        frame["outcome"] = frame["income"] / 7 + frame["age"] * 50
    frame.to_csv(path := tmp_path / "people.csv", index=False)
    models = [{"name": "model", "kind": name, "settings": settings}]
    plan = scenario(data={"path": path, "label": "outcome", "limit": None}, models=models)
    with trained(tmp_path / "run", plan) as client:
        table, schema, model = client.population.table, client.folder.schema, client.model("model")
        (held, draws), encoded = held_by(client, model), table.encode(schema)
        real = client.answers("model", encoded)
    kind, own = wire.unpack_kind(model.spec), Served.trained(table, schema, name, settings)
    assert own.layout == wire.unpack_layout(model.spec.layout) and own.layout.expansion.crosses
    own_bits, real_bits = (
        {n: a.tobytes() for n, a in s.arrays.items() if n != "gram"} for s in (own.state, held)
    )
    assert own_bits == real_bits
    # The Gram matrices differ only in their random offsets, which are in the same entries and of one law.
    plain = Served.trained(table, schema, name, {"noise": 0}).state.arrays["gram"]
    own_offsets, real_offsets = own.state.arrays["gram"] - plain, held.arrays["gram"] - plain
    assert np.mean((own_offsets == 0) == (real_offsets == 0)) > 0.99 and real_offsets.any()
    assert ks_2samp(own_offsets, real_offsets).pvalue > 1e-6
    assert own_offsets.std() == pytest.approx(real_offsets.std(), rel=0.1)
    if name == "ridge":
        # Both draft the labels' spread with noise, and round it to a power of √2.
        assert 1 / 2.1 < own.kind.spread / kind.spread < 2.1
        own = Served.trained(table, schema, name, {"spread": kind.spread, "centre": kind.centre})
    assert own.kind == kind
    own = replace(own, state=held)
    scored = own.release(draws).scored(encoded)
    assert np.allclose(scored.scores, real.scores) and np.allclose(
        scored.decision_scores, real.decision_scores
    )
    assert not np.allclose(own.release(own.draws()).scores(encoded), real.scores)
    # That leaves the draws. There are over 60 real ones, and each side's are normal.
    assert own.draws().shape == draws.shape and len(draws) > 60
    assert ks_2samp(np.concatenate([own.draws() for _ in range(20)]), draws).pvalue > 1e-6
    assert np.std([own.draws() for _ in range(20)]) == pytest.approx(draws.std(), rel=0.45)
