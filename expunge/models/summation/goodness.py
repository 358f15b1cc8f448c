"""How well least squares fits its labels, worked out from the sums, and the calibration that follows.

It needs the Gram matrix, the counts and the weights, and not the moments, so a Q2 auditor can do it too.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas

from expunge.arrays import Floats
from expunge.models.calibration import Calibration, TotalNoise, for_shares, generalised
from expunge.models.summation import triangles

# The vectors of signs from which a trace is estimated. They are public, and the same for every model.
PROBES = 16


@dataclass(frozen=True)
class Fit:
    """The sums of a model W = H⁻¹Σφyᵀ with one-hot y, where H = G + λI."""

    gram: Floats
    """G = Σφφᵀ, packed, in units of `grid`."""
    grid: float
    l2: float
    lower: Floats
    """The L for which H = LLᵀ."""
    counts: Floats

    def calibration(self, weights: Floats, scale: float, noise: TotalNoise) -> Calibration:
        """For weights that, times `scale`, are W plus any one vector in every column."""
        residual, freedom = noise.fit(self.residual(scale * weights), self.freedom())
        counts = noise.counts(self.counts)
        # On a few records, a perfect fit may be luck or noise.
        explained, error = generalised(residual + 1 + noise.least / 2, freedom, counts, noise.sigma)
        fitted = for_shares(counts, scale, explained, error)
        return replace(fitted, doubt=1 / (float(counts.sum()) + 2))

    def residual(self, weights: Floats) -> float:
        """Σ‖y − φᵀW‖² = Σ‖y‖² − tr WᵀGW − 2λ‖W‖², with y and W centred across the classes.

        ‖W‖² is taken less ‖(λH⁻¹)²W‖². That leaves out little of the true weights, and all of any part that
        changes no record's score, which is a part that a Q2 auditor cannot know.
        """
        centred = unseen = weights - weights.mean(axis=1, keepdims=True)
        for _ in range(2):
            unseen = self.l2 * triangles.solve_factorised(self.lower, unseen)
        fitted = sum(w @ blas.dspmv(len(w), self.grid**2, self.gram, w) for w in centred.T)
        penalty = self.l2 * (np.square(centred).sum() - np.square(unseen).sum())
        return float(self.counts.sum() * (1 - 1 / len(self.counts)) - fitted - 2 * penalty)

    def freedom(self) -> float:
        """The degrees of freedom, d − λ tr H⁻¹, by Hutchinson's estimate. The trace itself costs O(d³)."""
        width = len(self.lower)
        stream = hashlib.shake_256(b"expunge/v1/freedom").digest(width * PROBES)
        signs = np.where(np.frombuffer(stream, np.uint8) % 2, -1.0, 1.0).reshape(width, PROBES)
        return width - self.l2 * float(np.vdot(signs, triangles.solve_factorised(self.lower, signs))) / PROBES
