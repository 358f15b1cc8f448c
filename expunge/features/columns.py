"""What every type of column offers, and the two types that ordinary tables need."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from expunge import limits
from expunge.arrays import UNIT, Encoded, Floats
from expunge.features.cells import CellError, fold, number, quoted
from expunge.features.layout import Block, Shape
from expunge.features.truths import TRUTHS, truth_aliases
from expunge.features.values import Value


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

    def decode(self, features: Encoded) -> Value:
        """What one encoded cell says of its value. By default that is only the features themselves."""
        doubt = f"cannot be read back from what is held, which is {self.describe()}"
        return Value(None, doubt, tuple((features / UNIT).tolist()))


class NumberColumn(Column):
    """A number, clipped to its bounds and shared between the nearest two of `bins + 1` knots."""

    type: Literal["number"] = "number"
    low: FiniteFloat
    high: FiniteFloat
    bins: int = Field(default=1, ge=1, le=limits.FEATURES - 2)
    knots: tuple[FiniteFloat, ...] | None = None
    """The `bins - 1` knots between the bounds, if they are not evenly spaced."""
    missing: FiniteFloat | None = None
    """What a missing value is taken for. The last feature, which would mark it, is then always 0."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 < self.high - self.low < math.inf:
            raise ValueError(f"column {self.name!r}: low must be below high")
        if self.knots is not None and (
            len(self.knots) != self.bins - 1 or (np.diff(self.all_knots) <= 0).any()
        ):
            raise ValueError(
                f"column {self.name!r}: knots must be bins - 1 rising numbers between low and high"
            )
        return self

    @property
    def all_knots(self) -> Floats:
        """The knots with the two bounds."""
        if self.knots is None:
            return self.low + (self.high - self.low) * np.arange(self.bins + 1) / self.bins
        return np.array([self.low, *self.knots, self.high])

    def keeping(self, inner: Sequence[int]) -> Self:
        """The column with only these of its inner knots, which are numbered from 1."""
        if len(inner) == self.bins - 1:
            return self
        knots = tuple(self.all_knots[list(inner)].tolist())
        return self.model_copy(update={"bins": len(knots) + 1, "knots": knots or None})

    @property
    def block(self) -> Block:
        return Block(Shape.SCALE, self.bins + 2)

    def parse(self, cells: Sequence[str]) -> Floats:
        """The cells' numbers, with NaN for the missing. From 0 to 1, they may be written as no and yes."""
        return numbers(self.name, cells, truths=(self.low, self.high) == (0, 1))

    def encode(self, cells: Sequence[str]) -> Encoded:
        values = self.parse(cells)
        if self.missing is not None:
            values[np.isnan(values)] = self.missing
        missing = np.isnan(values)
        rows = np.flatnonzero(~missing)
        position = self._positions(values[rows].clip(self.low, self.high))
        knot = np.minimum(position // UNIT, self.bins - 1)
        share = position - knot * UNIT
        encoded = np.zeros((len(cells), self.bins + 2), dtype=np.int16)
        encoded[rows, knot] = UNIT - share
        encoded[rows, knot + 1] = share
        encoded[missing, -1] = UNIT
        return encoded

    def decode(self, features: Encoded) -> Value:
        """The shortest number that encodes to these features, and the range of all that do."""
        if features[-1]:
            return Value(None)
        last, position = self.bins * UNIT, int(features[:-1].astype(np.int64) @ np.arange(self.bins + 1))
        places = np.clip([position - 0.5, position, position + 0.5], 0, last) / UNIT
        low, middle, high = np.interp(places, np.arange(self.bins + 1), self.all_knots).tolist()
        if position in (0, last):
            doubt = (
                f"{self._bound(low, high, -1)} or more"
                if position
                else f"{self._bound(low, high, 1)} or less"
            )
        else:
            doubt = f"from {self._bound(low, high, -1)} to {self._bound(low, high, 1)}"
        taken = self.missing is not None and np.array_equal(self.encode([""])[0], features)
        return Value(self._simplest(low, middle, high), doubt + ", or missing" * taken)

    def _simplest(self, low: float, middle: float, high: float) -> str | float:
        first = -math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
        rounded = (round(middle, digits) for digits in range(first - 1, first + 18))
        value = next((each for each in rounded if low < each < high or each == middle), middle)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def _bound(self, low: float, high: float, side: int) -> str:
        """One end of a range, rounded outwards to a tenth of its width."""
        step = 10.0 ** (math.floor(math.log10(high - low or 1.0)) - 1)
        return f"{(math.ceil(high / step) if side > 0 else math.floor(low / step)) * step:.15g}"

    def _positions(self, values: Floats) -> NDArray[np.int64]:
        """How far along the knots each value lies, with `UNIT` to a bin."""
        if self.knots is None:
            return np.rint((values - self.low) / (self.high - self.low) * (self.bins * UNIT)).astype(np.int64)
        knots, below = self.all_knots, np.searchsorted(self.knots, values)
        along = (values - knots[below]) / (knots[below + 1] - knots[below])
        return np.asarray(below * UNIT + np.rint(along * UNIT), dtype=np.int64)

    def describe(self) -> str:
        bins = "1 bin" if self.bins == 1 else f"{self.bins} {'uneven ' * bool(self.knots)}bins"
        missing = "" if self.missing is None else f"; {self._shown(self.missing)} if missing"
        return f"a number from {self._shown(self.low)} to {self._shown(self.high)}, in {bins}{missing}"

    def _shown(self, value: float) -> str:
        return f"{value:,.12g}"


class CategoryColumn(Column):
    """One of the declared values, or a last slot for anything else and for a missing value."""

    type: Literal["category"] = "category"
    values: tuple[str, ...] = Field(min_length=1)
    other: str | None = None
    """Which of `values` anything else, or a missing value, is taken for. There is then no last slot."""
    aliases: dict[str, str] | None = None
    """Other ways to write some of `values`, such as "1" for "true"."""
    leading: int | None = Field(default=None, ge=1)
    """Only so many of a cell's first characters count, as the 4 of the code 428 does."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({fold(value) for value in self.values} - {""}) != len(self.values):
            raise ValueError(f"column {self.name!r}: values must not be empty, and must differ beyond case")
        if self.other is not None and self.other not in self.values:
            raise ValueError(f"column {self.name!r}: other must be one of the values")
        if not set((self.aliases or {}).values()) <= set(self.values):
            raise ValueError(f"column {self.name!r}: each alias must stand for one of the values")
        return self

    @property
    def block(self) -> Block:
        return Block(Shape.CHOICE, len(self.values) + (self.other is None))

    def key(self, cell: str) -> str:
        """The form in which a cell is looked up among the `slots`."""
        return fold(cell)[: self.leading]

    @property
    def slots(self) -> dict[str, int]:
        """The slot of each folded value and alias."""
        declared = {fold(value): slot for slot, value in enumerate(self.values)}
        aliases = sorted((self.aliases or {}).items())
        return {fold(alias): declared[fold(value)] for alias, value in aliases} | declared

    def encode(self, cells: Sequence[str]) -> Encoded:
        known, other = self.slots, len(self.values) if self.other is None else self.values.index(self.other)
        slots = {cell: known.get(self.key(cell), other) for cell in set(cells)}
        encoded = np.zeros((len(cells), self.block.size), dtype=np.int16)
        encoded[np.arange(len(cells)), [slots[cell] for cell in cells]] = UNIT
        return encoded

    def decode(self, features: Encoded) -> Value:
        if (slot := int(features.argmax())) == len(self.values):
            return Value(None, "missing, or a value that the schema does not list")
        doubts = ["only the first characters are held"] * bool(self.leading)
        doubts += ["or missing, or a value that the schema does not list"] * (self.values[slot] == self.other)
        return Value(self.values[slot], ", ".join(doubts))

    def describe(self) -> str:
        shown = ", ".join(self.values[:6])
        more = f" and {len(self.values) - 6} more" if len(self.values) > 6 else ""
        other = ", or anything else" if self.other is None else f"; anything else counts as {self.other}"
        plain = truth_aliases(self.values)
        aliases = [f"{a} is {value}" for a, value in (self.aliases or {}).items() if plain.get(a) != value]
        spelt = f" ({', '.join(aliases[:4])}{', …' * (len(aliases) > 4)})" * bool(aliases)
        begins = "a category, by codes that begin with " * bool(self.leading)
        return f"{begins}one of {shown}{more}{spelt}{other}"


def numbers(column: str, cells: Sequence[str], *, truths: bool = False) -> Floats:
    """The cells' values, with NaN for the missing. With `truths`, no and yes are 0 and 1."""
    parsed = {cell: number(cell) for cell in set(cells)}
    if truths:
        parsed |= {cell: TRUTHS.get(fold(cell)) for cell, value in parsed.items() if value is None}
    values = [parsed[cell] for cell in cells]
    if None in parsed.values():
        index = values.index(None)
        problem = (
            f"{quoted(cells[index])} is not a number; correct it, or leave the cell empty if it is missing"
        )
        raise CellError(index, column, problem)
    return np.array(values, dtype=np.float64)
