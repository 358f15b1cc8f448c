"""Q2 against real leave-one-out retraining on MNIST, over the most influential training images.

The test images are the first that the model gets wrong, and influence is ranked by the paper's Q2.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from torch import nn

from expunge.arrays import Floats
from expunge.data.pictures import read_idx
from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Forgets, require
from expunge.models.estimators.adopted import adopt
from expunge.networks.adopted import AdoptedNetwork
from expunge.networks.curvature import apply_power
from expunge.networks.function import Function
from expunge_sim.bench.accuracy.datasets import MNIST
from expunge_sim.bench.accuracy.figures import Figure, Sources

Digits = NDArray[np.int64]

TESTED = 5
MOST_INFLUENTIAL, QUICK_INFLUENTIAL = 20, 2
NETWORK_L2 = 2.0
Q2 = "Pearson of Q2"
HELD_OUT = slice(8_000, None)


def logistic_figures(sources: Sources) -> Iterator[Figure]:
    """A default scikit-learn fit on 7 × 7 images, adopted. scikit-learn itself does the retraining."""
    (images, digits), records = _mnist(sources.data, 7), 5_000
    pixels = images.reshape(len(images), -1)
    X, y = pixels[:records], digits[:records]
    model = adopt(LogisticRegression(max_iter=1_000).fit(X, y), X, y)
    kind, state, weights = require(model.model_.kind, Forgets), model.state_, model.model_.weights
    held_out = model.rows(pixels[HELD_OUT], digits[HELD_OUT]).features
    wrong = np.flatnonzero((held_out @ weights).argmax(axis=1) != digits[HELD_OUT])[:TESTED]
    tests, answers = held_out[wrong], digits[HELD_OUT][wrong]

    def gradients(features: Floats, labels: Digits) -> Floats:
        residuals = softmax(features @ weights, axis=1) - np.eye(10)[labels]
        return np.asarray(residuals[:, :, None] * features[:, None, :]).reshape(len(labels), -1)

    def retrained_losses(kept: NDArray[np.bool_]) -> Floats:
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-9, warm_start=True)
        peer.coef_, peer.intercept_ = weights[:-1].T.copy(), weights[-1].copy()
        return _losses(peer.fit(X[kept], y[kept]).decision_function(tests[:, :-1]), answers)

    slopes = gradients(tests, answers)
    papers = gradients(model.rows(X, y).features, y) @ np.linalg.solve(state.arrays["hessian"], slopes.T)
    pairs, before = _most_influential(papers, sources.quick), retrained_losses(np.full(records, True))
    actual = _per_pair(pairs, lambda i: retrained_losses(np.arange(records) != i) - before)

    def q2(i: int) -> Floats:
        rows = model.rows(X[[i]], y[[i]])
        return np.asarray(slopes @ kind.expect(state, [rows], rows.features @ weights).updates[0].T.ravel())

    yield Figure(Q2, _pearson(_per_pair(pairs, q2), actual), least=0.99)
    yield Figure("Pearson of the paper's Q2", _pearson(papers[pairs], actual))


def network_figures(sources: Sources) -> Iterator[Figure]:
    """Without some images, the deeper network retrains to another minimum."""
    runs = [_measure(sources, _cnn(seed, deep=False)) for seed in range(1 if sources.quick else 3)]
    for name in runs[0]:
        values = [run[name] for run in runs]
        target = 0.9 if name == Q2 and not sources.quick else None
        yield Figure(
            f"one convolution: {name}, median of {len(runs)}", float(np.median(values)), least=target
        )
    yield Figure(f"one convolution: {Q2}, lowest", min(run[Q2] for run in runs))
    for name, value in _measure(sources, _cnn(0, deep=True)).items():
        yield Figure(f"two convolutions: {name}", value)


def _cnn(seed: int, *, deep: bool) -> nn.Module:
    """Two convolutions and 708 weights, or one and 438."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        first = nn.Conv2d(1, 4, 4, 2)
        if deep:
            layers = [nn.Tanh(), nn.Conv2d(4, 6, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(24, 10)]
        else:
            layers = [nn.SiLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(36, 10)]
        return nn.Sequential(first, *layers)


def _measure(sources: Sources, module: nn.Module) -> dict[str, float]:
    """On 14 × 14 images. Retraining starts from the trained weights and runs to convergence."""
    (images, digits), records, l2 = _mnist(sources.data, 14), 200 if sources.quick else 2_000, NETWORK_L2
    X, y = images[:records, None], digits[:records]
    function, everyone = Function(module, X.shape[1:]), np.full(records, True)

    def retrain(kept: NDArray[np.bool_], start: Floats, basis: Floats) -> Floats:
        return _minimise(function, X[kept], np.eye(10)[y[kept]], l2, start, basis)

    theta = retrain(everyone, function.own_theta(), np.eye(function.size))
    weights = function.unflatten(function.tensor(theta))
    full = AdoptedNetwork(module, X, y, weights=weights, l2=l2)
    factored = AdoptedNetwork(module, X, y, weights=weights, l2=l2, full_hessian_up_to=0)
    right = full.predict(images[HELD_OUT, None]) == digits[HELD_OUT]
    tests, answers = images[HELD_OUT, None][~right][:TESTED], digits[HELD_OUT][~right][:TESTED]
    papers = np.column_stack([full.influences(X, y, tests[[t]], answers[[t]]) for t in range(TESTED)])
    pairs = _most_influential(papers, sources.quick)
    # A change of variables speeds L-BFGS up, and moves no optimum.
    basis = apply_power(full.state.arrays, l2, -0.5, np.eye(function.size))

    def retrained_losses(kept: NDArray[np.bool_]) -> Floats:
        return _losses(function.scores(retrain(kept, theta, basis), tests), answers)

    def q2(model: AdoptedNetwork) -> Floats:
        return _per_pair(pairs, lambda i: model.q2(X[[i]], y[[i]], tests, answers))

    before = retrained_losses(everyone)
    actual = _per_pair(pairs, lambda i: retrained_losses(np.arange(records) != i) - before)
    return {
        "held-out accuracy": float(right.mean()),
        Q2: _pearson(q2(full), actual),
        "Pearson of the paper's Q2": _pearson(papers[pairs], actual),
        "Pearson of Q2, Kronecker factors": _pearson(q2(factored), actual),
    }


def _mnist(data: Path, side: int) -> tuple[Floats, Digits]:
    """The 10,000-image test set, averaged down to this side."""
    pictures = read_idx(data / MNIST, labelled=True)
    blocks = pictures.pixels.reshape(-1, side, 28 // side, side, 28 // side)
    return blocks.mean(axis=(2, 4)) / 255, np.array(pictures.labels).astype(np.int64)


def _minimise(
    function: Function, X: Floats, targets: Floats, l2: float, start: Floats, basis: Floats
) -> Floats:
    def risk(move: Floats) -> tuple[float, Floats]:
        theta = start + basis @ move
        loss, gradient = function.loss_and_gradient(theta, X, targets)
        return loss + 0.5 * l2 * float(theta @ theta), (gradient + l2 * theta) @ basis

    options: Any = {"gtol": 3e-4, "ftol": 0, "maxcor": 50}
    found = minimize(risk, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    if not found.success:
        raise ExpungeError(Reason.NOT_CONVERGED, f"training the CNN did not converge: {found.message}")
    return np.asarray(start + basis @ found.x)


def _most_influential(influences: Floats, quick: bool) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """(training image, test image) pairs: the most influential for each test image."""
    top = np.argsort(-np.abs(influences), axis=0)[: QUICK_INFLUENTIAL if quick else MOST_INFLUENTIAL]
    return top.ravel(), np.tile(np.arange(TESTED), len(top))


def _per_pair(pairs: tuple[NDArray[np.intp], NDArray[np.intp]], changes: Callable[[int], Floats]) -> Floats:
    found = {i: changes(i) for i in set(pairs[0].tolist())}
    return np.array([found[i][test] for i, test in zip(*pairs, strict=True)])


def _losses(scores: Floats, digits: Digits) -> Floats:
    return np.asarray(-log_softmax(scores, axis=1)[np.arange(len(digits)), digits])


def _pearson(predicted: Floats, actual: Floats) -> float:
    return float(np.corrcoef(predicted, actual)[0, 1])
