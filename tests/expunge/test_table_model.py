import copy
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from expunge import TableModel
from expunge.errors import ExpungeError, InputError
from expunge.features.frames import LazyFeatures
from expunge.features.transformers import TableEncoder
from expunge.models.estimators import base
from frames import people

FRAME, NEW = people(1_200), people(2_000, seed=1)
PRICES = (FRAME["income"] / 7 + (FRAME["age"] - 50) ** 2).rename("price")


def bits(model):
    return model.state_.classes, {name: array.tobytes() for name, array in model.state_.arrays.items()}


@pytest.fixture(scope="module")
def original():
    return TableModel(random_state=0).fit(FRAME, "outcome", subjects="customer")


@pytest.fixture
def model(original):
    return copy.deepcopy(original)


def refitted(model, frame, y="outcome"):
    return TableModel(schema=model.schema_).fit(frame, y)


def test_importing_the_package_does_not_load_it():
    code = "import sys, expunge; assert 'TableModel' in dir(expunge) and 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_intervals_of_a_cut_are_classes():
    bands = pd.qcut(FRAME["age"], 3)
    model = TableModel(random_state=0).fit(FRAME[["age"]], bands)
    assert list(model.classes_) == list(bands.cat.categories) and model.score(FRAME[["age"]], bands) > 0.8


def test_it_is_ridge_regression_on_the_expanded_features(model):
    encoder = TableEncoder(model.schema_, expand=True).fit(FRAME)
    features, new = (np.column_stack([encoder.transform(f), np.ones(len(f))]) for f in (FRAME, NEW))
    oracle = Ridge(fit_intercept=False).fit(features, np.where(FRAME["outcome"] == "stays", 1, -1))
    assert model.schema_.expansion.crosses and list(model.left_out_) == ["customer"]
    assert np.array_equal(model.predict(NEW) == "stays", oracle.predict(new) > 0)


def test_its_probabilities_are_better_than_the_classes_shares(model):
    probabilities, truth = model.predict_proba(NEW), pd.get_dummies(NEW["outcome"])[model.classes_].to_numpy()
    assert np.allclose(probabilities.sum(axis=1), 1) and probabilities.min() > 0
    assert np.square(probabilities - truth).mean() < 0.8 * truth.var(axis=0).mean()


@pytest.mark.parametrize("y", ["outcome", "price"])
def test_forgetting_and_joining_give_the_bits_of_a_refit(y):
    frame = FRAME.assign(price=PRICES)
    model = TableModel(skip=["price" if y == "outcome" else "outcome"]).fit(frame[:1_000], y)
    model.forget(frame[:1]).partial_fit(frame[1_000:]).forget(frame[1:300].convert_dtypes().iloc[:, ::-1])
    for record in frame[300:305].to_dict("records"):
        model.forget([record])
    rebuilt = refitted(model, frame[305:], y)
    assert bits(model) == bits(rebuilt) != bits(refitted(model, frame[304:], y))
    answer = "predict_proba" if y == "outcome" else "predict"
    assert np.allclose(getattr(model, answer)(NEW), getattr(rebuilt, answer)(NEW), rtol=1e-8, atol=1e-8)


def test_rows_are_encoded_a_batch_at_a_time(model, monkeypatch):
    whole, before, expected, sizes = bits(refitted(model, NEW)), bits(model), model.predict_proba(NEW), []
    toarray = LazyFeatures.toarray
    monkeypatch.setattr(LazyFeatures, "toarray", lambda rows: sizes.append(rows.shape[0]) or toarray(rows))
    monkeypatch.setattr(base, "BATCH_CELLS", 700 * model.estimator_.n_features_in_)
    monkeypatch.setattr(base, "GRID_SAMPLE", 100)
    assert bits(refitted(model, NEW)) == whole and bits(model.partial_fit(NEW).forget(NEW)) == before
    assert np.allclose(model.predict_proba(NEW), expected) and max(sizes) == 700


