"""A readable name for each feature of a schema."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from expunge.features.columns import CategoryColumn, Column, NumberColumn
from expunge.features.layout import Layout
from expunge.features.names import distinct_names
from expunge.features.schema import Schema


def feature_names(schema: Schema, layout: Layout, renamed: Mapping[str, str]) -> list[str]:
    """Distinct names for the features of φ but the constant. `renamed` gives columns other names.

    A knot is `age=40`, a ramp `age=30..40`, a category `job=clerk`, a text's feature `note 7`, and a cross
    `cross 7`.
    """
    names = [
        renamed.get(column.name, column.name) + ending
        for column in schema.columns
        for ending in _endings(column, ramps=layout.expansion is not None)
    ]
    crosses = layout.expansion.crosses if layout.expansion else 0
    return distinct_names([*names, *(f"cross {number}" for number in range(crosses))])


def _endings(column: Column, *, ramps: bool) -> list[str]:
    match column:
        case NumberColumn():
            inner = column.knots or np.linspace(column.low, column.high, column.bins + 1)[1:-1]
            knots = [f"{knot:.12g}" for knot in (column.low, *inner, column.high)]
            values = [*(map("..".join, pairwise(knots)) if ramps else knots), "missing"]
        case CategoryColumn():
            values = [*column.values, "other"][: column.block.size]
        case _:
            return [f" {number}" for number in range(column.block.size)]
    return [f"={value}" for value in values]
