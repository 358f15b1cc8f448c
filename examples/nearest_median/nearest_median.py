"""A classifier that picks the class with the nearest median. Medians do not add up, but histograms do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.spatial.distance import cdist

from expunge.arrays import Arrays, Floats
from expunge.models.kind import Rows, State
from expunge.models.summation.noisy_sums import NoisySums


@dataclass(frozen=True, kw_only=True)
class NearestMedian(NoisySums):
    """State: `histograms`, the number of records by level, feature and class, and `counts`."""

    name = "nearest-median"
    per_class = frozenset({"histograms", "counts"})
    counted = ("histograms",)

    levels: Annotated[int, Field(ge=2, le=256)] = 33
    """How many evenly spaced values, from 0 to 1, each feature is rounded to."""
    distance: Literal["cityblock", "euclidean"] = "cityblock"

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        targets, rounded = rows.targets(classes), np.rint(rows.features * (self.levels - 1))
        histograms = np.stack([(rounded == level).T @ targets for level in range(self.levels)])
        return {"histograms": histograms, "counts": targets.sum(axis=0)}

    def weights(self, state: State) -> Floats:
        """Each feature's median in each class."""
        running = state.arrays["histograms"].cumsum(axis=0)
        return np.asarray((running < running[-1] / 2).sum(axis=0) / (self.levels - 1))

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        return np.asarray(-cdist(features, weights.T, self.distance))
