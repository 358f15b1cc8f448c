"""What an imported estimator is given: the records' own columns again, in place of a model's features.

A number comes back in its own units, within its column's bounds and to 1/1024 of a bin. Without the schema's
`COLUMNS` it is its position among the knots, from 0 to 1.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from expunge.arrays import Arrays, Floats, bytes_as_floats, floats_as_bytes
from expunge.errors import InputError
from expunge.features.blocks import Block, Shape, placed
from expunge.features.cells import number
from expunge.features.columns import CategoryColumn, NumberColumn
from expunge.features.layout import Layout
from expunge.features.schema import Schema

# Given arrays: each block's shape and size, and each column's name with its knots or values, as JSON.
BLOCKS, COLUMNS = "blocks", "columns"
# In the state: 1 for each feature of φ that some training record uses.
USED = "used"


def blocks_of(layout: Layout) -> Floats:
    """The given array `BLOCKS`."""
    return np.array([[list(Shape).index(block.shape), block.size] for block in layout.blocks], np.float64)


def columns_of(schema: Schema) -> Floats:
    """The given array `COLUMNS`."""
    described: list[dict[str, Any]] = [{"name": column.name} for column in schema.columns]
    for column, entry in zip(schema.columns, described, strict=True):
        if isinstance(column, NumberColumn):
            entry["knots"] = column.all_knots.tolist()
        elif isinstance(column, CategoryColumn):
            entry["values"] = column.values
    return bytes_as_floats(json.dumps(described).encode())


def used_by(features: Floats) -> Floats:
    """The array `USED`."""
    return np.asarray(features.any(axis=0), np.float64)


@dataclass(frozen=True)
class _Column:
    name: str
    block: Block
    start: int
    knots: Floats
    values: list[str]
    used: Floats

    def of(self, features: Floats) -> Floats:
        return features[:, self.start : self.start + self.block.size]

    def numbers(self, features: Floats) -> Floats:
        """A missing number is the middle knot."""
        own, places = self.of(features), np.arange(len(self.knots))
        return np.interp(own @ np.append(places, places[-1] / 2), places, self.knots)

    def cells(self, features: Floats) -> Any:
        """As pandas reads them from a file. What no training record had could make a pipeline raise.

        So such a category is the first that one had, and a number is only missing if one's was.
        """
        own = self.of(features)
        if self.block.shape is Shape.SCALE:
            return np.where(own[:, -1] * self.used[-1] > 0.5, np.nan, self.numbers(features))
        slots, numbers = own.argmax(axis=1), [number(value) for value in self.values]
        slots[self.used[slots] == 0] = self.used.argmax()
        if None in numbers:
            return pd.Series([*self.values, None]).iloc[slots].reset_index(drop=True)
        return np.array([*numbers, np.nan])[slots]


class Inputs:
    """Turns φ into an estimator's input, by the given arrays and `USED`."""

    def __init__(self, arrays: Arrays) -> None:
        used = arrays[USED]
        sizes = arrays.get(BLOCKS, np.array([[list(Shape).index(Shape.DENSE), len(used) - 1]])).astype(int)
        blocks = tuple(Block(list(Shape)[shape], size) for shape, size in sizes.tolist())
        entries = json.loads(floats_as_bytes(arrays[COLUMNS])) if COLUMNS in arrays else [{}] * len(blocks)
        if len(entries) != len(blocks):
            raise InputError("the columns that were given are not those of the records")
        self._columns = [
            _Column(
                entry.get("name", f"x{place}"),
                block,
                start,
                np.array(entry.get("knots", np.linspace(0, 1, block.size - 1))),
                entry.get("values", [str(slot) for slot in range(block.size)]),
                used[start : start + block.size],
            )
            for place, ((block, start), entry) in enumerate(zip(placed(blocks), entries, strict=True))
        ]

    def matrix(self, features: Floats) -> Floats:
        """A column a number, and one for each value of a category. Last, a 0 or 1 for each that has gaps."""
        scales = [column for column in self._columns if column.block.shape is Shape.SCALE]
        parts = [
            column.numbers(features) if column.block.shape is Shape.SCALE else column.of(features)
            for column in self._columns
        ]
        return np.column_stack(
            [*parts, *(column.of(features)[:, -1] for column in scales if column.used[-1])]
        )

    def frame(self, features: Floats) -> pd.DataFrame:
        """The columns under their names. A text's or an image's features are `NAME_0`, `NAME_1` and so on."""
        return pd.DataFrame(dict(self._named(features)))

    def _named(self, features: Floats) -> Iterator[tuple[str, Any]]:
        for column in self._columns:
            if column.block.shape is Shape.DENSE:
                yield from ((f"{column.name}_{n}", own) for n, own in enumerate(column.of(features).T))
            else:
                yield column.name, column.cells(features)
