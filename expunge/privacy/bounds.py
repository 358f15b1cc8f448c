"""Bounding what one subject can contribute. Every sensitivity in this package is that of a whole subject."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.models.kind import Rows

Indices = NDArray[np.int64]


def subject_numbers(subjects: ArrayLike, rows: int) -> Indices:
    """A number a row, equal where the names are. Raises `InputError` unless each row has a name."""
    names = np.asarray(subjects)
    if names.shape != (rows,):
        raise InputError(f"subjects must name one subject for each of the {rows:,} rows")
    return np.unique(names.astype(np.str_), return_inverse=True)[1]


def owners(rows: Rows) -> tuple[Indices, int]:
    """Each row's subject, numbered from 0 without gaps, and the number of subjects."""
    if rows.subjects is None:
        return np.arange(len(rows.labels)), len(rows.labels)
    names, numbers = np.unique(rows.subjects, return_inverse=True)
    return numbers, len(names)


def shares(rows: Rows) -> Floats:
    """A weight a row, such that each subject's weights add up to 1."""
    numbers, _ = owners(rows)
    return np.asarray(1 / np.bincount(numbers)[numbers])


Bounds = tuple[ArrayLike, ArrayLike]


def edges(bounds: Bounds, width: int) -> tuple[Floats, Floats]:
    """The low and the high bound of each column."""
    message = f"bounds must be (low, high), each one finite number or {width}, with low below high"
    try:
        low, high = (np.broadcast_to(np.asarray(edge, dtype=np.float64), width) for edge in bounds)
    except (TypeError, ValueError):
        raise InputError(message) from None
    if not (np.isfinite([low, high]).all() and (low < high).all()):
        raise InputError(message)
    return low, high


def scaled(values: Floats, low: Floats, high: Floats) -> Floats:
    """The values clipped to the bounds, which become 0 and 1."""
    return (np.clip(values, low, high) - low) / (high - low)
