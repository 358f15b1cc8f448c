"""How well least squares fits its labels, worked out from the sums, and the calibration that follows.

It needs the Hessian, the counts and the weights, and not the moments, so a Q2 auditor can do it too.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from expunge.arrays import Floats
from expunge.models.calibration import Calibration, TotalNoise, for_shares, generalised

# The vectors of signs from which a trace is estimated. They are public, and the same for every model.
PROBES = 16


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

    def calibration(self, weights: Floats, scale: float, noise: TotalNoise) -> Calibration:
        """For weights that, times `scale`, are W plus any one vector in every column."""
        residual, freedom = noise.fit(self.residual(scale * weights), self.freedom())
        counts = noise.counts(self.counts)
        # On a few records, a perfect fit may be luck or noise.
        explained, error = generalised(residual + 1 + noise.least / 2, freedom, counts, noise.sigma)
        return replace(for_shares(counts, scale, explained, error), doubt=1 / (float(counts.sum()) + 2))

    def residual(self, weights: Floats) -> float:
        """Σ‖y − φᵀW‖² = Σ‖y‖² − tr WᵀHW − λ‖W‖² − tr WᵀEW, with y and W centred across the classes."""
        centred = weights - weights.mean(axis=1, keepdims=True)
        fitted = np.square(self.lower.T @ centred).sum()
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
        stream = hashlib.shake_256(b"expunge/v1/freedom").digest(len(self.lower) * PROBES)
        signs = np.where(np.frombuffer(stream, np.uint8) % 2, -1.0, 1.0).reshape(-1, PROBES)
        return (
            float(np.square(solve_triangular(self.lower.T, signs, trans="T", check_finite=False)).sum())
            / PROBES
        )


def shortest(lower: Floats, weights: Floats, idle: Floats) -> Floats:
    """The weights, moved along the columns of `idle` until tr WᵀHW is least.

    If no record has a score along those columns, neither has Σφyᵀ = HW, so the true W is this one.
    """
    return np.asarray(weights - idle @ np.linalg.lstsq(lower.T @ idle, lower.T @ weights)[0])
