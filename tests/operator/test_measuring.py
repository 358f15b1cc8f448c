"""What result.json and a run's summary say of how good each model is."""

import json

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from sklearn import metrics as oracle

from expunge_operator import actions
from expunge_operator.inputs.examples import Examples
from expunge_operator.results.summary import summarise
from expunge_operator.results.writing import Results
from simulations import scenario, started


def table(path, label, rows=1_000, seed=0):
    """The settings of a file whose label is a function of a noisy copy of its column x."""
    x, other, error = np.random.default_rng(seed).standard_normal((3, rows))
    pd.DataFrame({"x": x, "other": other, "y": label(x + 0.7 * error)}).round(3).to_csv(path, index=False)
    return {"path": str(path), "label": "y", "limit": None, "holdout": 0.4}


def planned(**settings):
    """A scenario with few features, which keeps it quick."""
    columns = [{"type": "number", "name": name, "low": -3, "high": 3, "bins": 4} for name in ("x", "other")]
    return scenario(schema={"columns": columns}, **settings)


def two(value):
    return np.where(value > 0.3, "yes", "no")


def three(value):
    return np.array(["low", "middle", "high"])[np.digitize(value, [-0.5, 0.7])]


def said(result, folder):
    summarise(out := Console(record=True, width=200), result, folder)
    return out.export_text()


def test_each_figure_is_scikit_learn_s_of_the_served_answers_before_and_after_an_erasure(tmp_path):
    with started(tmp_path / "run", planned(data=table(tmp_path / "t.csv", three))) as session:
        actions.set_up(session)
        client, examples = session.client, Examples.read(session.client.folder)

        def expected():
            answers, labels = client.as_customer.answers("a", "model", examples.encoded), examples.labels
            predictions = np.array(answers.classes)[answers.scores.argmax(axis=1)]
            figures = {
                "accuracy": oracle.accuracy_score(labels, predictions),
                "auc": oracle.roc_auc_score(labels, answers.probabilities, multi_class="ovr"),
                "log_loss": oracle.log_loss(labels, answers.probabilities),
            }
            recalls = oracle.recall_score(labels, predictions, average=None)
            return figures, dict(zip(answers.classes, recalls, strict=True))

        before, _ = expected()
        client.erase(client.population.members[0])
        (after, recalls), result = expected(), session.results.write()
    model, shares = result["models"][0], pd.Series(examples.labels).value_counts(normalize=True).sort_index()
    assert model["metrics_before"] == pytest.approx(before, abs=1e-4)
    assert {key: model["metrics"][key] for key in after} == pytest.approx(after, abs=1e-4)
    assert model["metrics"]["recall"] == pytest.approx(recalls, abs=1e-4)
    constant = oracle.log_loss(examples.labels, np.tile(shares, (len(examples.labels), 1)))
    baseline = {"accuracy": shares.max(), "auc": 0.5, "log_loss": constant}
    assert model["metrics"]["baseline"] == pytest.approx(baseline, abs=1e-4)
    assert model["warnings"] == [] and not model["metrics"]["noisy"]
    text = said(result, tmp_path)
    assert f"{model['metrics']['auc']:.3f} (0.500)" in text and "of middle" in text and "Warning" not in text


def test_a_regression_gives_r2_and_a_model_of_one_cluster_does_no_better(tmp_path):
    models = [
        {"name": "line", "kind": "ridge"},
        {"name": "one", "kind": "k-means", "settings": {"clusters": 1}},
    ]
    data = table(tmp_path / "t.csv", lambda value: np.rint(2 * value))
    with started(tmp_path / "run", planned(data=data, models=models)) as session:
        actions.set_up(session)
        examples = Examples.read(session.client.folder)
        _, scores = session.client.predict("line", examples.encoded)
        result = session.results.write()
    line, one = sorted(result["models"], key=lambda model: model["name"])
    r2 = pytest.approx(oracle.r2_score(examples.labels.astype(float), scores), abs=1e-4)
    assert line["metrics"] == {"r2": r2, "baseline": {"r2": 0}, "noisy": False} and not line["warnings"]
    assert one["metrics"]["purity"] == one["metrics"]["baseline"]["purity"]
    assert "Warning: one does no better than the baseline" in said(result, tmp_path)


def test_a_test_file_that_the_model_cannot_predict_brings_a_warning(tmp_path):
    """Each record is there with each label, and with one that the model lacks."""
    data, test = table(tmp_path / "t.csv", two, rows=200), tmp_path / "test.csv"
    pd.concat([pd.read_csv(data["path"]).assign(y=y) for y in ("no", "yes", "maybe")]).to_csv(
        test, index=False
    )
    with started(tmp_path / "run", planned(data=data | {"holdout": 0, "test": str(test)})) as session:
        actions.set_up(session)
        result = session.results.write()
    metrics = result["models"][0]["metrics"]
    assert metrics["auc"] == pytest.approx(0.5, abs=1e-3) and metrics["recall"]["maybe"] == 0
    assert "Warning: model does no better than the baseline" in said(result, tmp_path)


def test_a_rare_class_that_is_ranked_well_and_missed_brings_the_advice_to_balance(tmp_path):
    data = table(tmp_path / "t.csv", lambda value: np.where(value > 1.9, "yes", "no"))
    test = table(tmp_path / "test.csv", lambda value: np.where(value > 1.9, "yes", "no"), 4_000, 1)["path"]
    models = [{"name": "plain"}, {"name": "even", "settings": {"balanced": True}}]
    plan = planned(data=data | {"holdout": 0, "test": test}, models=models)
    with started(tmp_path / "run", plan) as session:
        actions.set_up(session)
        even, plain = sorted(session.results.write()["models"], key=lambda model: model["name"])
    (warning,) = plain["warnings"]
    assert plain["metrics"]["auc"] > 0.7 and "of yes" in warning and "balanced = true" in warning
    assert even["metrics"]["recall"]["yes"] > 0.5 and even["warnings"] == []


def test_no_exact_figure_is_left_or_given_once_a_held_out_subject_is_erased(tmp_path):
    with started(tmp_path / "run", planned(data=table(tmp_path / "t.csv", two))) as session:
        actions.set_up(session)
        client, before = session.client, session.results.write()["models"][0]
        copy = client.folder.read_note("measured", {})["noisy_copies"]["model"]
        client.erase(client.population.held_out[0])
        result = session.results.write()
        # Another command reads the remaining kits, and must not draw the noise again.
        assert Results(client).write()["models"] == result["models"]
        examples = Examples.read(client.folder)
    after, exact = result["models"][0], pd.Series(examples.labels).value_counts(normalize=True)
    assert len(examples.labels) == 399 and after["metrics"]["noisy"] and "has noise" in said(result, tmp_path)
    assert [after["accuracy_before"], after["metrics_before"]] == copy
    assert after["accuracy_after"] == pytest.approx(before["accuracy_after"], abs=0.04)
    assert after["metrics"]["baseline"]["accuracy"] == pytest.approx(exact.max(), abs=0.06)
    # With noise, these have a digit less than the exact ones.
    assert all(after["metrics"][key] == round(after["metrics"][key], 3) for key in ("accuracy", "auc"))
    assert after["metrics"]["recall"] == {k: round(v, 3) for k, v in after["metrics"]["recall"].items()}
    kept = "".join(path.read_text() for path in (tmp_path / "run").rglob("measured.json"))
    assert json.dumps(after["metrics_before"]) in kept and '"noisy_copies": {}' in kept