@pytest.mark.parametrize("method", ["forget", "partial_fit"])
def test_a_bad_cell_in_a_late_batch_changes_nothing(model, monkeypatch, method):
    monkeypatch.setattr(base, "BATCH_CELLS", 2 * model.estimator_.n_features_in_)
    before, rows = bits(model), FRAME[:9].astype(object)
    rows.iloc[8, 0] = "old"
    with pytest.raises(InputError, match=f"row '{rows.index[8]}', column 'age'"):
        getattr(model, method)(rows)
    assert bits(model) == before


def test_it_keeps_no_row_and_a_saved_copy_forgets_alike(model):
    saved = pickle.dumps(model)
    assert b"c1199" not in saved and b"r1199" not in saved and b"pandas" not in saved
    assert abs(len(pickle.dumps(refitted(model, NEW[:50]))) - len(saved)) < 500
    assert bits(pickle.loads(saved).forget(FRAME[:3])) == bits(model.forget(FRAME[:3]))


def test_a_class_comes_and_goes_with_its_rows_and_the_last_row_retires_the_model(model):
    odd = NEW[:1].assign(outcome="moves")
    assert model.partial_fit(odd).classes_.tolist() == ["leaves", "moves", "stays"]
    assert model.forget(odd).predict_proba(NEW).shape == (len(NEW), 2) and b"moves" not in pickle.dumps(model)
    with pytest.raises(ExpungeError, match="retired"):
        model.forget(FRAME).predict(NEW)


def test_the_label_never_becomes_a_feature(model):
    apart = FRAME.drop(columns="outcome")
    for frame in (FRAME, apart, pd.concat([FRAME, FRAME["outcome"]], axis=1)):
        other = TableModel(random_state=0).fit(frame, FRAME["outcome"], subjects="customer")
        assert bits(other) == bits(model) and other.feature_names_in_.tolist() == list(apart)
    with warnings.catch_warnings(action="error"):
        assert model.score(NEW) == model.score(NEW.drop(columns="outcome"), NEW["outcome"].tolist()) > 0.75


STAYS = FRAME["outcome"] == "stays"


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (STAYS, "b"),
        (STAYS.astype("boolean"), "b"),
        (STAYS.astype("bool[pyarrow]"), "b"),
        (STAYS.astype("Int64") + 2**60, "i"),
        (STAYS.astype("UInt8").to_frame(), "u"),
        (STAYS.astype(int).astype("category"), "i"),
        (STAYS.astype(int).astype(object), "i"),
        (STAYS.astype("Float64"), "f"),
        (FRAME["outcome"].astype("string"), "O"),
        (FRAME["outcome"].astype("category"), "O"),
        (pd.Timestamp("2020-01-01") + pd.to_timedelta(STAYS.astype(int), "D"), "M"),
        (pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(STAYS.astype(int), "D"), "O"),
    ],
)
def test_labels_come_back_in_their_own_type(model, labels, kind):
    frame = FRAME.drop(columns="outcome")
    typed = refitted(model, frame, labels).forget(frame[:1], labels[:1])
    values = np.asarray(labels).ravel()
    predictions = typed.predict(NEW[list(frame)])
    assert predictions.dtype.kind == kind and set(predictions) == set(values)
    assert np.array_equal(predictions == values[STAYS][0], model.forget(FRAME[:1]).predict(NEW) == "stays")


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (PRICES, "regression"),
        (PRICES.round().astype("Int64"), "regression"),
        (PRICES.map("${:,.0f}".format), "regression"),
        (STAYS + 0.5, "regression"),
        (FRAME["age"] // 20, "classification"),
        (FRAME["age"].astype("category"), "classification"),
    ],
)
def test_the_label_decides_the_task(model, labels, task):
    fitted = refitted(model, FRAME, labels.rename("y"))
    regresses = task == "regression"
    assert (fitted.task_, is_regressor(fitted), is_classifier(fitted)) == (task, regresses, not regresses)
    assert hasattr(fitted, "predict_proba") == hasattr(fitted, "classes_") == (not regresses)
    assert labels.name != "price" or fitted.score(FRAME, labels) > 0.9


