"""Drafting the number of crosses: as many as the subjects can support without any of them standing alone.

If the features gave every function of some columns, a combination of them would pick out anyone with a rare
pair of values, and the stored sums would give that person's record. So the crosses stop well before the
records have no new direction left for them.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from expunge import limits
from expunge.arrays import GRID, Encoded
from expunge.features.cells import Record
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.expansion import Expansion, is_crossed
from expunge.features.layout import Layout, Shape
from expunge.features.schema import AnyColumn, Schema

MOST_CROSSES = 1_600
# The most for a table of categories, and the share of columns that must be numbers for MOST_CROSSES.
_MOST_FOR_CATEGORIES, _MOSTLY = 600, 7 / 8
_STEP = 20
# The first subjects are for the columns' own features. After them, there is a cross for each few.
_SET_ASIDE, _SUBJECTS_A_CROSS = 500, 10
_SAMPLE = 10_000
# In grid steps, how far from what the features before it give a cross must be, to be new for a subject.
_NEW = 4
_BY_CHANCE = 5


def draft_expansion(
    columns: Sequence[AnyColumn], records: Sequence[Record], owners: Owners
) -> Expansion | None:
    """The expansion for a schema of these columns, or None if none is a number or a category."""
    if not (crossed := tuple(column for column in columns if is_crossed(column.block))):
        return None
    layout = Layout(tuple(column.block for column in columns))
    if not (wanted := crosses_for(layout, Noisy(owners.count).about(owners.count))):
        return Expansion()
    rows = sampled_rows(owners, owners.count)
    schema = Schema(version=4, columns=crossed, expansion=Expansion(wanted))
    return Expansion(supported_crosses(schema.layout, schema.encode([records[row] for row in rows])))


def crosses_for(layout: Layout, subjects: float) -> int:
    """How many crosses suit these blocks and about this many subjects."""
    if len(crossed := list(filter(is_crossed, layout.blocks))) < 2:
        return 0
    # The crosses of categories add less than those of numbers, so a table of mostly categories gets fewer.
    numbers = sum(block.shape is Shape.SCALE for block in crossed) / len(crossed)
    most = max(_MOST_FOR_CATEGORIES, MOST_CROSSES * min(1, numbers / _MOSTLY))
    # Crosses take a model to half the limit at most, since an erasure's time grows with the cube.
    room = limits.FEATURES // 2 - layout.width
    count = min((subjects - _SET_ASIDE) / _SUBJECTS_A_CROSS, most, room)
    return in_steps(count)


def in_steps(crosses: float) -> int:
    """The largest coarse number of crosses that is at most this, or 0."""
    return max(0, int(crosses // _STEP)) * _STEP


def sampled_rows(owners: Owners, most: int) -> list[int]:
    """A row each of at `most` so many random subjects, and of no more than it takes to try crosses."""
    return list(owners.one_each()[Owners(np.arange(owners.count)).sample(min(most, _SAMPLE))])


def supported_crosses(layout: Layout, encoded: Encoded) -> int:
    """How many of the layout's crosses to keep: those before the first that fails on these records.

    A few fail by chance. Where many do, the records are running out of directions, so it stops halfway.
    """
    failing = failing_crosses(layout, encoded)
    return in_steps(failing.min(initial=layout.crosses) / (1 if len(failing) <= _BY_CHANCE else 2))


def failing_crosses(layout: Layout, encoded: Encoded) -> NDArray[np.intp]:
    """The places of the crosses that are not new for many of these records, which are a subject each.

    A cross that is new for nobody fails as one that is new for a few does, so no one subject decides it.
    """
    return np.flatnonzero(new_for(layout, encoded) < Noisy(len(encoded)).threshold())


def has_too_many_crosses(layout: Layout, encoded: Encoded, rows: Sequence[int]) -> bool:
    """Whether, among these rows of a subject each, a twentieth of the crosses are new for only a few."""
    if not (layout.crosses and rows):
        return False
    crossed = np.repeat([is_crossed(block) for block in layout.blocks], [b.size for b in layout.blocks])
    own = Layout(tuple(filter(is_crossed, layout.blocks)), layout.expansion)
    users = new_for(own, encoded[rows[:: -(-len(rows) // _SAMPLE)]][:, crossed])
    return bool(np.mean(users < LEAST_SUBJECTS) >= 1 / 20)


def new_for(layout: Layout, encoded: Encoded) -> NDArray[np.intp]:
    """For each cross, in how many records it differs from its least-squares fit to the features before it."""
    crosses, features = layout.crosses, np.roll(layout.design(encoded), 1, axis=1)
    # The constant is now first. A tiny ridge stands in for leaving out the features that repeat others.
    lower = np.linalg.cholesky(features.T @ features + 1e-7 * np.eye(layout.design_width))
    last = np.eye(layout.design_width, crosses, crosses - layout.design_width)
    residuals = features @ (scipy.linalg.solve_triangular(lower.T, last) * lower.diagonal()[-crosses:])
    return np.asarray((np.abs(residuals) >= _NEW * GRID).sum(axis=0))
