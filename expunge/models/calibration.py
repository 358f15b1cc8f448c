"""Turning a model's scores into probabilities, and those into a decision.

Every link rises with a class's score in the same way for each class. So the most probable class is always the
one with the highest score, and calibrating a model changes none of its predictions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import scipy

from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.noise import Keyed

# The share of each answer's probability that a noisy model spreads evenly, so that it is never certain.
LEAST_DOUBT = 1e-4
# When σ is 1, a total over x records gets noise of TOTAL_NOISE · √(1 + x / TOTAL_SCALE) records.
TOTAL_NOISE, TOTAL_SCALE = 15.0, 100.0
# Two calibrations are the same if each number agrees to this share of its size.
TOLERANCE = 1e-6
# No number of a calibration is larger, and no positive one smaller than its inverse, so nothing overflows.
LARGEST = 1e12
# Below this, log(1 + eˣ) is eˣ to the last bit.
_TAIL = -40.0
# How many of a calibration's numbers come before the weights of its decision.
_FIXED = 5


class Link(IntEnum):
    """What a kind's scores, times the calibration's `scale`, stand for."""

    SOFTMAX = 1
    """Logarithms of probabilities, up to a constant."""
    SIGMOID = 2
    """Each class's log-odds against the rest."""
    SHARES = 3
    """Estimates of the probabilities themselves, which may stray below 0 and above 1."""


@dataclass(frozen=True)
class Calibration:
    """The few numbers that turn one version's scores into probabilities and predictions."""

    link: Link = Link.SOFTMAX
    scale: float = 1.0
    softness: float = 1.0
    """For `SHARES`, the error of a share. One within about this of 0 is not taken at its word."""
    power: float = 1.0
    """What the link gives is raised to this, and then scaled to add up to 1."""
    doubt: float = 0.0
    """The share of the probability that is spread evenly over the classes."""
    decision: tuple[float, ...] = ()
    """If given, a weight a class. The prediction is the class with the highest probability times weight."""

    def probabilities(self, scores: Floats) -> Floats:
        """A row a record and a column a class. Each row adds up to 1."""
        logs, classes = self.scale * scores, scores.shape[1]
        if self.link is Link.SIGMOID:
            logs = scipy.special.log_expit(logs)
        elif self.link is Link.SHARES:
            shares = (logs - logs.mean(axis=1, keepdims=True) + 1 / classes) / self.softness
            logs = np.log(np.logaddexp(0, np.maximum(shares, _TAIL))) + np.minimum(shares - _TAIL, 0)
        return np.asarray(
            (1 - self.doubt) * scipy.special.softmax(self.power * logs, axis=1) + self.doubt / classes
        )

    def numbers(self) -> list[float]:
        """As it travels and is stored: the fields in order."""
        return [float(self.link), self.scale, self.softness, self.power, self.doubt, *self.decision]

    @classmethod
    def parse(cls, numbers: Sequence[float], classes: int) -> Self | None:
        """The reverse of `numbers`, or None if there are none. Raises `InputError` if they make no sense."""
        if not len(numbers):
            return None
        if len(numbers) in (_FIXED, _FIXED + classes):
            link, scale, softness, power, doubt, *decision = map(float, numbers)
            positive = all(1 / LARGEST <= each <= LARGEST for each in (scale, softness, power, *decision))
            if positive and 0 <= doubt <= 1 and link in tuple(Link):
                return cls(Link(int(link)), scale, softness, power, doubt, tuple(decision))
        raise InputError("the calibration's numbers do not give probabilities")


def numbers_of(calibration: Calibration | None) -> list[float]:
    """A calibration's numbers. Without a calibration there are none."""
    return calibration.numbers() if calibration else []


def contradicts(given: Sequence[float], true: Sequence[float]) -> bool:
    """Whether a holder's numbers differ from the true ones by more than rounding.

    A holder may give none, unless the model has a decision setting, without which its predictions are wrong.
    """
    if not len(given):
        return len(true) > _FIXED
    return len(given) != len(true) or not np.allclose(given, true, rtol=TOLERANCE, atol=0)


