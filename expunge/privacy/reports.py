"""Local differential privacy: the one report that leaves a subject's device in place of their records.

The device picks one of its records and a few columns, at random and whatever they hold. With chance
p = (e^ε − 1) / (e^ε − 1 + K) it reports their values and the label. Otherwise it reports one of the K
possible answers, drawn evenly. So no report is over e^ε times as likely from one subject as from another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from expunge.arrays import UNIT, Encoded, Floats, Labels
from expunge.errors import InputError
from expunge.features.layout import Layout, Shape
from expunge.privacy import noise
from expunge.privacy.accounting import check_privacy
from expunge.privacy.bounds import Indices, subject_numbers

SILENT = -1


@dataclass(frozen=True)
class Columns:
    """A layout as columns of discrete values: a category, a knot of a scale, or one dense feature's bit.

    A reported column has all its weight on one value. A silent one has half on each of its first two.
    """

    sizes: Indices
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, layout: Layout) -> "Columns":
        parts = [
            part
            for block in layout.blocks
            for part in (
                [(2, block.shape)] * block.size if block.shape is Shape.DENSE else [(block.size, block.shape)]
            )
        ]
        return cls(np.array([size for size, _ in parts]), tuple(shape for _, shape in parts))

    @cached_property
    def starts(self) -> Indices:
        """Where each column's values begin among all the values."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def stored(self) -> NDArray[np.bool_]:
        """Which values are features. A dense feature's 0 is implied."""
        stored = np.ones(self.sizes.sum(), dtype=np.bool_)
        stored[self.starts[[shape is Shape.DENSE for shape in self.shapes]]] = False
        return stored

    def span(self, column: int | np.integer) -> slice:
        return slice(self.starts[column], self.starts[column] + self.sizes[column])

    def membership(self, encoded: Encoded) -> Encoded:
        """Each record's weight on each value, in grid units."""
        weights = np.empty((len(encoded), len(self.stored)), dtype=np.int16)
        weights[:, self.stored] = encoded
        implied = np.flatnonzero(~self.stored)
        weights[:, implied] = UNIT - weights[:, implied + 1]
        return weights

    def write(self, values: Indices) -> Encoded:
        """Reports as records, from a value or SILENT for each column."""
        weights = np.zeros((len(values), len(self.stored)), dtype=np.int16)
        row = np.arange(len(values))[:, None]
        for silent in (0, np.minimum(self.sizes - 1, 1)):
            weights[row, self.starts + np.where(values == SILENT, silent, values)] += UNIT // 2
        return weights[:, self.stored]

    def read(self, reports: Encoded) -> Indices:
        """The reverse of `write`. It refuses records that are not reports."""
        values = np.full((len(reports), len(self.sizes)), SILENT)
        row, place = np.nonzero(self.membership(reports) == UNIT)
        column = np.searchsorted(self.starts, place, side="right") - 1
        values[row, column] = place - self.starts[column]
        values[:, self.sizes == 1] = SILENT
        if not np.array_equal(self.write(values), reports):
            raise InputError("these records are not locally private reports: randomise them first")
        return values


def truth_chance(epsilon: float, log_answers: Floats) -> Floats:
    """p, from the logarithm of K."""
    return np.asarray(scipy.special.expit(_log_odds(epsilon, log_answers)))


def randomise(
    layout: Layout,
    encoded: Encoded,
    labels: Labels,
    classes: Sequence[str],
    epsilon: float,
    *,
    columns: int = 1,
    subjects: ArrayLike | None = None,
) -> tuple[Encoded, Labels]:
    """One subject's records as one ε-private report, which also hides how many records there were.

    `classes` is the public list of labels. With `subjects`, it gives a report for each subject, in the
    order of their first rows, as their own devices would.
    """
    check_privacy(epsilon=epsilon)
    layout.check(encoded)
    table, source, names = Columns.of(layout), noise.source(), np.array(classes, dtype=np.str_)
    if columns not in range(1, (most := (table.sizes > 1).sum()) + 1):
        raise InputError(f"columns must be a whole number from 1 to {most:,}, not {columns}")
    known = np.asarray(labels)[:, None] == names
    if len(known) != len(encoded) or not len(encoded) or (known.sum(axis=1) != 1).any():
        raise InputError("there must be at least one record, each with one label among distinct classes")
    numbers = (
        np.zeros(len(encoded), np.int64) if subjects is None else subject_numbers(subjects, len(encoded))
    )
    _, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
    rows = np.argsort(numbers, kind="stable")[np.cumsum(counts) - counts + source.below(counts)]
    rows = rows[np.argsort(firsts)]

    asked = np.argsort(source.uniform((len(rows), len(table.sizes))) + (table.sizes == 1))[:, :columns]
    truths = np.take_along_axis(_draw_values(table, encoded[rows]), asked, axis=1)
    sizes = np.column_stack([table.sizes[asked], np.full(len(rows), len(names))])
    lying = source.lies(scipy.special.expit(-_log_odds(epsilon, np.log(sizes).sum(axis=1))))
    said = np.where(
        lying[:, None], source.below(sizes), np.column_stack([truths, known[rows].argmax(axis=1)])
    )
    values = np.full((len(rows), len(table.sizes)), SILENT)
    np.put_along_axis(values, asked, said[:, :-1], axis=1)
    return table.write(values), names[said[:, -1]]


def _log_odds(epsilon: float, log_answers: Floats) -> Floats:
    return np.asarray(epsilon + np.log(-np.expm1(-epsilon)) - log_answers)


def _draw_values(table: Columns, encoded: Encoded) -> Indices:
    """A value for each column, each with the chance of its weight, so that rounding adds no bias."""
    marks = noise.source().below(np.full((len(encoded), len(table.sizes)), UNIT))
    marks += UNIT * np.arange(len(table.sizes))
    passed = table.membership(encoded).cumsum(axis=1, dtype=np.int32) <= np.repeat(marks, table.sizes, axis=1)
    return np.add.reduceat(passed, table.starts, axis=1, dtype=np.int64)
