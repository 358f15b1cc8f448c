"""What the estimators of summation kinds add to the base: joining, and a check on the grid."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.models.capabilities import Penalised
from expunge.models.estimators.base import KindEstimator, dense
from expunge.models.kind import Kind, Rows
from expunge.models.summation import AddsUp

# A fit is refused if, in a sample of rows, rounding to the grid takes this share of a feature's variance.
GRID_SAMPLE, GRID_LOSS = 1_000, 0.05


class SummedEstimator(KindEstimator):
    """An estimator of a summation kind, which records can also join."""

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add records. A class arrives with its first record, so `classes` is not needed."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        with self._all_or_nothing():
            model = self.model_
            table, column = self._validate(X, y, reset=False)
            self._settle(model.join(Rows(self._design(table), self._name(column, learn=True, extend=True))))
        return self

    def _admit(self, kind: Kind, table: Any) -> None:
        if not isinstance(kind, AddsUp):
            return
        sample = dense(table[:: max(1, table.shape[0] // GRID_SAMPLE)]).astype(np.float64)
        variances, lost = sample.var(axis=0), (sample - kind.encode(sample) * kind.grid).var(axis=0)
        floor = min(self._unnoticed(kind, variances, table.shape[0]), variances.max())
        if (blurred := lost > GRID_LOSS * (variances + floor) + 1e-30).any():
            raise InputError(
                f"feature {blurred.argmax()} varies too little for a grid of {kind.grid:g}: "
                "scale it up, or set grid to a smaller power of two"
            )

    def _unnoticed(self, kind: Kind, variances: Floats, count: int) -> float:
        """The variance below which a feature has little say in this model, rounded or not."""
        return (kind.l2 if isinstance(kind, Penalised) else 1.0) / count
