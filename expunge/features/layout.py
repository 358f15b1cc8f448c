"""The shape of an encoded record, which is all that the services know of a schema."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from expunge import limits
from expunge.arrays import GRID, UNIT, Encoded, Floats
from expunge.errors import InputError, Reason
from expunge.features.blocks import Block, Shape, placed
from expunge.features.expansion import SHRINK, Expansion, expand, expanded_blocks, is_crossed

__all__ = ["Block", "Layout", "Shape", "design"]


@dataclass(frozen=True)
class Layout:
    """The blocks of an encoded record, in order, and how a model expands them, if it does."""

    blocks: tuple[Block, ...]
    expansion: Expansion | None = None

    def __post_init__(self) -> None:
        if not self.blocks or any(b.size < (3 if b.shape is Shape.SCALE else 1) for b in self.blocks):
            raise InputError("a layout needs at least one block, and a scale needs three features")
        if (width := max(self.width, self.design_width - 1)) > limits.FEATURES:
            message = f"the records have {width:,} features, and the limit is {limits.FEATURES:,}"
            raise InputError(message, Reason.TOO_LARGE)
        if self.crosses and sum(map(is_crossed, self.blocks)) < 2:
            raise InputError("crosses need two columns of numbers or categories; set crosses = 0")

    def __hash__(self) -> int:
        """Quick, since a layout is part of a cache's key at each prediction."""
        return self.width

    @cached_property
    def width(self) -> int:
        """How many features an encoded record has."""
        return sum(block.size for block in self.blocks)

    @property
    def crosses(self) -> int:
        """How many crosses φ has. They come last, but for the constant."""
        return self.expansion.crosses if self.expansion else 0

    @cached_property
    def design_blocks(self) -> tuple[Block, ...]:
        """The blocks of φ: one in the place of each of the record's, and then any crosses."""
        return expanded_blocks(self.blocks, self.crosses) if self.expansion else self.blocks

    @cached_property
    def design_width(self) -> int:
        """How many columns φ has, with the constant."""
        return sum(block.size for block in self.design_blocks) + 1

    def expand(self, encoded: Encoded) -> Encoded:
        """φ in grid steps, without the constant. With no expansion, that is the encoded record."""
        return expand(self.blocks, self.expansion, encoded) if self.expansion else encoded

    def design(self, encoded: Encoded) -> Floats:
        """The matrix φ that a model with this layout sees."""
        return design(self.expand(encoded))

    def check(self, encoded: Encoded) -> None:
        """Refuse rows outside the span of synthetic records, for which a Q2 audit has no scores."""
        if encoded.ndim != 2 or encoded.shape[1] != self.width:
            raise InputError(f"a record must have {self.width} features")
        if encoded.size and (encoded.min() < 0 or encoded.max() > UNIT):
            raise InputError("features must lie between 0 and 1")
        totals = np.add.reduceat(encoded, self._starts, axis=1, dtype=np.int64)
        if (totals[:, self._summed] != UNIT).any():
            raise InputError("the features of one column must add up to 1")
        if self.expansion and (encoded[:, self._choices] % SHRINK).any():
            raise InputError(f"a category's features must be multiples of {SHRINK}/{UNIT}")

    @cached_property
    def _choices(self) -> NDArray[np.intp]:
        """The features of categories. Rounded as they shrink, they would no longer add up."""
        return np.flatnonzero(
            [block.shape is Shape.CHOICE for block in self.blocks for _ in range(block.size)]
        )

    def block_sums(self, rows: NDArray[np.signedinteger]) -> NDArray[np.int64]:
        """Each row's total in each block of φ that is not dense. In a record, each is 1 / `shrink`."""
        return np.add.reduceat(rows, self._design_starts, axis=1, dtype=np.int64)[:, self._design_summed]

    @property
    def shrink(self) -> int:
        """How many times smaller than in the record a category's features are in φ."""
        return SHRINK if self.expansion else 1

    @cached_property
    def summed_starts(self) -> NDArray[np.intp]:
        """The first feature of each block of φ that is not dense."""
        return self._design_starts[self._design_summed]

    @cached_property
    def _summed(self) -> NDArray[np.bool_]:
        return _summed(self.blocks)

    @cached_property
    def _design_summed(self) -> NDArray[np.bool_]:
        return _summed(self.design_blocks)

    @cached_property
    def _design_starts(self) -> NDArray[np.intp]:
        return _starts(self.design_blocks)

    def synthesise(self, count: int, rng: np.random.Generator) -> Encoded:
        """Well-formed records of nobody, which use every category and knot about equally."""
        encoded = np.zeros((count, self.width), dtype=np.int16)
        for block, starts in self._groups.items():
            _synthesise(encoded, block, starts, rng)
        return encoded

    @cached_property
    def _groups(self) -> dict[Block, NDArray[np.intp]]:
        groups: dict[Block, list[int]] = {}
        for block, start in placed(self.blocks):
            groups.setdefault(block, []).append(start)
        return {block: np.array(starts) for block, starts in groups.items()}

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        return _starts(self.blocks)

    @property
    def covering_count(self) -> int:
        """How many synthetic records it takes to use every feature at least twice."""
        return max([64, *(2 * block.size for block in self.blocks if block.shape is not Shape.DENSE)])


def design(encoded: Encoded) -> Floats:
    """The features as they are, from grid steps, and then a constant 1 for the bias."""
    matrix = np.ones((len(encoded), encoded.shape[1] + 1))
    np.multiply(encoded, GRID, out=matrix[:, :-1])
    return matrix


def _starts(blocks: tuple[Block, ...]) -> NDArray[np.intp]:
    return np.array([start for _, start in placed(blocks)])


def _summed(blocks: tuple[Block, ...]) -> NDArray[np.bool_]:
    return np.array([block.shape is not Shape.DENSE for block in blocks])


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
