"""The random numbers behind a model's releases, from one version to the next.

Each version's draws are standard normal. If they were independent, whoever saw many versions on each side of
an erasure could average the noise away. So a share of their variance comes from a *slow part*, which changes
little between versions and which averaging hardly reduces. The rest is new each time, and hides the step
between two neighbouring versions.
"""

import math

import numpy as np
import scipy

from expunge.arrays import Floats
from expunge.noise import Noise

SLOW_SHARE = 0.4
# The correlation between the slow parts of two neighbouring versions.
SLOW_CORRELATION = 0.9


def correlation(lags: Floats) -> Floats:
    """Between the draws of two versions that are this far apart."""
    return np.where(lags == 0, 1.0, SLOW_SHARE * SLOW_CORRELATION ** np.abs(lags))


def normal(source: Noise, count: int) -> Floats:
    """Independent standard normal numbers."""
    return np.asarray(scipy.special.ndtri(source.uniform(count)))


def slow_part_of(draws: Floats, source: Noise) -> Floats:
    """A slow part that fits these standard draws, for a version whose own is not known."""
    return _correlated(draws, math.sqrt(SLOW_SHARE), source)


def following(slow: Floats, source: Noise) -> tuple[Floats, Floats]:
    """The next version's standard draws and slow part, given this version's slow part."""
    slow = _correlated(slow, SLOW_CORRELATION, source)
    return _correlated(slow, math.sqrt(SLOW_SHARE), source), slow


def _correlated(given: Floats, by: float, source: Noise) -> Floats:
    return by * given + math.sqrt(1 - by**2) * normal(source, len(given))
