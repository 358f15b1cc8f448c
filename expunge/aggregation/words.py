"""Numbers as 64-bit words, whose sums are exact and do not depend on their order.

A *whole* number is one word, in two's complement. Any other is a multiple of 2⁻⁶⁴ in two words, the low one
first. An array of words has a row for each number. Sums would wrap, so an addend is held to its share
of the range.
"""

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Floats
from expunge.errors import InputError, Reason

Words = NDArray[np.uint64]


def encode(values: Floats, *, whole: bool, addends: int) -> Words:
    """A vector as words. Raises `InputError` if so many could overflow, or it is not whole as said."""
    if not max(values.max(initial=0), -values.min(initial=0)) < 2.0**62 / addends:
        raise InputError("a site's sums are too large to be added up exactly", Reason.TOO_LARGE)
    if whole:
        integers = values.astype(np.int64)
        if not np.array_equal(integers, values):
            raise InputError("this kind of model must sum whole numbers, and has not")
        return integers.view(np.uint64)[:, None]
    fractions, units = np.modf(np.abs(values))
    words = np.column_stack([np.rint(fractions * 2.0**64).astype(np.uint64), units.astype(np.uint64)])
    negated = np.zeros_like(words)
    subtract(negated, words)
    return np.where(values[:, None] < 0, negated, words)


def decode(words: Words) -> Floats:
    """The numbers that the words stand for, to within a rounding of float64."""
    signed = words.view(np.int64)
    if words.shape[1] == 1:
        return signed[:, 0].astype(np.float64)
    # With the low word signed too, a small negative number is not the difference of two large ones.
    return np.asarray((signed[:, 1] + (signed[:, 0] < 0)) + signed[:, 0] * 2.0**-64)


def add(total: Words, addend: Words) -> None:
    """Add in place, modulo 2⁶⁴ or 2¹²⁸."""
    total += addend
    if total.shape[1] == 2:
        total[:, 1] += total[:, 0] < addend[:, 0]


def subtract(total: Words, subtrahend: Words) -> None:
    """Subtract in place, modulo 2⁶⁴ or 2¹²⁸."""
    if total.shape[1] == 2:
        total[:, 1] -= total[:, 0] < subtrahend[:, 0]
    total -= subtrahend
