"""k-means as one step from given centres.

A second step would assign records by centres that other records had moved, which no subtraction undoes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from expunge import limits
from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import InputError
from expunge.models.kind import Rows, State
from expunge.models.summation import Summed, refuse_overflow


@dataclass(frozen=True, kw_only=True)
class KMeans(Summed):
    """State: the given `centres`, a row each, and each cluster's `sums` in grid steps and `counts`.

    Labels are ignored, the classes are the clusters, and the last feature must be the constant 1.
    """

    name = "k-means"
    metric = "purity"
    audits = ("q1",)
    parameters = frozenset({"sums"})
    per_class = frozenset({"sums", "counts"})
    public = adoptable = ("centres",)

    l2: float = field(default=1.0, init=False, repr=False)
    clusters: float = 8
    seed: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clusters not in range(1, limits.CLASSES + 1):
            raise InputError(
                f"clusters must be a whole number from 1 to {limits.CLASSES}, not {self.clusters}"
            )
        if not self.seed >= 0 or self.seed % 1 != 0:
            raise InputError(f"seed must be a whole number that is not negative, not {self.seed}")

    def curvature_size(self, width: int, classes: int) -> int:
        return 1

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        count = int(self.clusters)
        return tuple(f"cluster {index:0{len(str(count - 1))}}" for index in range(count))

    def classes_left(self, classes: Sequence[str], counts: Floats) -> tuple[str, ...]:
        return tuple(classes) if counts.any() else ()

    def targets(self, rows: Rows, classes: Sequence[str]) -> Floats:
        return np.zeros((len(rows.labels), len(classes)))

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        shape = (len(classes), width - 1)
        centres = given["centres"] if "centres" in given else self._scattered(*shape)
        if centres.shape != shape or not np.isfinite(centres).all():
            raise InputError(f"the centres must be {shape[0]} rows of {shape[1]} finite numbers")
        return {"centres": self.encode(centres) * self.grid + 0.0}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        # Distances in whole steps are exact, so a record has the same cluster alone as in a batch.
        encoded, centres = self.encode(rows.features[:, :-1]), self.encode(broadcast["centres"])
        lengths = np.square(centres).sum(axis=1)
        refuse_overflow(4 * lengths, 4 * np.square(encoded).sum(axis=1))
        members = np.eye(len(classes))[(lengths - 2 * encoded @ centres.T).argmin(axis=1)]
        return {"sums": encoded.T @ members, "counts": members.sum(axis=0)}

    def weights(self, state: State) -> Floats:
        """A score is x·c − ½‖c‖², which is highest for the nearest centre. An empty cluster stays put."""
        if not state.classes:
            return np.zeros((len(state.arrays["sums"]) + 1, 0))
        counts = state.arrays["counts"]
        means = state.arrays["sums"] * self.grid / counts.clip(1)
        centres = np.where(counts > 0, means, state.arrays["centres"].T)
        return np.vstack([centres, -0.5 * np.square(centres).sum(axis=0)])

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        """Half the squared distance to the nearest centre, less the record's own ½‖x‖²."""
        return np.asarray(-scores.max(axis=1))

    def quality(self, classes: Sequence[str], scores: Floats, labels: Labels) -> float:
        """The share of records that have their cluster's commonest label."""
        nearest = scores.argmax(axis=1)
        return sum(max(Counter(labels[nearest == c]).values()) for c in np.unique(nearest)) / len(labels)

    def _scattered(self, count: int, width: int) -> Floats:
        """Centres in the unit cube. Many features would make the shortest centre everyone's nearest."""
        directions = np.random.default_rng(int(self.seed)).standard_normal((count, width))
        if width <= 2:
            return np.asarray(0.5 + directions.clip(-2, 2) / 4)
        directions -= directions.mean(axis=1, keepdims=True)
        return np.asarray(0.5 + directions / np.linalg.norm(directions, axis=1, keepdims=True) / 2)
