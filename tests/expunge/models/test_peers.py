"""Each estimator, after erasures, against scikit-learn fitted on the records that remain."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import cluster, linear_model, naive_bayes, svm
from sklearn.datasets import load_breast_cancer, load_digits

from expunge import models
from expunge.errors import InputError
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows
from expunge.models.training import fit

PIXELS, DIGITS = load_digits(return_X_y=True)
X = PIXELS / 16
ONES = np.column_stack([X, np.ones(len(X))])
GONE, KEPT = slice(30), slice(30, None)
labellings = pytest.mark.parametrize("y", [DIGITS % 2, DIGITS + 5], ids=["two", "ten"])


def erased(model, X, y):
    model.fit(X, y).forget(X[:20], y[:20])
    for i in range(20, 30):
        model.forget(X[[i]], y[[i]])
    return model


def weights(model):
    return np.column_stack([model.coef_, model.intercept_])


@labellings
def test_exact_and_least_squares_svm(y):
    peer = linear_model.RidgeClassifier(alpha=2, fit_intercept=False).fit(ONES[KEPT], y[KEPT])
    margins = erased(models.LeastSquaresSVC(l2=2), X, y).decision_function(X)
    np.testing.assert_allclose(margins, peer.decision_function(ONES), atol=1e-9)
    hot = y[KEPT, None] == np.unique(y)
    coef = linear_model.Ridge(alpha=2, fit_intercept=False).fit(ONES[KEPT], hot).coef_
    exact = erased(models.ExactClassifier(l2=2), X, y)
    np.testing.assert_allclose(weights(exact), np.diff(coef, axis=0) if len(coef) == 2 else coef, atol=1e-9)
    assert (exact.predict(X) == peer.predict(ONES)).all()


@pytest.mark.parametrize("scale", [0.01, 1, 1e9])
def test_ridge_on_targets_of_any_size(scale):
    y = (DIGITS + np.random.default_rng(0).normal(size=len(X))) * scale
    peer = linear_model.Ridge(fit_intercept=False).fit(X[KEPT], y[KEPT])
    model = erased(models.RidgeRegressor(fit_intercept=False), X, y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-10 * scale + 1e-7)
    rebuilt = models.RidgeRegressor(fit_intercept=False).fit(X[KEPT], y[KEPT])
    assert model.state_.arrays["moments"].tobytes() == rebuilt.state_.arrays["moments"].tobytes()


@labellings
def test_logistic(y):
    peer = linear_model.LogisticRegression(C=0.5, fit_intercept=False, solver="newton-cholesky", tol=1e-13)
    model = models.LogisticClassifier(l2=2).fit(X[:500, 20:], y[:500])
    np.testing.assert_allclose(weights(model), peer.fit(ONES[:500, 20:], y[:500]).coef_, atol=1e-8)
    np.testing.assert_allclose(model.predict_proba(X[:, 20:]), peer.predict_proba(ONES[:, 20:]), atol=1e-8)


def test_logistic_converges_on_unscaled_features():
    raw, y = load_breast_cancer(return_X_y=True)
    peer = linear_model.LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    model = models.LogisticClassifier(fit_intercept=False).fit(raw, y)
    np.testing.assert_allclose(model.coef_, peer.fit(raw, y).coef_, atol=1e-6)


def test_a_sharp_hinge_is_the_svm():
    peer = svm.LinearSVC(loss="hinge", tol=1e-6, max_iter=100_000, random_state=0).fit(
        X[:300], DIGITS[:300] % 2
    )
    model = models.SmoothHingeSVC(smoothing=0.003).fit(X[:300], DIGITS[:300] % 2)
    assert np.linalg.norm(weights(model) - weights(peer)) < 0.02 * np.linalg.norm(weights(peer))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_multinomial_bayes(form):
    peer = naive_bayes.MultinomialNB(alpha=0.5).fit(PIXELS[KEPT], DIGITS[KEPT])
    model = erased(models.NaiveBayes(alpha=0.5), form(PIXELS), DIGITS)
    np.testing.assert_allclose(
        model.predict_log_proba(form(PIXELS)), peer.predict_log_proba(PIXELS), atol=1e-9
    )


def test_categorical_bayes():
    sizes = np.arange(64) % 5 + 2
    codes = PIXELS.astype(int) % sizes
    peer = naive_bayes.CategoricalNB(min_categories=sizes).fit(codes[KEPT], DIGITS[KEPT])
    model = erased(models.CategoricalNaiveBayes(sizes), codes, DIGITS)
    np.testing.assert_allclose(model.predict_log_proba(codes), peer.predict_log_proba(codes), atol=1e-9)
    with pytest.raises(InputError, match="column 0 must hold codes from 0 to 1"):
        model.predict(codes + 2)


def test_categorical_bayes_without_sizes_is_bernoulli():
    kind, marks = kind_named("categorical-bayes", {}), np.rint(ONES)
    scores = marks @ kind.weights(fit(kind, Rows(marks, DIGITS.astype(str))))
    peer = naive_bayes.BernoulliNB().fit(marks[:, :-1], DIGITS)
    np.testing.assert_allclose(scores, peer.predict_joint_log_proba(marks[:, :-1]), atol=1e-9)


def test_gaussian_bayes():
    peer = naive_bayes.GaussianNB().fit(X[KEPT], DIGITS[KEPT])
    model = erased(models.GaussianNaiveBayes(), X, DIGITS)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-9)


def test_k_means():
    centres = X[-10:] + 2.0**-10 * np.arange(10)[:, None]
    peer = cluster.KMeans(10, init=centres, n_init=1, max_iter=1).fit(X[KEPT])
    model = models.OneStepKMeans(10, centres=centres).fit(X).forget(X[GONE])
    np.testing.assert_allclose(model.cluster_centers_, peer.cluster_centers_, atol=1e-12)
    assert (model.predict(X) == peer.predict(X)).all()
    assert len(set(models.OneStepKMeans(10).fit(X).predict(X))) >= 8


@labellings
def test_the_newton_step_is_the_textbook_one(y):
    classes = np.unique(y)[1:] if y.max() == 1 else np.unique(y)
    starts, steps = np.random.default_rng(0).normal(size=(len(classes), 65)) / 10, []
    for start, label in zip(starts, classes, strict=True):
        p = expit(ONES[KEPT] @ start)
        hessian = ONES[KEPT].T * (p * (1 - p)) @ ONES[KEPT] + np.eye(65)
        steps.append(start - np.linalg.solve(hessian, ONES[KEPT].T @ (p - (y[KEPT] == label)) + start))
    model = erased(models.NewtonLogisticClassifier(start=starts), X, y)
    np.testing.assert_allclose(weights(model), steps, atol=1e-3)


def test_a_newton_step_from_a_public_start_is_close_to_the_optimum():
    y = DIGITS % 2
    public, best = (models.LogisticClassifier().fit(X[s], y[s]) for s in (slice(0, None, 3), slice(None)))
    stepped = models.NewtonLogisticClassifier(start=weights(public)).fit(X, y)
    before, after = (np.abs(m.predict_proba(X) - best.predict_proba(X)).mean() for m in (public, stepped))
    assert after < min(0.01, before / 3)
