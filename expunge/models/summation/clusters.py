"""k-means as one step from given centres.

A second step would assign records by centres that other records had moved, which no subtraction undoes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from expunge import limits
from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import InputError
from expunge.models.calibration import Calibration, TotalNoise
from expunge.models.kind import Kind, Rows, State
from expunge.models.settings import Whole
from expunge.models.summation import refuse_overflow
from expunge.models.summation.noisy_sums import LEAST_DEVIATION, NoisySums, count_deviation

LARGEST_VARIANCE = 0.25


@dataclass(frozen=True, kw_only=True)
class Clustering(Kind):
    """A kind that ignores the labels. Its classes are its clusters, and its scores are x·c − ½‖c‖²."""

    metric = "purity"
    takes_decision = False

    clusters: Annotated[Whole, Field(ge=1, le=limits.CLASSES)] = 8

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        return tuple(f"cluster {index:0{len(str(self.clusters - 1))}}" for index in range(self.clusters))

    def targets(self, rows: Rows, classes: Sequence[str]) -> Floats:
        return np.zeros((len(rows.labels), len(classes)))

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        """As if each cluster were normal, with the largest variance that a feature from 0 to 1 can have."""
        return Calibration(scale=1 / LARGEST_VARIANCE)

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        """Half the squared distance to the nearest centre, less the record's own ½‖x‖²."""
        return np.asarray(-scores.max(axis=1))

    def quality(self, classes: Sequence[str], scores: Floats, labels: Labels) -> float:
        """The share of records that have their cluster's commonest label."""
        nearest = scores.argmax(axis=1)
        return sum(max(Counter(labels[nearest == c]).values()) for c in np.unique(nearest)) / len(labels)


@dataclass(frozen=True, kw_only=True)
class KMeans(Clustering, NoisySums):
    """State: the given `centres`, a row each, and each cluster's `sums` in grid units and `counts`."""

    name = "k-means"
    parameters = frozenset({"sums"})
    per_class = frozenset({"sums", "counts"})
    public = adoptable = ("centres",)

    seed: Annotated[Whole, Field(ge=0)] = 0

    def curvature_size(self, width: int, classes: int) -> int:
        return 1

    def classes_left(self, classes: Sequence[str], counts: Floats) -> tuple[str, ...]:
        return tuple(classes) if counts.any() else ()

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        shape = (len(classes), width - 1)
        centres = given["centres"] if "centres" in given else self._scattered(*shape)
        if centres.shape != shape or not np.isfinite(centres).all():
            raise InputError(f"the centres must be {shape[0]} rows of {shape[1]} finite numbers")
        return {"centres": self.encode(centres) * self.grid + 0.0}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        # Distances in grid units are exact, so a record has the same cluster alone as in a batch.
        encoded, centres = self.encode(rows.features[:, :-1]), self.encode(broadcast["centres"])
        lengths = np.square(centres).sum(axis=1)
        refuse_overflow(4 * lengths, 4 * np.square(encoded).sum(axis=1))
        members = np.eye(len(classes))[(lengths - 2 * encoded @ centres.T).argmin(axis=1)]
        return {"sums": encoded.T @ members, "counts": members.sum(axis=0)}

    def weights(self, state: State) -> Floats:
        """Each centre is its cluster's mean. An empty cluster keeps its given centre."""
        if not state.classes:
            return np.zeros((len(state.arrays["sums"]) + 1, 0))
        counts = state.arrays["counts"]
        means = state.arrays["sums"] * self.grid / counts.clip(1)
        centres = np.where(counts > 0, means, state.arrays["centres"].T)
        return np.vstack([centres, -0.5 * np.square(centres).sum(axis=0)])

    def deviations(self, state: State) -> Arrays:
        """A feature from 0 to 1 with the mean m has a variance of at most m(1 − m).

        Every sum also gets noise as large as a whole record's typical distance from the mean of all, so that
        a cluster of a few records does not show them.
        """
        sums, counts = state.arrays["sums"] * self.grid, state.arrays["counts"]
        overall = sums.sum(axis=1) / counts.sum()
        variances = sums * (1 - sums / counts.clip(1)) + (overall * (1 - overall)).sum()
        return {
            "sums": count_deviation(variances) / self.grid,
            "counts": np.full(len(counts), LEAST_DEVIATION),
        }

    def nearest_possible(self, noisy: Arrays) -> Arrays:
        counts = np.rint(noisy["counts"]).clip(0)
        return {"sums": noisy["sums"].clip(0, counts / self.grid), "counts": counts}

    def _scattered(self, count: int, width: int) -> Floats:
        """Centres in the unit cube. Many features would make the shortest centre everyone's nearest."""
        directions = np.random.default_rng(self.seed).standard_normal((count, width))
        if width <= 2:
            return np.asarray(0.5 + directions.clip(-2, 2) / 4)
        directions -= directions.mean(axis=1, keepdims=True)
        return np.asarray(0.5 + directions / np.linalg.norm(directions, axis=1, keepdims=True) / 2)
