"""How good a model's answers are, and how good a constant answer would be.

A classifier's `probabilities` have a row for each record, and a column for each of its `classes`. A function
returns None where its figure is not defined. `auc` and `log_loss` leave out the records whose label is none
of the classes, since the model has no probability for them. The others count those as wrong.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from expunge.arrays import Floats

CALIBRATION_BINS = 10
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


def auc(classes: Sequence[str], probabilities: Floats, labels: ArrayLike) -> float | None:
    """The chance that a record of a class gets a higher probability for it than a record of another class.

    A tie counts half. It is the plain mean over the classes that occur, of which there must be two.
    A constant answer gets 0.5.
    """
    targets, known = _targets(classes, labels)
    occurring = np.flatnonzero(targets.any(axis=0))
    if len(occurring) < 2:
        return None
    # The second column decides between two classes. The first may have lost its order to rounding near 1.
    columns = occurring[1:] if len(classes) == 2 else occurring
    return float(np.mean([_area(probabilities[known, c], targets[known, c]) for c in columns]))


def log_loss(classes: Sequence[str], probabilities: Floats, labels: ArrayLike) -> float | None:
    """The mean of −ln(the probability of the true class). A probability counts as at least 2⁻⁵²."""
    targets, known = _targets(classes, labels)
    if not known.any():
        return None
    return float(-np.log(probabilities[targets].clip(_LEAST_PROBABILITY, 1)).mean()) + 0.0


def calibration_error(classes: Sequence[str], probabilities: Floats, labels: ArrayLike) -> float | None:
    """The mean gap, by records, between a probability and how often it comes true, in 10 bins of equal width.

    The probability is the second class's if there are two, and otherwise the likeliest class's.
    """
    targets, _ = _targets(classes, labels)
    if not targets.size:
        return None
    chosen = np.arange(len(targets)), (1 if len(classes) == 2 else probabilities.argmax(axis=1))
    said, came_true = probabilities[chosen], targets[chosen]
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], said)
    return float(np.abs(np.bincount(bins, said - came_true)).sum() / len(said))


def recalls(predictions: ArrayLike, labels: ArrayLike) -> dict[str, float]:
    """For each label that occurs, the share of its records that are predicted to have it."""
    truth = np.asarray(labels, np.str_)
    names, places = np.unique(truth, return_inverse=True)
    shares = np.bincount(places, np.asarray(predictions, np.str_) == truth) / np.bincount(places)
    return dict(zip(names.tolist(), shares.tolist(), strict=True))


def r2(predictions: ArrayLike, truth: ArrayLike) -> float | None:
    """1 − (the mean squared error) / (the variance of the truth). Always answering its mean gets 0."""
    values = np.asarray(truth, np.float64)
    if not values.size or values.min() == values.max():
        return None
    return float(1 - np.square(np.asarray(predictions, np.float64) - values).mean() / values.var())


def entropy(counts: Iterable[float]) -> float:
    """The log loss of always answering the shares of classes with these counts. No constant does better."""
    shares = np.array([count for count in counts if count > 0], np.float64)
    shares /= shares.sum()
    return float(-shares @ np.log(shares)) + 0.0


def _targets(classes: Sequence[str], labels: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The labels, one-hot, and which of them are among the classes."""
    targets = np.asarray(labels, np.str_)[:, None] == np.asarray(classes, np.str_)
    return targets, targets.any(axis=1)


def _area(scores: Floats, inside: NDArray[np.bool_]) -> float:
    others = np.sort(scores[~inside])
    below, not_above = (np.searchsorted(others, scores[inside], side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(others)))