@dataclass(frozen=True)
class Scored:
    """A model's classes, its score for each record and class, and the calibration that goes with them."""

    classes: tuple[str, ...]
    scores: Floats
    calibration: Calibration | None

    @property
    def probabilities(self) -> Floats | None:
        """Shaped like the scores. A regression has none."""
        return self.calibration.probabilities(self.scores) if self.calibration else None

    @property
    def decision_scores(self) -> Floats:
        """Highest for the predicted class. They are the scores, unless the model has a decision setting."""
        if not (self.calibration and self.calibration.decision):
            return self.scores
        return np.asarray(self.calibration.probabilities(self.scores) * self.calibration.decision)


class TotalNoise:
    """Noise for the totals over records that a served calibration is made from.

    Anyone can read a calibration off an answer, so exact totals from before and after an erasure would give
    the erased record's label and residual. The noise comes from a hash of the version's draws, and so cannot
    be cancelled against the noise in the weights. A version without draws has none.
    """

    def __init__(self, sigma: float, draws: Floats, classes: int) -> None:
        self.sigma = sigma if draws.size else 0.0
        source = Keyed(b"expunge/v1/calibration" + draws.astype("<f8").tobytes())
        self._normals: Floats = scipy.special.ndtri(source.uniform(classes + 2))

    @property
    def least(self) -> float:
        """The standard deviation of the noise in a total of 0."""
        return TOTAL_NOISE * self.sigma

    def counts(self, counts: Floats) -> Floats:
        """The records of each class. A count that is lost in the noise is taken to be as large as that."""
        return np.maximum(self._added(counts, self._normals[:-2]), max(1.0, self.least))

    def fit(self, residual: float, freedom: float) -> tuple[float, float]:
        """A least-squares fit's sum of squared residuals, and its degrees of freedom."""
        residual, freedom = self._added(np.array([residual, freedom]), self._normals[-2:]).clip(0).tolist()
        return residual, freedom

    def _added(self, totals: Floats, normals: Floats) -> Floats:
        return np.asarray(totals + self.least * np.sqrt(1 + totals.clip(0) / TOTAL_SCALE) * normals)


def for_shares(counts: Floats, scale: float, explained: float, error: float) -> Calibration:
    """For least squares on one-hot labels, given its R² on new records and the error of one share.

    The better a linear fit explains the labels, and the more classes share them, the nearer the true
    probabilities lie to 0 and 1 than its scores do. And where one class is nearly everyone, errors in the
    scores would make the others seem commoner than they are. The power's form and constants were fitted to
    held-out records of public and synthetic data sets.
    """
    impurity, unexplained = _impurity(counts), 1 - explained
    power = 1 + explained**2 * (1.5 + 3 * error / unexplained + 8 * impurity**5)
    power += max(0.0, 1 - 2 * impurity) ** 2 * unexplained * (explained * unexplained + 8 * error)
    return Calibration(Link.SHARES, scale, softness=error, power=power, doubt=LEAST_DOUBT)


def for_unmeasured_shares(classes: int, scale: float = 1.0) -> Calibration:
    """For least squares whose fit is not known, and is taken to be middling."""
    return for_shares(np.ones(classes), scale, explained=0.6, error=0.08)


def generalised(residual: float, freedom: float, counts: Floats, sigma: float) -> tuple[float, float]:
    """The R² on new records, by generalised cross-validation, and the error of one share with noise σ."""
    records = float(counts.sum())
    leverage = min(max(freedom, 1.0) / records, 0.8)
    squared_error = residual / records / (1 - leverage) ** 2
    error = math.sqrt(leverage * (squared_error / (len(counts) - 1) + sigma**2))
    return min(max(1 - squared_error / _impurity(counts), 0.0), 0.99), error


def _impurity(counts: Floats) -> float:
    """The chance that two records differ in class, which is the squared error of the best constant."""
    return 1 - float(np.square(counts / counts.sum()).sum())
