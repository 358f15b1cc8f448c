"""How well least squares fits its labels, worked out from the sums, and the calibration that follows.

It needs the Hessian, the counts and the weights, and not the moments, so a Q2 auditor can do it too.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from expunge.arrays import Floats
from expunge.models.calibration import Calibration, TotalNoise, for_shares, generalised
from expunge.models.summation import triangles

# The vectors of signs from which a trace is estimated. They are public, and the same for every model.
PROBES = 16


@lru_cache(16)
def probes(width: int) -> Floats:
    """The vectors of signs, as columns."""
    stream = hashlib.shake_256(b"expunge/v1/freedom").digest(width * PROBES)
    return np.where(np.frombuffer(stream, np.uint8) % 2, -1.0, 1.0).reshape(-1, PROBES)


@dataclass(frozen=True)
class Solved:
    """Weights, with what was found on the way to them."""

    weights: Floats
    halfway: Floats
    """LᵀW."""
    probes: Floats
    """L⁻¹ times the probes."""


@dataclass(frozen=True)
class Fit:
    """A model W = H⁻¹Σφyᵀ with one-hot y, where H = Σφφᵀ + λI + E for symmetric random offsets E."""

    lower: Floats
    """The L for which H = LLᵀ."""
    l2: float
    """λ, with whatever the offsets add to the whole diagonal."""
    counts: Floats
    offset_size: float = 0.0
    """The standard deviation of the entries of E."""
    solved: Solved | None = None
    """It saves two passes over L. Its weights must be those that are calibrated."""

    def calibration(self, weights: Floats, scale: float, noise: TotalNoise) -> Calibration:
        """For weights that, times `scale`, are W plus any one vector in every column."""
        residual, freedom = noise.fit(self.residual(weights, scale), self.freedom())
        counts = noise.counts(self.counts)
        # On a few records, a perfect fit may be luck or noise.
        explained, error = generalised(residual + 1 + noise.least / 2, freedom, counts, noise.sigma)
        return replace(for_shares(counts, scale, explained, error), doubt=1 / (float(counts.sum()) + 2))

    def residual(self, weights: Floats, scale: float = 1.0) -> float:
        """Σ‖y − φᵀW‖² = Σ‖y‖² − tr WᵀHW − λ‖W‖² − tr WᵀEW, with y and W centred across the classes."""
        centred = _centred(scale * weights)
        halfway = _centred(scale * self.solved.halfway) if self.solved else self.lower.T @ centred
        fitted = np.square(halfway).sum()
        penalty = (self.l2 - 2 * self._relief) * np.square(centred).sum()
        return float(self.counts.sum() * (1 - 1 / len(self.counts)) - fitted - penalty)

    def freedom(self) -> float:
        """The degrees of freedom, tr H⁻¹Σφφᵀ = d − λ tr H⁻¹ − tr H⁻¹E."""
        return len(self.lower) - (self.l2 - self._relief) * self._trace

    @property
    def _relief(self) -> float:
        """E is not known, but to first order it acts as if λ were this much smaller at each H⁻¹."""
        return self.offset_size**2 * self._trace

    @cached_property
    def _trace(self) -> float:
        """tr H⁻¹, by Hutchinson's estimate. The trace itself costs O(d³)."""
        whitened = (
            self.solved.probes if self.solved else triangles.whiten(self.lower, probes(len(self.lower)))
        )
        return float(np.square(whitened).sum()) / PROBES


def _centred(columns: Floats) -> Floats:
    return np.asarray(columns - columns.mean(axis=1, keepdims=True))


def shortest(lower: Floats, weights: Floats, idle: Floats) -> Floats:
    """The weights, moved along the columns of `idle` until tr WᵀHW is least.

    If no record has a score along those columns, neither has Σφyᵀ = HW, so the true W is this one.
    """
    return np.asarray(weights - idle @ np.linalg.lstsq(lower.T @ idle, lower.T @ weights)[0])
