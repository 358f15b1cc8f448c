"""Adopted scikit-learn models, against scikit-learn's own retraining."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neural_network import MLPClassifier

from expunge.errors import InputError
from expunge.models.estimators.adopted import adopt
from expunge.networks import as_module

DIGITS = load_digits()
X, Y = DIGITS.data[:600, 18:46:2] / 16, DIGITS.target[:600]
# As text these sort in another order than as numbers.
THREE, TWO = np.array([2, 10, 100])[Y % 3], np.array([2, 10])[Y % 2]


def weights(model):
    return np.append(model.coef_, model.intercept_ * np.ones(len(np.atleast_2d(model.coef_))))


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (TWO, {}),
        (THREE, {}),
        (THREE, {"fit_intercept": False}),
        (TWO, {"solver": "liblinear", "intercept_scaling": 0.5}),
        (TWO, {"solver": "saga", "random_state": 0}),
    ],
)
def test_logistic_is_polished_to_scikit_learns_optimum_and_forgets(y, settings):
    model = LogisticRegression(C=0.2, **settings).fit(X, y)
    strict = clone(model).set_params(tol=1e-10, solver=settings.get("solver", "newton-cg"), max_iter=1000)
    kept, optimum, retrained = weights(model), weights(strict.fit(X, y)), weights(strict.fit(X[2:], y[2:]))
    adopted = adopt(model, X, y)
    np.testing.assert_allclose(weights(adopted), optimum, atol=1e-6)
    adopted.forget(X[:2], y[:2])
    assert np.linalg.norm(weights(adopted) - retrained) < 0.01 * np.linalg.norm(optimum - retrained)
    np.testing.assert_array_equal(weights(model), kept)
    assert adopted.guarantee_ == "approximate" and "_start" not in vars(adopted)


def test_logistic_retires_past_its_budget():
    assert adopt(LogisticRegression().fit(X, TWO), X, TWO).forget(X[:400], TWO[:400]).retired_


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_equals_retraining_even_far_from_the_origin(intercept):
    features, y = load_diabetes(return_X_y=True, scaled=False)
    features = features + 1e6 * intercept
    model = Ridge(alpha=3, fit_intercept=intercept).fit(features, y)
    adopted = adopt(model, features, y)
    held, rows = adopted.model_, adopted.rows(features[:100], y[:100])
    expected = held.kind.expect(held.state, [rows], held.scores(rows.features))
    adopted.forget(features[:100], y[:100])
    np.testing.assert_allclose(weights(adopted), weights(model.fit(features[100:], y[100:])), rtol=1e-6)
    np.testing.assert_allclose(held.weights + expected.updates[0], adopted.model_.weights, rtol=1e-6)


def test_a_ridge_classifier_loses_a_class_with_its_last_record():
    model, gone = RidgeClassifier().fit(X, THREE), THREE == 10
    adopted = adopt(model, X, THREE).forget(X[gone], THREE[gone])
    model.fit(X[~gone], THREE[~gone])
    assert adopted.classes_.tolist() == [2, 100]
    np.testing.assert_allclose(adopted.decision_function(X), model.decision_function(X), atol=1e-9)
    assert adopted.forget(X[~gone], THREE[~gone]).retired_


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LogisticRegression(), "not fitted"),
        (lambda: Lasso().fit(X, TWO), "a Lasso cannot"),
        (lambda: LogisticRegression(l1_ratio=1, solver="liblinear").fit(X, TWO), "L1"),
        (lambda: LogisticRegression(C=np.inf).fit(X, TWO), "λ"),
        (lambda: Ridge(alpha=0).fit(X, TWO), "λ"),
        (lambda: Ridge(positive=True).fit(X, TWO), "positive"),
        (lambda: Ridge().fit(X, X[:, :2]), "several targets"),
        (lambda: RidgeClassifier(class_weight="balanced").fit(X, TWO), "class weights"),
        (lambda: LogisticRegression().fit(X, TWO, sample_weight=TWO), "sample weights"),
        (lambda: Ridge().fit(X[:100], TWO[:100]), "not fitted on these"),
        (lambda: LogisticRegression().fit(X, THREE), "classes"),
        (lambda: Ridge().fit(X[:, :3], TWO), "features"),
    ],
)
def test_a_model_with_another_risk_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        adopt(make(), X, TWO)


SOLVERS = [
    *(
        LogisticRegression(solver=solver, max_iter=1000, random_state=0)
        for solver in ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
    ),
    *(Ridge(solver=solver, random_state=0) for solver in ("cholesky", "svd", "lsqr", "sparse_cg", "saga")),
    RidgeClassifier(solver="sag", random_state=0),
]


@pytest.mark.parametrize("model", SOLVERS, ids=lambda model: f"{type(model).__name__}-{model.solver}")
def test_every_solver_is_adopted_unless_it_had_weights_or_other_records(model):
    for features in (X, X.astype(np.float32)):
        plain = clone(model).fit(features, TWO)
        np.testing.assert_allclose(weights(adopt(plain, features, TWO)), weights(plain), atol=0.05)
    for other in (
        clone(model).fit(X, TWO, sample_weight=1 + (TWO == 2)),
        clone(model).fit(X[:500], TWO[:500]),
    ):
        with pytest.raises(InputError, match="not the best fit"):
            adopt(other, X, TWO)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [LogisticRegression(max_iter=2), LogisticRegression(tol=0.02), Ridge(solver="lsqr", max_iter=1)],
    ids=repr,
)
def test_a_fit_that_stopped_early_is_refused(model):
    with pytest.raises(InputError, match="has not converged"):
        adopt(clone(model).fit(X, TWO), X, TWO)


def test_weights_are_noticed_in_a_rare_class_and_a_small_target():
    rare = np.arange(600) % 50 == 0
    with pytest.raises(InputError, match="sample weights"):
        adopt(LogisticRegression().fit(X, rare, sample_weight=1 + rare), X, rare)
    with pytest.raises(InputError, match="sample weights"):
        adopt(Ridge(solver="lsqr").fit(X, Y * 1e-6, sample_weight=TWO), X, Y * 1e-6)


def test_a_direct_ridge_fit_shows_one_missing_record():
    with pytest.raises(InputError, match="not fitted on these"):
        adopt(Ridge().fit(X, Y), X[1:], Y[1:])


def test_a_model_that_has_learnt_little_or_is_stored_sparse_is_adopted():
    np.testing.assert_allclose(adopt(Ridge().fit(X, Y * 0 + 0.1), X, Y * 0 + 0.1).predict(X), 0.1)
    for model in (LogisticRegression(C=1e-6).fit(X, THREE), LogisticRegression().fit(X, THREE).sparsify()):
        np.testing.assert_allclose(adopt(model, X, THREE).predict_proba(X), model.predict_proba(X), atol=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LogisticRegression(class_weight="balanced"), "class weights"),
        (LogisticRegression(l1_ratio=1, solver="liblinear"), "L1"),
        (MLPClassifier([2], early_stopping=True, max_iter=2), "held out"),
    ],
)
def test_a_model_with_another_risk_does_not_become_a_network(model, cause):
    with pytest.raises(InputError, match=cause):
        as_module(model.fit(X, TWO))
