import numpy as np
import pytest
import torch
from sklearn.base import clone

from expunge import influence, models
from expunge.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(-64, 64, (3_000, 5)) / 64
SCORES = X @ RNG.normal(size=(5, 3)) + RNG.gumbel(size=(3_000, 3))
TWO, THREE = (np.array([10, 9, 2])[SCORES[:, :k].argmax(axis=1)] for k in (2, 3))
CLASSIFIERS = [
    models.ExactClassifier,
    models.LeastSquaresSVC,
    models.LogisticClassifier,
    models.SmoothHingeSVC,
]
CASES = [(c, y) for c in CLASSIFIERS for y in (TWO, THREE)] + [(models.RidgeRegressor, SCORES[:, 0])]


def weights(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


def test_the_papers_formulas_for_a_mean_risk():
    model, count = models.LogisticClassifier(l2=3).fit(X, TWO), len(X)
    theta, features = torch.tensor(weights(model)[0]), torch.tensor(np.column_stack([X, np.ones(count)]))

    def losses(theta, rows=slice(None)):
        return torch.nn.functional.softplus(-torch.tensor(2.0 * TWO[rows] - 19) * (features[rows] @ theta))

    hessian = torch.autograd.functional.hessian(lambda t: losses(t).mean() + 1.5 * t @ t / count, theta)
    gradients = torch.autograd.functional.jacobian(lambda t: losses(t, slice(5)), theta)
    paper_q1 = torch.linalg.solve(hessian, gradients[:2].T) / count
    np.testing.assert_allclose(influence.q1(model, X[:2], TWO[:2])[0], paper_q1.sum(dim=1), rtol=1e-7)
    q2 = influence.q2(model, X[:2], TWO[:2], X[2:5], TWO[2:5])
    np.testing.assert_allclose(q2, gradients[2:] @ paper_q1, rtol=1e-7)
    np.testing.assert_allclose(influence.q2(model, X[2:5], TWO[2:5], X[:2], TWO[:2]), q2.T)


@pytest.mark.parametrize(("estimator", "y"), CASES)
def test_against_retraining(estimator, y):
    model = estimator().fit(X, y)
    retrained, before = clone(model).fit(X[2:], y[2:]), weights(model)
    effect = weights(retrained) - before
    literal, corrected = (
        np.linalg.norm(step(model, X[:2], y[:2]) - effect) / np.linalg.norm(effect)
        for step in (influence.q1, influence.corrected_q1)
    )
    assert 1e-5 < literal < 0.02 and corrected < (1e-9 if model.guarantee_ == "exact" else 0.005)
    kind, tests = model.model_.kind, model.rows(X[-50:], y[-50:])
    targets = kind.targets(tests, model.model_.classes)
    old, new = (kind.loss(m.model_.scores(tests.features), targets) for m in (model, retrained))
    predicted = influence.q2(model, X[:2], y[:2], X[-50:], y[-50:]).sum(axis=1)
    assert np.linalg.norm(predicted - (new - old)) < 0.02 * np.linalg.norm(new - old)
    assert (weights(model) == before).all()
    step = influence.corrected_q1(model, X[:2], y[:2])
    np.testing.assert_allclose(weights(model.forget(X[:2], y[:2])), before + step, atol=1e-12)


def test_what_has_no_step_is_refused():
    with pytest.raises(InputError, match="no Hessian"):
        influence.q1(models.GaussianNaiveBayes().fit(X, TWO), X[:1], TWO[:1])
    with pytest.raises(InputError, match="loses a class"):
        influence.corrected_q1(models.ExactClassifier().fit(X, THREE), X[THREE == 2], THREE[THREE == 2])
