"""Expanding an encoded record into the features of a smooth model with interactions.

A number becomes *ramps*, one a bin, so that the penalty falls on the slopes. *Crosses* follow:
sums of products of soft splits of the columns, which are drawn from a public seed. It is all done in whole
numbers, and so is the same on any machine. docs/reference/protocol.md gives each step.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, with_config

from expunge import limits
from expunge.arrays import UNIT, Encoded
from expunge.features.blocks import Block, Shape, placed

SHRINK = 4
"""Ramps and categories are this much smaller than 1, which makes their penalty 16 λ."""
# A column has so many splits. A number's rise from −_FULL to _FULL over a fifth of its _LEVELS.
_SPLITS, _FULL, _LEVELS = 32, 16, 160
# Few columns leave many crosses for each pair, and so room for finer detail. Every other split of a number
# with enough bins then falls again: it is positive within _BAND levels of its middle.
_COLUMNS_FOR_BANDS, _BINS_FOR_BANDS, _BAND = 6, 4, 24
# How many splits are multiplied in each term of a cross.
_TERMS = (2, 2, 3)
CROSS_SHIFT = 7
"""A cross's terms are added up, and divided by 2 to this power."""
# Rows that are crossed at once, so that the work stays in the processor's cache.
_ROWS = 128


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Expansion:
    """Which crosses follow the ramps. With one seed, fewer crosses are the first of more."""

    crosses: Annotated[int, Field(ge=0, le=limits.FEATURES)] = 0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


def is_crossed(block: Block) -> bool:
    """Whether a block is a number, or a category with a choice of values."""
    return block.shape is not Shape.DENSE and block.size > 1


def expanded_blocks(blocks: Sequence[Block], crosses: int) -> tuple[Block, ...]:
    """The blocks of the expanded features: one in the place of each of the record's, and then the crosses."""
    kept = (Block(Shape.DENSE, b.size - 1) if b.shape is Shape.SCALE else b for b in blocks)
    return (*kept, *[Block(Shape.DENSE, crosses)] * bool(crosses))


def expand(blocks: tuple[Block, ...], expansion: Expansion, encoded: Encoded) -> Encoded:
    """The expanded features of well-formed records, in grid steps. Some are negative."""
    plan = plan_for(blocks, expansion)
    expanded = np.empty((len(encoded), len(plan.sources) + expansion.crosses), np.int16)
    for start in range(0, len(encoded), _ROWS):
        rows, own = encoded[start : start + _ROWS], expanded[start : start + _ROWS]
        own[:, : len(plan.sources)] = plan.smooth(rows)
        if expansion.crosses:
            own[:, len(plan.sources) :] = plan.cross(rows).T
    return expanded


