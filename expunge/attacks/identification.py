"""Picking the erased person out of everyone, for an attacker who knows H and every record.

The attacker may cause as many releases as they like, by erasing people of their own, whose effect they
subtract. They weigh the releases by generalised least squares, with the draws' own correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from expunge.arrays import Floats
from expunge.attacks.target import Positions, Sample, with_constant
from expunge.errors import InputError
from expunge.models.kind import State
from expunge.models.summation import triangles
from expunge.models.summation.exact import Exact
from expunge.privacy.draws import correlation

# How many candidates, of those who fit the averaged releases best, get their exact likelihood.
SHORTLIST = 48
# Rounding, which is all that is left to doubt where a model is served without noise.
LEAST_NOISE = 1e-9


@dataclass(frozen=True)
class Observed:
    """One release, beside the model that the attacker works out with the unknown person still in it."""

    factor: Floats
    """L, for H = LLᵀ."""
    exact: Floats
    served: Floats

    @classmethod
    def of(cls, kind: Exact, state: State, served: Floats) -> "Observed":
        """From the sums that the attacker knows, and the weights that were served."""
        state = kind.prepared(state)
        return cls(kind.factor(state), kind.weights(state), served)

    def draws(self) -> Floats:
        """Z = Lᵀ(W̃ − W), if these sums are the ones that were released."""
        return np.asarray(self.factor.T @ (self.served - self.exact))


@dataclass(frozen=True)
class Picks:
    """The position among the candidates of the person whom each attacker names."""

    likelihood: int
    """The likeliest, given the difference between the releases. It leans toward those who move most."""
    direction: int
    """The one whose effect points most nearly along that difference, in the norm of H, whatever its size."""
    informed: int
    """The likeliest, for an attacker who also uses the exact weights, and so knows the earlier draws."""


class Identification:
    """The attack on one erasure from the model `known`, by one of the `candidates`, of a record each.

    Their features are the model's own, as `Sample.expanded` gives them.
    """

    def __init__(self, kind: Exact, candidates: Sample, known: Observed) -> None:
        if candidates.features.shape[1] + 1 != len(known.exact):
            raise InputError(f"a record must have {len(known.exact) - 1} features")
        self._kind, self._features = kind, with_constant(candidates.features)
        self._targets = candidates.targets(known.exact.shape[1])
        _, leverages, residuals = self._effects(known, slice(None))
        self._steps = residuals / (1 - leverages[:, None])
        self.sizes: Floats = np.linalg.norm(self._steps, axis=1) * np.sqrt(leverages)
        """How far each candidate's erasure moves the weights, in the norm of H."""

    def pick(self, before: Sequence[Observed], after: Sequence[Observed], noise: float) -> Picks:
        """From consecutive releases on each side of the erasure, whose draws have the size `noise`."""
        expected, precision = _forecast(before, len(after))
        gaps = np.array([each.served - each.exact for each in (*before, *after)])
        nearest, aligned = self._rankings(np.tensordot(_contrast(len(before), len(after)), gaps, 1))
        foreseen = [triangles.colour(each.factor, mean) for each, mean in zip(after, expected, strict=True)]
        surprise = np.tensordot(precision.sum(axis=0) / precision.sum(), gaps[len(before) :] - foreseen, 1)
        shortlist = np.union1d(*(ranking[:SHORTLIST] for ranking in self._rankings(surprise)))
        informed = shortlist[self.log_likelihoods(before, after, noise, shortlist).argmax()]
        return Picks(int(nearest[0]), int(aligned[0]), int(informed))

    def log_likelihoods(
        self, before: Sequence[Observed], after: Sequence[Observed], noise: float, chosen: Positions
    ) -> Floats:
        """Of the later releases if each chosen candidate was the one erased, up to a shared constant.

        It allows for the erasure's change to L, which shapes the noise, as well as its change to W.
        """
        expected, precision = _forecast(before, len(after))
        surprises, volumes = [], np.zeros(len(chosen))
        for each, mean in zip(after, expected, strict=True):
            whitened, leverages, residuals = self._effects(each, chosen)
            moves = whitened[:, :, None] * (residuals / (1 - leverages[:, None]))[:, None, :]
            surprises.append((_downdated(whitened, each.draws() - moves) - mean).ravel())
            volumes += residuals.shape[1] / 2 * np.log1p(-leverages)
        squares = ((precision @ surprises) * surprises).reshape(len(after), len(chosen), -1).sum(axis=(0, 2))
        return np.asarray(volumes - squares / (2 * max(noise, LEAST_NOISE) ** 2))

    def _rankings(self, change: Floats) -> tuple[Positions, Positions]:
        """The candidates by their effect's distance from a change in the weights, and by its angle to it."""
        along = ((self._features @ change) * self._steps).sum(axis=1)
        cosines = along / np.maximum(self.sizes, np.finfo(np.float64).tiny)
        return np.argsort(self.sizes**2 - 2 * along), np.argsort(-cosines)

    def _effects(self, known: Observed, chosen: Positions | slice) -> tuple[Floats, Floats, Floats]:
        """Each candidate's u = L⁻¹φ, leverage h = ‖u‖² and residuals r. They move LᵀW by ur/(1 − h)."""
        features = self._features[chosen]
        whitened = solve_triangular(known.factor, features.T, lower=True, check_finite=False).T
        residuals = self._kind.slopes(features @ known.exact, self._targets[chosen])
        return whitened, np.square(whitened).sum(axis=1), residuals


def _covariance(count: int) -> Floats:
    versions = np.arange(count, dtype=np.float64)
    return correlation(versions[:, None] - versions)


def _contrast(before: int, after: int) -> Floats:
    """The weights on consecutive releases that estimate the step between the two sides most precisely."""
    sides = np.repeat([[1.0, 0.0], [1.0, 1.0]], [before, after], axis=0)
    weighted = np.linalg.solve(_covariance(before + after), sides)
    return np.asarray(np.linalg.solve(sides.T @ weighted, weighted.T)[1])


def _forecast(before: Sequence[Observed], count: int) -> tuple[Floats, Floats]:
    """The mean of the next `count` releases' draws, given the earlier ones, and their precision times σ²."""
    if not before or not count:
        raise InputError("picking someone out takes a release from before the erasure, and one from after it")
    known, covariance = len(before), _covariance(len(before) + count)
    gain = np.linalg.solve(covariance[:known, :known], covariance[:known, known:]).T
    precision = np.linalg.inv(covariance[known:, known:] - gain @ covariance[:known, known:])
    return np.tensordot(gain, [each.draws() for each in before], 1), np.asarray(precision, np.float64)


def _downdated(whitened: Floats, matrices: Floats) -> Floats:
    """Mᵀ times each candidate's matrix, where M is the Cholesky factor of I − uuᵀ, so that L becomes LM."""
    left = 1 - np.cumsum(np.square(whitened), axis=1)
    earlier = left + np.square(whitened)
    terms = whitened[:, :, None] * matrices
    later = terms.sum(axis=1, keepdims=True) - np.cumsum(terms, axis=1)
    diagonal, below = np.sqrt(left / earlier), whitened / np.sqrt(left * earlier)
    return np.asarray(diagonal[:, :, None] * matrices - below[:, :, None] * later)
