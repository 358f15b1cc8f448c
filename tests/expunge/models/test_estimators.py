"""What a user of the library sees: labels, refusals, retirement and scikit-learn's conventions."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from expunge import models
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models import ExactClassifier, LogisticClassifier, NaiveBayes

PIXELS, DIGITS = load_digits(return_X_y=True)
X, Y = PIXELS[:600] / 16, DIGITS[:600] % 3
classifiers = pytest.mark.parametrize("estimator", [ExactClassifier, LogisticClassifier, NaiveBayes])


def memory(model):
    return (
        model.classes_.tolist(),
        model.predict(X).tolist(),
        {n: a.tobytes() for n, a in model.state_.arrays.items()},
    )


# The checks have no way to declare a categorical model's codes, and adopted models come only from `adopt`.
CHECKED = [name for name in models.__all__ if not name.lower().startswith(("categorical", "adopt"))]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CHECKED)
def test_scikit_learns_checks(name):
    negative = {"check_decision_proba_consistency": "its counts are negative"} if name == "NaiveBayes" else {}
    results = check_estimator(getattr(models, name)(), expected_failed_checks=negative)
    assert sum(result["status"] == "passed" for result in results) > 35


@classifiers
@pytest.mark.parametrize("names", [[10, 2, -1], ["b", "a", "ç"], [2.0, 10.0, 1.0], [True, False, True]])
def test_labels_of_any_type_in_a_frame(estimator, names):
    frame, y = pd.DataFrame(X).add_prefix("pixel "), pd.Series(names, dtype=object).iloc[Y]
    model = estimator().fit(frame, y).forget(frame[:1], y[:1])
    assert model.classes_.tolist() == sorted(set(names)) and (model.predict(frame) == y).mean() > 0.75
    with pytest.raises(InputError, match="feature names"):
        model.forget(frame.iloc[1:2, ::-1], y[1:2])


@classifiers
@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        (X[:2], np.array([0, 9]), "not a class"),
        (X[:1], np.array([0.5]), "not a class"),
        (X[:1, :5], Y[:1], "features"),
        (X[:1] * np.nan, Y[:1], "NaN"),
        (X[:2], Y[:1], "inconsistent"),
        (X[:0], Y[:0], "0 sample"),
        (X, Y * 0, "not all in the model|fewer records"),
    ],
)
def test_a_refused_erasure_changes_nothing(estimator, features, labels, cause):
    model = estimator().fit(X, Y)
    before = memory(model)
    with pytest.raises(InputError, match=cause):
        model.forget(features, labels)
    assert memory(model) == before


def test_a_record_that_cannot_have_been_there_is_refused():
    model = ExactClassifier().fit(X, Y)
    before = memory(model)
    for stranger in (np.ones((1, 64)), X[:1] * 10):
        with pytest.raises(InputError, match=r"never held|not all in the model"):
            model.forget(stranger, Y[:1])
    assert memory(model) == before


def test_a_refused_fit_or_join_changes_nothing():
    model = ExactClassifier().fit(X, Y)
    before = memory(model)
    for change in (model.fit, model.partial_fit):
        with pytest.raises(InputError, match="too large"):
            change(X * 1e9, Y + 7)
    with pytest.raises(InputError, match="mix text and numbers"):
        model.partial_fit(X[:1], ["0"])
    assert memory(model) == before


def test_features_that_the_grid_would_blur_are_refused():
    with pytest.raises(InputError, match="smaller power of two"):
        ExactClassifier(l2=1e-8).fit(X / 10_000, Y)
    assert ExactClassifier(l2=1e-8, grid=2.0**-20).fit(X / 10_000, Y).score(X / 10_000, Y) > 0.8
    with pytest.raises(InputError, match="power of two"):
        ExactClassifier(grid=0.001).fit(X, Y)


@pytest.mark.parametrize(
    "model", [ExactClassifier(), NaiveBayes(), LogisticClassifier(drift_budget=np.inf)], ids=type
)
def test_a_class_goes_with_its_name_and_then_the_model_goes(model):
    y = np.array(["only-one-has-this", *np.array(["a", "b"])[Y[1:] % 2]])
    assert b"only-one" in pickle.dumps(model.fit(X, y))
    model.forget(X[:1], y[:1])
    assert b"only-one" not in pickle.dumps(model) and model.classes_.dtype == "<U1"
    assert model.classes_.tolist() == ["a", "b"] and model.score(X[1:], y[1:]) > 0.75
    assert set(model.forget(X[y == "a"], y[y == "a"]).predict(X)) == {"b"}
    model.forget(X[y == "b"], y[y == "b"])
    assert model.retired_ and not model.classes_.size and len(pickle.dumps(model)) < 1_000


def test_past_the_drift_budget_the_model_is_destroyed():
    model, readings = LogisticClassifier().fit(X, Y % 2), []
    for i in range(600):
        readings.append(model.drift_)
        if model.forget(X[[i]], Y[[i]] % 2).retired_:
            break
    assert readings[0] == 0 < readings[-1] and set(readings) <= {0, 0.02, 0.04, 0.06, 0.08, 0.1}
    assert len(readings) < 100 and not hasattr(model, "coef_")
    for use in (model.predict, model.predict_proba, lambda X: model.forget(X, Y % 2)):
        with pytest.raises(ExpungeError, match="retired") as refusal:
            use(X)
        assert refusal.value.reason is Reason.MODEL_RETIRED
    assert not model.fit(X, Y).retired_


@classifiers
def test_no_rows_are_kept_and_forgetting_needs_a_fit(estimator):
    sizes = [len(pickle.dumps(estimator().fit(X[:count], Y[:count]))) for count in (60, 600)]
    assert sizes[0] == sizes[1]
    with pytest.raises(NotFittedError):
        estimator().forget(X, Y)


def test_joining_in_parts_equals_one_fit():
    model = ExactClassifier()
    for label in (2, 0, 1):
        model.partial_fit(X[label == Y], Y[label == Y])
    assert memory(model) == memory(ExactClassifier().fit(X, Y))


@pytest.mark.parametrize(("count", "l2"), [(1_797, 1.0), (1_030, 1e-3)], ids=["many left", "few left"])
def test_a_thousand_quick_erasures_equal_a_rebuild(count, l2):
    features, y = PIXELS[:count] / 17 - 0.1, DIGITS[:count]
    model = ExactClassifier(l2).fit(features, y)
    twin, shown = copy.deepcopy(model), model.state_
    for part in np.array_split(np.arange(1_000), 800):
        model.forget(features[part], y[part])
    rebuilt = ExactClassifier(l2).fit(features[1_000:], y[1_000:])
    assert memory(model) == memory(rebuilt)
    np.testing.assert_allclose(model.coef_, rebuilt.coef_, rtol=0, atol=1e-9)
    assert all((twin.state_.arrays[name] == array).all() for name, array in shown.arrays.items())


def test_a_saved_model_holds_the_sums_and_no_trace_of_the_cache():
    model = ExactClassifier().fit(X, Y)
    held = model.model_
    assert model.forget(X[:1], Y[:1]).model_ is held
    assert pickle.dumps(model.model_) == pickle.dumps(ExactClassifier().fit(X[1:], Y[1:]).model_)
    assert len(pickle.dumps(model)) < 1.2 * 8 * 65**2


def test_given_centres_or_a_given_start_are_not_called_exact():
    features = np.random.default_rng(0).random((20, 3))
    labels = features[:, 0] > 0.5
    own = [models.OneStepKMeans(2), models.NewtonLogisticClassifier()]
    given = [models.OneStepKMeans(2, centres=features[:2]), models.NewtonLogisticClassifier(start=np.ones(4))]
    found = [model.fit(features, labels).guarantee_ for model in (*own, *given)]
    assert found == ["exact", "exact", "partial", "partial"]


@classifiers
@pytest.mark.parametrize(("dtype", "kind"), [("Int64", "i"), ("boolean", "b"), ("int8[pyarrow]", "i")])
def test_nullable_labels_keep_their_type(estimator, dtype, kind):
    y = pd.Series(Y % 2).astype(dtype)
    assert estimator().fit(X, y).forget(X[:1], y[:1]).predict(X).dtype.kind == kind
    with pytest.raises(InputError, match="a label is missing"):
        estimator().fit(X, y.mask(y.index == 3))