class Plan:
    """Tables with which all the blocks are expanded at once, so that a single record is quick too."""

    def __init__(self, blocks: tuple[Block, ...], expansion: Expansion) -> None:
        places = placed(blocks)
        features = [
            (block, start, feature)
            for block, start in places
            for feature in range(start + (block.shape is Shape.SCALE), start + block.size)
        ]
        self.sources = np.array([feature for _, _, feature in features])
        self._shifts = np.array([0 if b.shape is Shape.DENSE else 2 for b, _, _ in features], np.int16)
        ramps = [
            (place, feature, start + block.size - 1)
            for place, (block, start, feature) in enumerate(features)
            if block.shape is Shape.SCALE and feature < start + block.size - 1
        ]
        self._ramps, self._knots, self._markers = np.array(ramps, np.intp).reshape(-1, 3).T
        if expansion.crosses:
            self._draw([(block, start) for block, start in places if is_crossed(block)], expansion)

    def smooth(self, rows: Encoded) -> Encoded:
        """A ramp is the weight at its upper knot and beyond, less a half. A missing number's are all 0."""
        features, totals = rows[:, self.sources], rows.cumsum(axis=1, dtype=np.int32)
        beyond = totals[:, self._markers - 1] - totals[:, self._knots - 1]
        features[:, self._ramps] = beyond - (UNIT - rows[:, self._markers]) // 2
        return np.asarray(features >> self._shifts, np.int16)

    def splits(self, rows: Encoded) -> Encoded:
        """Each column's splits and then a constant, a column a record. `factors` numbers these rows."""
        positions = np.add.reduceat(rows[:, self._crossed] * self._numbers, self._starts, axis=1)
        levels = (positions * _LEVELS + self._lengths // 2) // self._lengths
        states = np.where(
            self._is_number & (positions <= self._lengths), levels, positions // UNIT + self._after
        )
        splits = self._splits[(states + self._offsets).T].transpose(0, 2, 1).reshape(-1, len(rows))
        return np.vstack([splits, np.full((1, len(rows)), _FULL, np.int16)])

    def cross(self, rows: Encoded) -> Encoded:
        """The crosses, a column a record."""
        splits = self.splits(rows)
        total = np.full((self.signs.shape[1], len(rows)), 1 << (CROSS_SHIFT - 1), np.int16)
        for (first, second, third), signs in zip(self.factors, self.signs, strict=True):
            total += splits[first] * splits[second] * splits[third] * signs
        return np.asarray(total >> CROSS_SHIFT, np.int16)

    def _draw(self, places: Sequence[tuple[Block, int]], expansion: Expansion) -> None:
        blocks = [block for block, _ in places]
        sizes = np.array([block.size for block in blocks])
        self._crossed = np.concatenate([start + np.arange(block.size) for block, start in places])
        self._numbers = np.concatenate([np.arange(size) for size in sizes])
        self._starts = sizes.cumsum() - sizes
        self._is_number = np.array([block.shape is Shape.SCALE for block in blocks])
        self._lengths = np.maximum(sizes - 2, 1) * UNIT
        # A category's state is its slot. A number's is its level, or one after the last when it is missing.
        self._after = self._is_number * (_LEVELS + 2 - sizes)
        tables = [_splits(block, expansion.seed, place, len(blocks)) for place, block in enumerate(blocks)]
        self._splits = np.vstack(tables).astype(np.int16)
        self._offsets = np.cumsum([0, *map(len, tables[:-1])])
        self.factors, self.signs = _terms(len(blocks), expansion)


plan_for = lru_cache(32)(Plan)


def _words(count: int, *name: object) -> NDArray[np.int64]:
    stream = hashlib.shake_256("/".join(map(str, ("expunge/v1/crosses", *name))).encode())
    return np.frombuffer(stream.digest(4 * count), "<u4").astype(np.int64)


def _splits(block: Block, seed: int, place: int, columns: int) -> NDArray[np.int64]:
    """The value of each split, a row a state. A category's are halved, as are a single bin's."""
    if block.shape is Shape.SCALE:
        above = np.arange(_LEVELS + 1)[:, None] - (_LEVELS // _SPLITS * np.arange(_SPLITS) + 2)
        if block.size - 2 >= _BINS_FOR_BANDS and columns <= _COLUMNS_FOR_BANDS:
            above[:, ::2] = _BAND - np.abs(above[:, ::2])
        return np.vstack([above.clip(-_FULL, _FULL) >> (block.size == 3), np.zeros(_SPLITS, np.int64)])
    bits = _words(block.size, seed, place)[:, None] >> np.arange(_SPLITS) & 1
    bits[0] ^= (bits == bits[0]).all(axis=0)
    return np.asarray(bits * _FULL - _FULL // 2)


def _terms(columns: int, expansion: Expansion) -> tuple[NDArray[np.int64], NDArray[np.int16]]:
    """For each term of each cross, the numbers of three splits, where −1 is the constant, and a sign."""
    words = _words(expansion.crosses * len(_TERMS) * 7, expansion.seed).reshape(-1, len(_TERMS), 7).T
    # Each column is chosen among those that are left.
    first, second, third = (words[place] % max(1, columns - place) for place in range(3))
    second += second >= first
    third += third >= np.minimum(first, second)
    third += third >= np.maximum(first, second)
    factors = np.stack([first, second, third]) * _SPLITS + words[3:6] % _SPLITS
    factors[2, np.minimum(_TERMS, columns) < 3] = -1
    return factors.transpose(1, 0, 2), (1 - 2 * (words[6, :, :, None] % 2)).astype(np.int16)
