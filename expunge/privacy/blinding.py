"""Hiding records in a random vector, whose score still shows whether theirs are right.

A *vector* is a row of whole numbers: those of φ, with the constant last, in grid steps. A *blind* is a random
one. If scores are linear, score(blind + Σ cᵢ recordᵢ) = score(blind) + Σ cᵢ score(recordᵢ), and whoever sees
only the sum cannot tell which records are in it. Every sum here is exact, so its low bits show nothing.
"""

import math

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import GRID, UNIT, Encoded, Floats
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.privacy import noise

Vectors = NDArray[np.int64]

# A coefficient's size is from half of this up to this.
COEFFICIENT = 1 << 12
# A blind's standard deviation is 2¹³ times the most that one record adds to a feature.
BLIND = (1 << 13) * COEFFICIENT * UNIT
# No entry of a vector is larger, so a double holds it exactly, and a block's total fits 64 bits.
LARGEST = 1 << 50

_COEFFICIENTS: Floats = np.r_[-COEFFICIENT : -COEFFICIENT // 2, COEFFICIENT // 2 : COEFFICIENT].astype(float)


def draw_blinds(layout: Layout, count: int) -> Vectors:
    """Secure random vectors in the span of well-formed records, where a Q2 auditor knows the weights."""
    blinds = np.rint(noise.source().gaussian(np.zeros((count, layout.design_width)), BLIND)).astype(np.int64)
    blinds[:, -1] *= layout.shrink
    blinds[:, layout.summed_starts] += blinds[:, -1:] // layout.shrink - layout.block_sums(blinds[:, :-1])
    return blinds


def check_vectors(layout: Layout, vectors: Vectors) -> None:
    """Raises `InputError` unless each is a combination of well-formed records, and not too large."""
    if vectors.min() < -LARGEST or vectors.max() > LARGEST:
        raise InputError("a vector's entries must lie between -2^50 and 2^50")
    if (layout.block_sums(vectors[:, :-1]) * layout.shrink != vectors[:, -1:]).any():
        raise InputError("in a vector, the features of one column must add up to the constant")


def coefficients_from(random: bytes) -> Floats:
    """One for each two bytes: u is those, little-endian, modulo 4096, and gives u − 4096 or else u."""
    return _COEFFICIENTS.take(np.frombuffer(random, "<u2"), mode="wrap")


def draw_coefficients(count: int) -> Floats:
    """Secret coefficients."""
    return coefficients_from(noise.source().random_bytes(2 * count))


def draw_mixture() -> Vectors:
    """Secret s and t for sa + tb, a sum of two blinds that may be shown beside a + b + Σ dᵢ recordᵢ.

    That sum gives away a + b modulo s − t, and with it the records, so the two differ by 1. They are small,
    because it leaves a + b uncertain by only a blind's size over ‖(s, t)‖.
    """
    smaller, order = divmod(noise.source().random_bytes(1)[0] % 16, 2)
    return np.array([1 + smaller + order, 2 + smaller - order])


def combine(blind: Vectors, coefficients: Floats, expanded: Encoded) -> Vectors:
    """blind + Σ cᵢ recordᵢ, for records that `Layout.expand` gave. The sum is exact in doubles."""
    combined = blind.copy()
    combined[:-1] += (coefficients @ expanded).astype(np.int64)
    combined[-1] += int(coefficients.sum()) * UNIT
    return combined


def score_vectors(vectors: Vectors, weights: Floats) -> Floats:
    """What a linear model gives for vectors. For a record's, that is φᵀW."""
    return (vectors * GRID) @ weights


def length(vector: Vectors) -> float:
    """A vector's Euclidean length, on the scale of φ. Rounding in its scores grows with this."""
    scaled = vector * GRID
    return math.sqrt(scaled @ scaled)
