"""Many subjects' encoded records, kept small and turned into floats a part at a time."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from expunge import limits
from expunge.arrays import Arrays, Encoded, Labels
from expunge.errors import InputError, Reason
from expunge.features.layout import Layout
from expunge.models.capabilities import LearnsWithNoise, TrainsAtOneSite
from expunge.models.kind import Kind, Rows
from expunge.models.local_training import ALONE, LocalTraining, Place, TrainsLocally
from expunge.models.training import add_up

# Features converted at once, which bounds the memory that a round takes.
BATCH_FEATURES = 1 << 22
# Up to this many stay converted, once there is a second round.
KEPT_FEATURES = 1 << 25


def trainable_classes(kind: Kind, layout: Layout, labels: Iterable[str]) -> tuple[str, ...]:
    """The model's classes, unless one is not declared, or it would be too large for the services."""
    if kind.declared and not (labels := set(labels)) <= set(kind.declared):
        raise InputError("a subject's label is not among the declared classes")
    classes = kind.classes_of(labels)
    if len(classes) > limits.CLASSES:
        message = f"the label has {len(classes):,} classes, and the limit is {limits.CLASSES}"
        raise InputError(f"{message}; for a numeric label, use a ridge model", Reason.TOO_LARGE)
    if (side := kind.curvature_size(layout.design_width, len(classes))) > limits.CURVATURE:
        message = f"this {kind.name} model's Hessian has {side:,} rows, and the limit is {limits.CURVATURE:,}"
        raise InputError(f"{message}; use fewer features or classes, or an exact model", Reason.TOO_LARGE)
    return classes


@dataclass(frozen=True)
class SubjectRecords:
    """Whole subjects' records. `owned` is how many rows each has, in order."""

    encoded: Encoded
    labels: Labels
    owned: NDArray[np.int64]


class Cohort:
    """The records that one party trains on, in one training. `place` says which site's they are."""

    def __init__(self, layout: Layout, place: Place = ALONE) -> None:
        self._layout, self._place = layout, place
        self._empty = SubjectRecords(
            np.zeros((0, layout.width), np.int16), np.zeros(0, np.str_), np.zeros(0, np.int64)
        )
        self.parts: list[SubjectRecords] = []
        """Add them all before the first round."""
        self._kept: list[Rows] = []
        self._rounds = 0
        self._local: LocalTraining | None = None
        self._answering = threading.Lock()

    def summarise(self, kind: Kind, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """The answer of all these records to one round of training."""
        if isinstance(kind, TrainsLocally):
            with self._answering:
                if self._local is None:
                    self._local = kind.local_training(next(self._batches(whole=True)), classes, self._place)
                return self._local.answer(broadcast)
        batches: Iterable[Rows] = self._kept or self._batches(
            whole=isinstance(kind, TrainsAtOneSite) or (isinstance(kind, LearnsWithNoise) and kind.whole_site)
        )
        self._rounds += 1
        if self._rounds == 2 and sum(map(self._size, self.parts)) <= KEPT_FEATURES:
            batches = self._kept = list(batches)
        return add_up(kind.summarise(rows, classes, broadcast) for rows in batches)

    def close(self) -> None:
        """End any local training, even in the middle of a round."""
        if self._local:
            self._local.close()

    def _batches(self, *, whole: bool) -> Iterator[Rows]:
        batch, size = [self._empty], 0
        for part in self.parts:
            if size >= BATCH_FEATURES and not whole:
                yield self._rows(batch)
                batch, size = [], 0
            batch.append(part)
            size += self._size(part)
        yield self._rows(batch)

    def _size(self, part: SubjectRecords) -> int:
        return len(part.encoded) * self._layout.design_width

    def _rows(self, parts: Sequence[SubjectRecords]) -> Rows:
        owned = np.concatenate([part.owned for part in parts])
        return Rows(
            self._layout.design(np.vstack([part.encoded for part in parts])),
            np.concatenate([part.labels for part in parts]),
            np.repeat(np.arange(len(owned)), owned),
        )
