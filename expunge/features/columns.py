"""What every type of column offers, and the two types that ordinary tables need."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from expunge import limits
from expunge.arrays import UNIT, Encoded, Floats
from expunge.features.cells import CellError, fold, number, quoted
from expunge.features.layout import Block, Shape


class Column(BaseModel):
    """A public rule that turns one cell into one block of features, whatever the other records hold."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1)

    @property
    @abstractmethod
    def block(self) -> Block:
        """The shape and number of the features."""

    @abstractmethod
    def encode(self, cells: Sequence[str]) -> Encoded:
        """A row of features for each cell."""

    @abstractmethod
    def describe(self) -> str:
        """What the column holds, in plain words."""


class NumberColumn(Column):
    """A number, clipped to its bounds and shared between the nearest two of `bins + 1` even knots."""

    type: Literal["number"] = "number"
    low: FiniteFloat
    high: FiniteFloat
    bins: int = Field(default=1, ge=1, le=limits.FEATURES - 2)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 < self.high - self.low < math.inf:
            raise ValueError(f"column {self.name!r}: low must be below high")
        return self

    @property
    def block(self) -> Block:
        return Block(Shape.SCALE, self.bins + 2)

    def encode(self, cells: Sequence[str]) -> Encoded:
        values = numbers(self.name, cells)
        missing = np.isnan(values)
        rows = np.flatnonzero(~missing)
        along = (values[rows].clip(self.low, self.high) - self.low) / (self.high - self.low)
        position = np.rint(along * (self.bins * UNIT)).astype(np.int64)
        knot = np.minimum(position // UNIT, self.bins - 1)
        share = position - knot * UNIT
        encoded = np.zeros((len(cells), self.bins + 2), dtype=np.int16)
        encoded[rows, knot] = UNIT - share
        encoded[rows, knot + 1] = share
        encoded[missing, -1] = UNIT
        return encoded

    def describe(self) -> str:
        bins = "1 bin" if self.bins == 1 else f"{self.bins} bins"
        return f"a number from {self.low:,.12g} to {self.high:,.12g}, in {bins}"


class CategoryColumn(Column):
    """One of the declared values, or a last slot for anything else and for a missing value."""

    type: Literal["category"] = "category"
    values: tuple[str, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({fold(value) for value in self.values} - {""}) != len(self.values):
            raise ValueError(f"column {self.name!r}: values must not be empty, and must differ beyond case")
        return self

    @property
    def block(self) -> Block:
        return Block(Shape.CHOICE, len(self.values) + 1)

    def encode(self, cells: Sequence[str]) -> Encoded:
        declared = {fold(value): slot for slot, value in enumerate(self.values)}
        slots = {cell: declared.get(fold(cell), len(declared)) for cell in set(cells)}
        encoded = np.zeros((len(cells), len(declared) + 1), dtype=np.int16)
        encoded[np.arange(len(cells)), [slots[cell] for cell in cells]] = UNIT
        return encoded

    def describe(self) -> str:
        shown = ", ".join(self.values[:6])
        more = f" and {len(self.values) - 6} more" if len(self.values) > 6 else ""
        return f"one of {shown}{more}, or anything else"


def numbers(column: str, cells: Sequence[str]) -> Floats:
    """The cells' values, with NaN for the missing."""
    parsed = {cell: number(cell) for cell in set(cells)}
    values = [parsed[cell] for cell in cells]
    if None in parsed.values():
        index = values.index(None)
        problem = (
            f"{quoted(cells[index])} is not a number; correct it, or leave the cell empty if it is missing"
        )
        raise CellError(index, column, problem)
    return np.array(values, dtype=np.float64)