def test_the_task_can_be_chosen(model):
    assert is_regressor(
        TableModel("regression", schema=model.schema_).fit(FRAME, STAYS.astype(int).to_numpy())
    )
    ages = TableModel("classification", schema=model.schema_).fit(FRAME, FRAME["age"].to_numpy())
    assert len(ages.classes_) == 62


def test_the_decision_settings_change_predict_alone_and_need_no_new_fit(model):
    probabilities, shares = model.predict_proba(NEW), FRAME["outcome"].value_counts(normalize=True)
    for settings, cut in (({"decision_threshold": 0.2}, 0.2), ({"balanced": True}, shares["stays"])):
        chosen = copy.deepcopy(model).set_params(**settings)
        assert np.array_equal(chosen.predict(NEW) == "stays", probabilities[:, 1] > cut)
        assert np.array_equal(chosen.predict_proba(NEW), probabilities)
        assert (chosen.predict(NEW) != model.predict(NEW)).any()


def test_it_works_in_scikit_learns_tools():
    flowers, kinds = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(FunctionTransformer(), TableModel(random_state=0))
    # The flowers are sorted by kind, so this needs stratified folds.
    assert cross_val_score(pipeline, flowers, kinds, cv=3, scoring="roc_auc_ovr").min() > 0.9
    assert cross_val_predict(pipeline, flowers.to_numpy(), kinds, cv=3, method="predict_proba").shape == (
        150,
        3,
    )
    patients, progress = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    search = GridSearchCV(TableModel("regression", random_state=0), {"l2": [1, 1e6]}, cv=2)
    best = search.fit(patients, progress).best_estimator_
    assert best.l2 == 1 and search.best_score_ > 0.3
    assert best.forget(patients[:1], progress[:1]).state_.arrays["counts"] == [441]
    with pytest.raises(NotFittedError):
        clone(best).predict(patients)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_scikit_learns_checks(task):
    silent = {"check_supervised_y_2d": "it takes a frame of one column as labels, with no warning"}
    results = check_estimator(TableModel(task, random_state=0), expected_failed_checks=silent, on_fail=None)
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    # A few checks have too few rows for any draft.
    assert all("no column is usable" in str(error.__cause__ or error) for error in errors)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({}, ("result",), "no column 'result'"),
        ({}, (None,), "requires y"),
        ({}, ("visits",), r"row 'r\d+': the label is missing"),
        ({}, (FRAME["outcome"][1:],), "one label for each of the 1,200 rows"),
        ({}, (FRAME[["age", "member"]],), r"shape \(1200, 2\)"),
        ({}, ("customer",), "1,200 classes"),
        ({}, ("outcome", "job"), "the subject is missing"),
        ({}, ("outcome", [1, 2]), "one subject for each"),
        ({"task": "ranking"}, ("outcome",), "task must be"),
        ({"task": "regression"}, ("outcome",), "'(stays|leaves)' is not a number"),
        ({"balanced": True}, ("income",), 'set task="classification"'),
        ({"skip": ["height"]}, ("outcome",), "no column 'height'"),
        ({"types": {"age": "colour"}}, ("outcome",), "colour"),
        ({"l2": -1}, ("outcome",), "must be"),
    ],
)
def test_a_refused_fit_changes_nothing(model, settings, arguments, cause):
    before = bits(model), model.schema_
    with pytest.raises(InputError, match=cause):
        model.set_params(**settings).fit(FRAME, *arguments)
    assert (bits(model), model.schema_) == before


def test_a_regression_leaves_its_intercept_unpenalised_before_and_after_an_erasure():
    years = (2_000 + PRICES / PRICES.std()).round(3)
    model = TableModel("regression", random_state=0).fit(FRAME, years).forget(FRAME[:2], years[:2])
    features = np.asarray(model.encoder_.transform(FRAME))
    oracle = Ridge().fit(features[2:], years[2:])
    np.testing.assert_allclose(model.predict(FRAME), oracle.predict(features), rtol=0, atol=1e-4)
