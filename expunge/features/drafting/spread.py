"""Public figures for how widely a number varies, and about what, which no one subject decides."""

import math

import numpy as np

from expunge import noise
from expunge.arrays import Floats
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy

# With fewer subjects, too few would lie between those who are set aside.
_ENOUGH = 6 * LEAST_SUBJECTS
# Of the logarithm. One subject among the outermost ten moves that by about half as much.
_DEVIATION = 0.1


def draft_spread(values: Floats) -> float | None:
    """About the standard deviation of the values, which are a subject each, as a round power of √2.

    At each end, ten or more values are first moved in to the next one. It is None if there are too few
    subjects, or nearly all have the same value.
    """
    noisy, ordered = Noisy(len(values)), np.sort(values)
    if len(values) < noisy.threshold(_ENOUGH):
        return None
    low, high = (noisy.ranked(end, LEAST_SUBJECTS) for end in (ordered, ordered[::-1]))
    if low == high:
        return None
    logarithm = noise.source().gaussian(np.log([values.clip(low, high).std()]), _DEVIATION)[0]
    return float(f"{math.sqrt(2) ** round(logarithm / math.log(math.sqrt(2))):.2g}")


def draft_centre(values: Floats, spread: float) -> float:
    """About the median, as a multiple of the power of two that is two to four times their `spread`."""
    noisy, step = Noisy(len(values)), 2.0 ** math.ceil(math.log2(2 * spread))
    return round(noisy.ranked(np.sort(values), (len(values) - noisy.width) / 2) / step) * step
