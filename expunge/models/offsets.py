"""All of a model's offsets: the noise that training adds once to its sums of text and of crosses."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Arrays
from expunge.features.layout import Layout
from expunge.models.cross_noise import CROSS_NOISE, KeepsCrosses
from expunge.models.kind import OFFSET, Kind
from expunge.models.text_noise import TEXT_NOISE, KeepsPairs, given_offsets, needs_offsets
from expunge.noise import Noise

MARKS = frozenset({TEXT_NOISE, CROSS_NOISE})
"""The arrays that say that a state has offsets, and how large. No record changes them."""


def offset_marks(kind: Kind, layout: Layout, text: NDArray[np.bool_], subjects: float = math.inf) -> Arrays:
    """The given arrays for a new model's `MARKS`, if it gets offsets. Raises as `check_text` does."""
    sizes = {}
    if isinstance(kind, KeepsPairs) and needs_offsets(kind, text):
        sizes[TEXT_NOISE] = kind.offset_size_for(text, subjects)
    if isinstance(kind, KeepsCrosses) and (size := kind.cross_offset_size(layout)):
        sizes[CROSS_NOISE] = size
    return {OFFSET + name: np.array(size) for name, size in sizes.items()}


def all_offsets(
    kind: Kind,
    layout: Layout,
    text: NDArray[np.bool_],
    classes: Sequence[str],
    source: Noise,
    subjects: float = math.inf,
) -> Arrays:
    """The given arrays that make training add a model's offsets and marks. `text` marks the words in φ."""
    given = given_offsets(kind, text, classes, source, subjects) | offset_marks(kind, layout, text, subjects)
    if isinstance(kind, KeepsCrosses) and OFFSET + CROSS_NOISE in given:
        given[OFFSET + "gram"] = given.get(OFFSET + "gram", 0.0) + kind.cross_offsets(layout, source)
    return given
