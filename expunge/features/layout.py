"""The shape of an encoded record, which is all that the services know of a schema."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from expunge import limits
from expunge.arrays import GRID, UNIT, Encoded, Floats
from expunge.errors import InputError, Reason


class Shape(StrEnum):
    """What the features of one block can hold."""

    CHOICE = auto()
    """One feature is 1 and the rest are 0."""
    SCALE = auto()
    """A number shared between two neighbouring knots, or 1 in the last feature when it is missing."""
    DENSE = auto()
    """Each feature is anywhere from 0 to 1."""


@dataclass(frozen=True)
class Block:
    """The features of one column, or of one image or text."""

    shape: Shape
    size: int


@dataclass(frozen=True)
class Layout:
    """The blocks of an encoded record, in order."""

    blocks: tuple[Block, ...]

    def __post_init__(self) -> None:
        if not self.blocks or any(b.size < (3 if b.shape is Shape.SCALE else 1) for b in self.blocks):
            raise InputError("a layout needs at least one block, and a scale needs three features")
        if self.width > limits.FEATURES:
            message = f"the records have {self.width:,} features, and the limit is {limits.FEATURES:,}"
            raise InputError(message, Reason.TOO_LARGE)

    def __hash__(self) -> int:
        """Quick, since a layout is part of a cache's key at each prediction."""
        return self.width

    @cached_property
    def width(self) -> int:
        return sum(block.size for block in self.blocks)

    def check(self, encoded: Encoded) -> None:
        """Refuse rows outside the span of synthetic records, for which a Q2 audit has no scores."""
        if encoded.ndim != 2 or encoded.shape[1] != self.width:
            raise InputError(f"a record must have {self.width} features")
        if encoded.size and (encoded.min() < 0 or encoded.max() > UNIT):
            raise InputError("features must lie between 0 and 1")
        if (self.block_sums(encoded) != UNIT).any():
            raise InputError("the features of one column must add up to 1")

    def block_sums(self, rows: NDArray[np.signedinteger]) -> NDArray[np.int64]:
        """Each row's total in each block that is not dense. In a record, each is 1."""
        return np.add.reduceat(rows, self._starts, axis=1, dtype=np.int64)[:, self._summed]

    @cached_property
    def summed_starts(self) -> NDArray[np.intp]:
        """The first feature of each block that is not dense."""
        return self._starts[self._summed]

    @cached_property
    def _summed(self) -> NDArray[np.bool_]:
        return np.array([block.shape is not Shape.DENSE for block in self.blocks])

    def synthesise(self, count: int, rng: np.random.Generator) -> Encoded:
        """Well-formed records of nobody, which use every category and knot about equally."""
        encoded = np.zeros((count, self.width), dtype=np.int16)
        for block, starts in self._groups.items():
            _synthesise(encoded, block, starts, rng)
        return encoded

    @cached_property
    def _groups(self) -> dict[Block, NDArray[np.intp]]:
        groups: dict[Block, list[int]] = {}
        for block, start in zip(self.blocks, self._starts.tolist(), strict=True):
            groups.setdefault(block, []).append(start)
        return {block: np.array(starts) for block, starts in groups.items()}

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        return np.cumsum([0, *(block.size for block in self.blocks[:-1])])

    @property
    def covering_count(self) -> int:
        """How many synthetic records it takes to use every feature at least twice."""
        return max([64, *(2 * block.size for block in self.blocks if block.shape is not Shape.DENSE)])


def design(encoded: Encoded) -> Floats:
    """The matrix φ that models see: the features, then a constant 1 for the bias."""
    matrix = np.ones((len(encoded), encoded.shape[1] + 1))
    np.multiply(encoded, GRID, out=matrix[:, :-1])
    return matrix


def _synthesise(encoded: Encoded, block: Block, starts: NDArray[np.intp], rng: np.random.Generator) -> None:
    """Fill in all the blocks of one shape and size, which start at these features."""
    count = len(encoded)
    if block.shape is Shape.DENSE:
        for start in starts:
            encoded[:, start : start + block.size] = rng.integers(
                0, UNIT, (count, block.size), np.int16, endpoint=True
            )
        return
    slots = rng.permuted(
        (np.arange(count)[:, None] + rng.integers(block.size, size=len(starts))) % block.size, axis=0
    )
    rows, places = np.arange(count)[:, None], starts + slots
    encoded[rows, places] = UNIT
    if block.shape is Shape.SCALE:
        between = slots < block.size - 2
        share = rng.integers(0, UNIT, slots.shape, np.int16) * between
        encoded[rows, places] -= share
        encoded[rows, places + between] += share
