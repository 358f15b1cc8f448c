"""Finding a feature that the features before it give for all but a few subjects.

The stored sums hold Σφφᵀ. If some combination vᵀφ of the features is zero for everyone but one subject, then
(Σφφᵀ)v is that subject's record. Two columns that nearly repeat each other have such a combination, though
many subjects use each of their features. A feature that is repeated exactly is refused too: otherwise the
one subject who differs would decide.
"""

import numpy as np
import scipy

from expunge.arrays import GRID, Floats
from expunge.features.drafting.owners import Owners

MOST_COMPARED = 1_000
"""Features after this many are admitted unseen, since the work grows with the square of their number."""
_MOST_ROWS_ASIDE = 400


class Span:
    """The features that have been admitted so far, and a constant, over the rows that will be trained on."""

    def __init__(self, owners: Owners) -> None:
        self._owners, rows = owners, len(owners.numbers)
        self._features = scipy.sparse.csr_array(np.ones((1, rows)))
        self._factor = np.array([[np.sqrt(rows)]])
        # A squared error of no more than encoding's own rounding is no difference.
        self._tolerance = rows * GRID**2

    def admit(self, feature: Floats, least: int) -> bool:
        """Add a feature, unless those before it give it for all but fewer than `least` subjects.

        With features for half of the subjects, almost any further one is given in that way. The rest of such
        a table is admitted unseen, as it could not be learnt from otherwise.
        """
        repeated = self.repeats(feature, least)
        if repeated is False:
            self.include(feature)
        return not repeated

    def repeats(self, feature: Floats, least: int) -> bool | None:
        """Whether the span gives a feature for all but fewer than `least` subjects, or None if it is full."""
        if self._is_full(least):
            return None
        return self._error_without(self._fit(feature)[1], least - 1) <= self._tolerance

    def include(self, feature: Floats) -> None:
        """Add a feature however few subjects it is new for, unless the span has it already or is full."""
        if self._is_full(0):
            return
        known, residual = self._fit(feature)
        if (length := np.linalg.norm(residual)) ** 2 > self._tolerance:
            self._factor = np.block([[self._factor, np.zeros((len(known), 1))], [known, length]])
            self._features = scipy.sparse.vstack(
                [self._features, scipy.sparse.csr_array(feature[None])], format="csr"
            )

    def _is_full(self, least: int) -> bool:
        rank = len(self._factor)
        return rank > MOST_COMPARED or 2 * (rank + least) > self._owners.count

    def _fit(self, feature: Floats) -> tuple[Floats, Floats]:
        """The feature's coordinates in an orthonormal basis of the span, and what is left of it."""
        known = scipy.linalg.solve_triangular(self._factor, np.asarray(self._features @ feature), lower=True)
        weights = scipy.linalg.solve_triangular(self._factor, known, lower=True, trans="T")
        return known, feature - weights @ self._features

    def _error_without(self, residual: Floats, subjects: int) -> float:
        """The squared error of a least-squares fit that leaves out the subjects whom it fits worst."""
        errors, numbers = np.square(residual), self._owners.numbers
        worst = np.argpartition(np.bincount(numbers, errors), -subjects)[-subjects:]
        rows = np.flatnonzero(np.isin(numbers, worst))
        rows = rows[np.argsort(errors[rows])[-_MOST_ROWS_ASIDE:]]
        whitened = scipy.linalg.solve_triangular(self._factor, self._features[:, rows].toarray(), lower=True)
        # Leaving rows out lowers the error by rᵀ(I − H)⁻¹r, where H is their block of the hat matrix.
        inverse = scipy.linalg.pinvh(np.eye(len(rows)) - whitened.T @ whitened, atol=1e-9)
        return float(errors.sum() - residual[rows] @ inverse @ residual[rows])
