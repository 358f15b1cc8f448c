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


def two(value):
    return np.where(value > 0.3, "yes", "no")


def three(value):
    return np.array(["low", "middle", "high"])[np.digitize(value, [-0.5, 0.7])]


def said(result, folder):
    summarise(out := Console(record=True, width=200), result, folder)
    return out.export_text()


def test_a_regression_gives_r2_and_a_model_of_one_cluster_does_no_better(tmp_path):
    models = [
        {"name": "line", "kind": "ridge"},
        {"name": "one", "kind": "k-means", "settings": {"clusters": 1}},
    ]
    data = table(tmp_path / "t.csv", lambda value: np.rint(2 * value))
    with started(tmp_path / "run", scenario(data=data, models=models)) as session:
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
    with started(tmp_path / "run", scenario(data=data | {"holdout": 0, "test": str(test)})) as session:
        actions.set_up(session)
        result = session.results.write()
    metrics = result["models"][0]["metrics"]
    assert metrics["auc"] == pytest.approx(0.5, abs=1e-3) and metrics["recall"]["maybe"] == 0
    assert "Warning: model does no better than the baseline" in said(result, tmp_path)


def test_no_exact_figure_is_left_or_given_once_a_held_out_subject_is_erased(tmp_path):
    with started(tmp_path / "run", scenario(data=table(tmp_path / "t.csv", two))) as session:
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
