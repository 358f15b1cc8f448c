"""scikit-learn estimators as kinds, by import path: what they are given, and what is kept of them."""

import gc
import hashlib
import io
import os
import subprocess
import sys
import weakref
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import own_models
from expunge.arrays import bytes_as_floats, floats_as_bytes
from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge.models import imports
from expunge.models.capabilities import Regresses, given_for
from expunge.models.catalogue import kind_named
from expunge.models.estimators import archives, imported
from expunge.models.estimators.sampling import sample
from expunge.models.kind import Rows
from expunge.models.predictor import Predictor
from expunge.models.seeds import SEED
from expunge.models.training import fit

TREE, LOGISTIC = "sklearn.tree:DecisionTreeClassifier", "sklearn.linear_model:LogisticRegression"
ONE, ANOTHER = np.zeros(32), np.ones(32)
SCHEMA = Schema(
    columns=[
        {"type": "number", "name": "age", "low": 16, "high": 80, "bins": 2, "knots": [48]},
        {"type": "category", "name": "town", "values": ["Ely", "Hull", "York"]},
        {"type": "number", "name": "income", "low": 0, "high": 8},
    ]
)


@cache
def people():
    """Their numbers lie on the schema's grid, and nobody lives in York."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(16, 81, 200).astype(float),
            "town": rng.choice(["Ely", "Hull"], 200),
            "income": rng.integers(0, 1025, 200) / 128,
        }
    )
    risk = frame.age / 20 + (frame.town == "Hull") + rng.standard_normal(200)
    frame.loc[:9, "age"] = np.nan
    return frame, risk.to_numpy()


def encoded(frame):
    return SCHEMA.encode(frame.astype(object).fillna("").astype(str).to_dict("records"))


def labels():
    return np.where(people()[1] > 3, "yes", "no")


def kind_at(path, **settings):
    imports.allow([path])
    return kind_named(path, settings)


def trained(path, seed=ONE, order=slice(None), **settings):
    kind, (frame, risk) = kind_at(path, **settings), people()
    rows = Rows(
        SCHEMA.layout.design(encoded(frame)), risk.astype(str) if isinstance(kind, Regresses) else labels()
    )
    given = given_for(kind, SCHEMA.layout) | kind.given_by(SCHEMA) | {SEED: seed}
    return Predictor.of(kind, SCHEMA.layout, fit(kind, rows.take(order), given))


def inside(model):
    data = floats_as_bytes(model.weights)
    return skops.io.load(io.BytesIO(data), trusted=skops.io.get_untrusted_types(data=data))


def as_numbers(frame):
    towns = [frame.town == town for town in ("Ely", "Hull", "York", None)]
    return np.column_stack([frame.age.fillna(48), *towns, frame.income, frame.age.isna()]).astype(float)


def test_a_pipeline_gets_its_columns_by_name_and_answers_as_it_does_on_the_file():
    frame, model = people()[0], trained("own_models:by_column_names", leave_out=0)
    plain = own_models.by_column_names().fit(frame, labels())
    assert model.classes == ("no", "yes")
    np.testing.assert_allclose(
        model.scored(encoded(frame)).probabilities, plain.predict_proba(frame), atol=1e-6
    )


def test_what_no_training_record_had_does_not_make_a_pipeline_raise():
    model = trained("own_models:by_column_names")
    asked = pd.DataFrame({"age": 30.0, "town": ["Ely", "York", "Leeds"], "income": [1.0, 1.0, np.nan]})
    assert len(np.unique(model.scores(encoded(asked)), axis=0)) == 1
    assert model.scores(encoded(asked)[:0]).shape == (0, 2)


def test_a_bare_regressor_gets_numbers_in_their_own_units():
    (frame, risk), model = people(), trained("sklearn.linear_model:LinearRegression", leave_out=0)
    plain = LinearRegression().fit(as_numbers(frame), risk)
    np.testing.assert_allclose(inside(model).coef_, plain.coef_, atol=1e-9)
    np.testing.assert_allclose(model.scores(encoded(frame))[:, 0], plain.predict(as_numbers(frame)))
    assert (model.classes, model.calibration, model.kind.metric) == (("value",), None, "R²")


@pytest.mark.parametrize(
    "path", ["sklearn.svm:LinearSVC", "own_models:cautious", "sklearn.dummy:DummyClassifier"]
)
def test_the_highest_score_is_for_the_class_that_the_estimator_predicts(path):
    frame, model = people()[0], trained(path)
    assert (model.scores(encoded(frame)).argmax(axis=1) == inside(model).predict(as_numbers(frame))).all()


@pytest.mark.parametrize("path", [TREE, "own_models:stacked", "own_models:searched", "own_models:ranked"])
def test_the_state_follows_from_the_seed_and_not_from_the_order_of_the_records(path):
    first = trained(path).weights
    assert np.array_equal(first, trained(path, order=np.arange(200)[::-1]).weights)
    assert not np.array_equal(first, trained(path, seed=ANOTHER).weights)


def test_the_seed_sets_each_random_state_that_the_user_has_not_and_one_thread_trains():
    first, second = (inside(trained("own_models:stacked", seed=seed)) for seed in (ONE, ANOTHER))
    assert first.get_params()["free__random_state"] != second.get_params()["free__random_state"]
    assert first.cv.random_state != second.cv.random_state
    assert (first.get_params()["fixed__random_state"], first.get_params()["free__n_jobs"]) == (7, 1)


BOOSTERS = (
    "sklearn.ensemble:HistGradientBoostingClassifier",
    "xgboost:XGBClassifier",
    "xgboost:XGBRegressor",
    "lightgbm:LGBMClassifier",
    "lightgbm:LGBMRegressor",
)


def digests():
    paths = (*BOOSTERS, "own_models:stacked", "own_models:by_column_names")
    return " ".join(hashlib.sha256(trained(path).weights.tobytes()).hexdigest() for path in paths)


def test_another_process_with_more_threads_gets_the_same_bytes():
    folders = os.pathsep.join(str(Path(file).parent) for file in (__file__, own_models.__file__))
    changed = {"PYTHONPATH": folders, "PYTHONHASHSEED": "random", "OMP_NUM_THREADS": "3"}
    command = [sys.executable, "-c", f"import {Path(__file__).stem} as t; print(t.digests())"]
    done = subprocess.run(command, env=os.environ | changed, capture_output=True, text=True, check=True)
    assert done.stdout.split() == digests().split()


@pytest.mark.parametrize("path", BOOSTERS[1:])
def test_another_librarys_trees_learn(path):
    model, (frame, risk) = trained(path, n_estimators=30), people()
    truth = risk.astype(str) if isinstance(model.kind, Regresses) else labels()
    assert model.kind.quality(*model.answer(encoded(frame)), truth) > (0.75 if model.calibration else 0.4)


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("sklearn.neighbors:KNeighborsRegressor", "KNeighborsRegressor"),
        ("sklearn.svm:SVC", "SVC"),
        ("own_models:scaled_neighbours", "KNeighborsClassifier"),
        ("own_models:calibrated_svm", "SVC"),
        ("own_models:bagged_neighbours", "KNeighborsClassifier"),
        ("own_models:imputed_by_neighbours", "KNNImputer"),
        ("own_models:landmarks", "Nystroem"),
        ("own_models:kernel_components", "KernelPCA"),
    ],
)
def test_an_estimator_that_holds_training_rows_is_refused_unless_that_is_allowed(path, part):
    with pytest.raises(InputError, match=f"keeps training records in its {part}.*allow_stored_rows"):
        trained(path)
    assert trained(path, allow_stored_rows=True).kind.may_hold_records


def test_settings_are_the_estimators_own_parameters():
    found = inside(
        trained(TREE, max_depth=2.0, max_features="1.0", criterion="entropy", class_weight="{1: 3}")
    )
    assert repr((found.max_depth, found.max_features, found.class_weight)) == "(2, 1.0, {1: 3})"
    step = inside(trained("own_models:by_column_names", logisticregression__fit_intercept="false"))[-1]
    assert step.fit_intercept is False


@pytest.mark.parametrize(
    ("path", "settings", "cause"),
    [
        (TREE, {"max_deth": 3}, "no setting 'max_deth'; did you mean max_depth"),
        (TREE, {"max_depth": -1}, "cannot be trained: InvalidParameterError: The 'max_depth' parameter"),
        (TREE, {"leave_out": 1}, "leave_out must be less than or equal to 0.5"),
        ("own_models:ranked", {"memory": "cache"}, "would cache the records on disk"),
        ("own_models:with_a_lambda", {}, "cannot be stored without pickle"),
        ("own_models:broken", {}, "cannot be made: RuntimeError: no licence"),
        ("own_models:absent", {}, "cannot be imported: AttributeError"),
        ("sklearn.pipeline:Pipeline", {}, "needs arguments.*name a function of yours"),
        ("sklearn.cluster:KMeans", {}, "is no model that Expunge can train"),
        ("math:pi", {}, "is no model that Expunge can train"),
        ("models/own.py:build", {}, "an import path is MODULE:NAME"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_cause(path, settings, cause):
    with pytest.raises(InputError, match=cause):
        trained(path, **settings)


def test_a_path_that_is_not_allowed_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "unwanted.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier as one, ExtraTreeClassifier as two"
    )
    monkeypatch.syspath_prepend(tmp_path)
    imports.allow(["unwanted:one"])
    with pytest.raises(InputError, match="not among the `imports`"):
        kind_named("unwanted:two", {})
    assert "unwanted" not in sys.modules
    assert kind_named("unwanted:one", {}).name == "unwanted:one"


@pytest.mark.parametrize("foreign", [os.getcwd, np.load, Path, skops.io.load])
def test_an_archive_with_anything_foreign_is_not_loaded(foreign):
    own = archives.names_in(LogisticRegression())
    assert archives.from_bytes(archives.to_bytes(make_pipeline(FunctionTransformer())), own)
    with pytest.raises(InputError, match="no part of the allowed estimator's packages"):
        archives.from_bytes(archives.to_bytes(make_pipeline(FunctionTransformer(foreign))), own)


def test_a_loaded_estimator_goes_with_its_version():
    model = trained(TREE)
    model.scores(encoded(people()[0]))
    loaded = weakref.ref(imported._loaded[id(model.weights)][0])
    del model
    gc.collect()
    assert loaded() is None


@pytest.mark.parametrize("size", [0, 1, 6, 7, 256])
def test_bytes_pass_through_floats(size):
    data = bytes(range(255, 255 - size, -1))
    assert floats_as_bytes(bytes_as_floats(data)) == data


def test_a_sample_leaves_out_whole_subjects_and_no_class():
    owners = np.repeat(np.arange(103), 2)
    rows = Rows(
        np.column_stack([owners, np.arange(206)]) * 1.0, np.where(owners < 100, "common", "rare"), owners
    )
    samples = [sample(rows, np.full(32, n), 0.1, by_class=True) for n in range(200)]
    for each in samples:
        assert Counter(each.labels.tolist()) == {"common": 180, "rare": 6}
        assert set(Counter(each.subjects.tolist()).values()) == {2}
    absences = [sum(owner not in each.subjects for each in samples) for owner in range(100)]
    assert min(absences) > 5 and max(absences) < 40


def test_people_with_equal_records_are_left_out_apart():
    rows = Rows(np.repeat(np.eye(2), 100, axis=0), np.full(200, "same"))
    assert 80 < sample(rows, ONE, 0.1, by_class=True).features[:, 0].sum() < 100


def test_scores_are_the_logarithms_of_the_probabilities():
    frame, model = people()[0], trained(LOGISTIC, max_iter=500)
    expected = inside(model).predict_proba(as_numbers(frame))
    np.testing.assert_allclose(softmax(model.scores(encoded(frame)), axis=1), expected, atol=1e-9)
