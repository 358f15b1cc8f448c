"""Counts and ranks of subjects with secure noise, so that no one subject decides what follows from them.

The noise is uniform over `width` subjects, and is drawn afresh for each question. One subject more or fewer
moves a count or a rank by one, and so changes the chance of any answer by at most 1 / `width`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from expunge import noise
from expunge.arrays import Floats

LEAST_SUBJECTS = 10
"""Nothing is drafted that fewer subjects than this would use, whatever the noise."""
_NARROWEST, _WIDEST = 4.0, 20.0


@dataclass(frozen=True)
class Noisy:
    """Noisy answers about this many subjects. A small table gets less noise, or none of it would be kept."""

    subjects: float
    least: float = LEAST_SUBJECTS
    """Where a threshold starts, unless it is given another start."""

    @property
    def width(self) -> float:
        """An eighth of the subjects, from 4 to 20."""
        return min(_WIDEST, max(_NARROWEST, self.subjects / 8))

    def threshold(self, least: float | None = None) -> int:
        """A whole number, never below `least`. A count's chance of reaching it rises evenly from there."""
        return int((self.least if least is None else least) + self._draw())

    def any(self, count: float) -> bool:
        """Whether a count is above zero, which is never said of zero, and seldom of one."""
        return count >= self.threshold(1)

    def about(self, count: float) -> float:
        """The count, give or take half the width."""
        return count + self._draw() - self.width / 2

    def ranked(self, ordered: Floats, place: float) -> float:
        """One of the values, which are a subject each: that at index `place`, or up to the width later."""
        return float(ordered[min(self.threshold(max(place, 0)), len(ordered) - 1)])

    def commonest(self, counts: Mapping[str, int]) -> str:
        """A value with about the highest count, by the exponential mechanism."""
        gumbel = -np.log(-np.log(noise.source().uniform(len(counts))))
        return list(counts)[int((np.array(list(counts.values())) + gumbel * self.width / 4).argmax())]

    def _draw(self) -> float:
        return self.width * float(noise.source().uniform(1)[0])
