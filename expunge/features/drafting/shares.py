"""What share of a column's subjects have cells of some sort, told with noise."""

from collections.abc import Callable, Sequence

import numpy as np

from expunge.arrays import Floats
from expunge.features.drafting.noisy import Noisy
from expunge.features.drafting.owners import Mask, Owners

MOSTLY = 0.8
"""A column is one of numbers or dates, and any other cell a mistake, when this share of its cells are."""


def each(cells: Sequence[str], measure: Callable[[str], float]) -> Floats:
    """The measure of every cell, taken once for each different one."""
    measured = {cell: measure(cell) for cell in set(cells)}
    return np.fromiter(map(measured.__getitem__, cells), np.float64, len(cells))


def exceeds(values: Floats, mean: float, owners: Owners, rows: Mask) -> bool:
    """Whether these rows' values, which lie between 0 and 1, average more than `mean` over their subjects.

    Where only one or two subjects have such a row, the noise alone could make it so. It seldom is, then.
    """
    if not (above := rows & (values > mean)).any():
        return False
    among = owners.taken(rows)
    noisy = Noisy(among.count)
    return noisy.any(owners.having(above)) and noisy.about(among.total(values[rows] - mean)) > 0


def mostly(cells: Sequence[str], test: Callable[[str], bool], owners: Owners, rows: Mask) -> bool:
    """Whether most subjects' cells pass the test, among these rows."""
    return exceeds(each(cells, test), 0.5, owners, rows)
