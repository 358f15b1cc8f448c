"""The expansion as the protocol defines it, worked out apart from the code that the services use."""

import hashlib
import math
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Encoded
from expunge.features.blocks import Shape
from expunge.features.layout import Layout

_Whole = NDArray[np.int64]
# A term of a cross: its multiplier, and the column and the split of each factor.
_Term = tuple[int, list[tuple[int, int]]]
_ROWS = 8_192


def expanded(layout: Layout, encoded: Encoded) -> Encoded:
    """1024 φ without the constant, a row for each of these records."""
    if not (expansion := layout.expansion):
        return encoded
    columns = sum(block.shape is not Shape.DENSE and block.size > 1 for block in layout.blocks)
    numbers = _numbers(f"{expansion.seed}", 21 * expansion.crosses)
    terms = [_term(numbers[7 * n : 7 * n + 7], n % 3 == 2, columns) for n in range(3 * expansion.crosses)]
    batches = (encoded[start : start + _ROWS] for start in range(0, max(1, len(encoded)), _ROWS))
    return np.vstack([np.array([*_features(layout, expansion.seed, terms, rows)]).T for rows in batches])


def _features(layout: Layout, seed: int, terms: list[_Term], rows: Encoded) -> Iterator[Encoded]:
    """Each feature in turn, for all the rows."""
    start, splits = 0, list[Encoded]()
    columns = sum(block.shape is not Shape.DENSE and block.size > 1 for block in layout.blocks)
    for block in layout.blocks:
        own, start = rows[:, start : start + block.size].astype(np.int64), start + block.size
        position = own @ np.arange(block.size)
        if block.shape is Shape.DENSE:
            features = list(own.T)
        elif block.shape is Shape.CHOICE:
            features = list(own.T // 4)
            if block.size > 1:
                splits.append(_choice_splits(position // 1024, block.size, f"{seed}/{len(splits)}"))
        else:
            bins, missing = block.size - 2, own[:, -1]
            ramps = (own[:, knot:-1].sum(axis=1) - (1024 - missing) // 2 for knot in range(1, bins + 1))
            features = [feature // 4 for feature in (*ramps, missing)]
            splits.append(_scale_splits(position, bins, columns) * (missing < 1024))
        yield from (feature.astype(np.int16) for feature in features)
    for first in range(0, len(terms), 3):
        total = np.full(len(rows), 64, np.int16)
        for multiplier, factors in terms[first : first + 3]:
            total += multiplier * math.prod(splits[column][split] for column, split in factors)
        yield total // 128


def _numbers(name: str, count: int) -> tuple[int, ...]:
    return struct.unpack(
        f"<{count}I", hashlib.shake_256(f"expunge/v1/crosses/{name}".encode()).digest(4 * count)
    )


def _term(u: tuple[int, ...], is_third: bool, columns: int) -> _Term:
    left, count = list(range(columns)), 3 if is_third and columns > 2 else 2
    factors = [(left.pop(u[n] % len(left)), u[3 + n] % 32) for n in range(count)]
    return (16 if count == 2 else 1) * (-1 if u[6] % 2 else 1), factors


def _scale_splits(position: _Whole, bins: int, columns: int) -> Encoded:
    level = np.minimum(160, (160 * position + 512 * bins) // (1024 * bins))
    split = np.arange(32)[:, None]
    distance = level - 5 * split - 2
    value = np.where((columns <= 6 and bins >= 4) & (split % 2 == 0), 24 - np.abs(distance), distance)
    return np.array(value.clip(-16, 16) // (2 if bins == 1 else 1), np.int16)


def _choice_splits(places: _Whole, size: int, name: str) -> Encoded:
    numbers, splits = _numbers(name, size), []
    for split in range(32):
        values = np.array([8 if number >> split & 1 else -8 for number in numbers])
        if len(set(values)) == 1:
            values[0] *= -1
        splits.append(values[places])
    return np.array(splits, np.int16)
