"""Second moments with Gaussian noise (Dwork et al., 2014), and the least-squares model that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from expunge import limits
from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.capabilities import Penalised
from expunge.models.kind import Rows, squared_loss
from expunge.privacy import noise
from expunge.privacy.accounting import check_privacy, gaussian_sigma
from expunge.privacy.bounds import Bounds, edges, scaled, shares, subject_numbers
from expunge.privacy.kind import GaussianPrivate, Learnt, WhollyPrivate, unit_rows


@dataclass(frozen=True, kw_only=True)
class PrivateMoments(GaussianPrivate, WhollyPrivate, Penalised):
    """Ridge regression on one-hot labels, in one round, from noisy Σφφᵀ and Σφyᵀ over rows of length 1."""

    name = "private-moments"
    loss = staticmethod(squared_loss)

    @property
    def sigma(self) -> float:
        """One subject moves each of the two sums by at most 1."""
        return math.sqrt(2) * gaussian_sigma(self.epsilon, self.delta)

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        return unit_rows(features)

    def open(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        return {}

    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        features = unit_rows(rows.features)
        weighted = features.T * shares(rows)
        return {"gram": weighted @ features, "moments": weighted @ rows.targets(classes)}

    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt:
        values, vectors = np.linalg.eigh(_release_symmetric(total["gram"], self.sigma))
        moments = noise.source().release(total["moments"], self.sigma)
        # The noise alone has eigenvalues up to σ√(2·width). Directions weaker than that are damped.
        values = np.maximum(values, 0) + self.l2 + self.sigma * math.sqrt(2 * len(values))
        return Learnt({"weights": (vectors / values) @ (vectors.T @ moments)})


@dataclass(frozen=True)
class Moments:
    """Noisy sums over subjects, in the data's own units. A subject's rows are averaged first."""

    count: float
    first: Floats
    """Σx."""
    second: Floats
    """Σxxᵀ."""


def second_moments(
    values: ArrayLike, *, bounds: Bounds, epsilon: float, delta: float, subjects: ArrayLike | None = None
) -> Moments:
    """Unbiased, (ε, δ)-private moments of the values, after they are clipped to the public bounds."""
    check_privacy(epsilon=epsilon, delta=delta)
    table = np.asarray(values)
    if table.ndim != 2 or table.dtype.kind not in "biuf" or not np.isfinite(table).all():
        raise InputError("the values must be a table of finite numbers, with a row a record")
    if not 1 <= table.shape[1] <= limits.FEATURES:
        raise InputError(f"the number of columns must be from 1 to {limits.FEATURES:,}, not {table.shape[1]}")
    low, high = edges(bounds, table.shape[1])
    numbers = None if subjects is None else subject_numbers(subjects, len(table))
    # Each column now lies in [−1, 1] and the last is 1, so a corner has the longest zzᵀ: the width.
    centred = np.column_stack([2 * scaled(table, low, high) - 1, np.ones(len(table))])
    rows = Rows(centred, np.full(len(table), ""), numbers)
    width = centred.shape[1]
    gram = _release_symmetric((centred.T * shares(rows)) @ centred, width * gaussian_sigma(epsilon, delta))
    back = np.diag([*(high - low) / 2, 1])
    back[:-1, -1] = (high + low) / 2
    gram = back @ gram @ back.T
    return Moments(float(gram[-1, -1]), gram[:-1, -1], gram[:-1, :-1])


def _release_symmetric(matrix: Floats, sigma: float) -> Floats:
    """Noise for a sensitivity in the Frobenius norm, where each entry off the diagonal counts twice."""
    upper = np.triu_indices(len(matrix))
    weights = np.where(upper[0] == upper[1], 1, math.sqrt(2))
    noisy = np.empty_like(matrix)
    noisy[upper] = noisy.T[upper] = noise.source().release(matrix[upper] * weights, sigma) / weights
    return noisy
