"""The approximate kinds, against autograd and real retraining."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from expunge.errors import ExpungeError, InputError, Reason
from expunge.models import ExactClassifier, LogisticClassifier
from expunge.models.capabilities import shown_under
from expunge.models.convex.hinge import Hinge
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Rows
from expunge.models.training import add_up, fit, train

each_kind = pytest.mark.parametrize("kind", [Logistic(l2=0.7), Hinge(l2=0.7)], ids=["logistic", "svm"])
two_or_three = pytest.mark.parametrize("classes", [2, 3])


def sample(classes, count=2_000):
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.random((count, 6)), np.ones(count)])
    scores = (features - 0.5) @ rng.normal(size=(7, classes)) + rng.gumbel(size=(count, classes))
    return Rows(features, scores.argmax(axis=1).astype(str))


def take(rows, indices):
    return Rows(rows.features[indices], rows.labels[indices])


def torch_loss(kind, scores, labels):
    if isinstance(kind, Hinge):
        margins = (2 * torch.nn.functional.one_hot(labels, scores.shape[1]) - 1) * scores
        return -kind.smoothing * torch.nn.functional.logsigmoid((margins - 1) / kind.smoothing).sum()
    if scores.shape[1] == 1:
        return -torch.nn.functional.logsigmoid((2 * labels - 1) * scores[:, 0]).sum()
    return torch.nn.functional.cross_entropy(scores, labels, reduction="sum")


@each_kind
@two_or_three
@pytest.mark.parametrize("size", [0, 1e-9, 1, 50, 1_000])
def test_derivatives_agree_with_autograd(kind, classes, size):
    rows = sample(classes, 20)
    names = kind.classes_of(rows.labels.tolist())
    theta = np.random.default_rng(1).normal(size=kind.start(7, names, {})["theta"].shape)
    theta[-1] = size * np.linspace(-1, 1, theta.shape[1])
    theta[:-1] *= min(size, 1)
    features, labels = torch.tensor(rows.features), torch.tensor(rows.labels.astype(int))

    def loss(flat):
        return torch_loss(kind, features @ flat.reshape(-1, 7).T, labels)

    sums, flat = kind.summarise(rows, names, {"theta": theta}), torch.tensor(theta.T.ravel())
    assert sums["loss"] == pytest.approx(loss(flat).item(), rel=1e-12)
    gradient, hessian = (
        torch.autograd.functional.jacobian(loss, flat),
        torch.autograd.functional.hessian(loss, flat),
    )
    np.testing.assert_allclose(sums["gradient"].T.ravel(), gradient, atol=1e-12, equal_nan=False)
    np.testing.assert_allclose(sums["hessian"], hessian, atol=1e-12, equal_nan=False)


@each_kind
@two_or_three
@pytest.mark.parametrize("sites", [[3], [0, 1, 2, 50]], ids=["3 and 97", "five, one empty"])
def test_sites_give_the_pooled_model_and_step(kind, classes, sites):
    rows = sample(classes, 100)
    pooled, parts = fit(kind, rows), [take(rows, p) for p in np.split(rows.labels.argsort(), sites)]
    federated = train(
        kind,
        7,
        pooled.classes,
        {},
        lambda sent: add_up(kind.summarise(p, pooled.classes, sent) for p in parts),
    )
    for change in (lambda state: state, lambda state: kind.forget(state, take(rows, [4]))):
        for name in ("theta", "hessian", "mass", "counts"):
            np.testing.assert_allclose(change(federated).arrays[name], change(pooled).arrays[name], atol=1e-9)


@each_kind
@two_or_three
def test_a_batch_is_close_to_retraining_with_or_without_parameters(kind, classes):
    rows = sample(classes)
    before, retrained = fit(kind, rows), fit(kind, take(rows, slice(3, None)))
    subjects, scores = [take(rows, [0, 1]), take(rows, [2])], rows.features[:3] @ kind.weights(before)
    after, effect = kind.forget(before, take(rows, slice(3))), kind.weights(retrained) - kind.weights(before)
    assert np.linalg.norm(kind.weights(after) - kind.weights(retrained)) < 0.01 * np.linalg.norm(effect)
    blind = kind.expect(shown_under("q2", kind, before), subjects, scores)
    assert set(blind.state.arrays) == set(after.arrays) - {"theta"}
    np.testing.assert_allclose(
        kind.weights(before) @ blind.carry + blind.updates.sum(axis=0), kind.weights(after)
    )
    rest = kind.summarise(take(rows, slice(3, None)), before.classes, before.arrays)["hessian"]
    np.testing.assert_allclose(blind.state.arrays["hessian"], rest + kind.l2 * np.eye(len(rest)), atol=1e-6)


@each_kind
def test_a_class_leaves_with_its_last_member(kind):
    rows = sample(3)
    rows.labels[0] = "."
    before, retrained = fit(kind, rows), fit(kind, take(rows, slice(1, None)))
    expected = kind.expect(before, [take(rows, [0])], rows.features[:1] @ kind.weights(before))
    weights = kind.weights(expected.state)
    assert expected.state.classes == retrained.classes and not kind.must_retire(expected.state)
    np.testing.assert_allclose(
        kind.weights(before) @ expected.carry + expected.updates[0], weights, atol=1e-12
    )
    # Under a softmax, the other columns would add up to minus the one that has gone.
    np.testing.assert_allclose(weights, kind.weights(retrained), atol=0.01)
    np.testing.assert_allclose(expected.state.arrays["hessian"], retrained.arrays["hessian"], atol=2)


@each_kind
def test_drift_grows_until_the_model_is_spent_and_the_sealed_weights_are_hidden(kind):
    rows = sample(3)
    state = fit(kind, rows)
    assert kind.drift(state) < 1e-6
    assert not np.allclose(state.arrays["displacement"], fit(kind, rows).arrays["displacement"], atol=1e-3)
    assert not kind.must_retire(kind.forget(state, take(rows, [0])))
    assert kind.must_retire(kind.forget(state, take(rows, np.flatnonzero(rows.labels == "0")[:200])))


@each_kind
def test_nobody_can_join(kind):
    rows = sample(2, 50)
    with pytest.raises(InputError, match="train a new one"):
        kind.expect(fit(kind, rows), [rows], np.zeros((50, 2)), joining=True)


def test_training_that_stops_after_one_round_gives_no_model():
    class Hasty(Logistic):
        max_rounds = 1

    with pytest.raises(ExpungeError) as refusal:
        fit(Hasty(), sample(2))
    assert refusal.value.reason is Reason.NOT_CONVERGED


@pytest.mark.parametrize("estimator", [ExactClassifier, LogisticClassifier])
def test_a_singular_hessian_is_refused_naming_lambda(estimator):
    X, y = load_digits(return_X_y=True)
    chosen = np.isin(y, [3, 8])
    with pytest.raises(InputError, match="λ"):
        estimator(l2=0).fit(X[chosen], y[chosen])
    assert estimator().fit(X[chosen], y[chosen]).score(X[chosen], y[chosen]) > 0.99
