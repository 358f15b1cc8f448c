"""Counting rows by their subjects, so that someone with many rows weighs no more than anyone else."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from expunge import noise
from expunge.arrays import Floats

Mask = NDArray[np.bool_]


class Owners:
    """Whose each row is. `numbers` gives each row's subject, from 0 up to `count`."""

    def __init__(self, subjects: Sequence[str] | NDArray[np.intp]) -> None:
        distinct, self.numbers = np.unique(np.array(subjects), return_inverse=True)
        self.count = len(distinct)

    def taken(self, rows: Mask) -> Self:
        """The owners of these rows alone."""
        return type(self)(self.numbers[rows])

    def having(self, rows: Mask) -> int:
        """How many subjects have any of these rows."""
        return int(np.count_nonzero(np.bincount(self.numbers[rows])))

    def holders(self, codes: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each code from 0 up, how many subjects have a row with it."""
        return np.bincount(np.unique(codes * self.count + self.numbers) // self.count)

    def total(self, values: Floats) -> float:
        """The sum over the subjects of the mean of their rows' values."""
        return float((values / np.bincount(self.numbers)[self.numbers]).sum())

    def lowest(self, values: Floats) -> Floats:
        """Each subject's lowest value."""
        lowest = np.full(self.count, np.inf)
        np.minimum.at(lowest, self.numbers, values)
        return lowest

    def one_each(self) -> NDArray[np.intp]:
        """A random row of each subject's."""
        rows = np.argsort(noise.source().uniform(len(self.numbers)))
        return rows[np.unique(self.numbers[rows], return_index=True)[1]]

    def sample(self, most: int) -> Mask:
        """The rows of at most so many subjects, chosen at random."""
        return np.asarray(np.argsort(noise.source().uniform(self.count))[self.numbers] < most)
