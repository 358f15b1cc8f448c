"""Releases of the kinds that count and average: the sums get the noise, and the weights follow from them.

Every served number is then a function of noisy sums alone, so no combination of them is free of noise.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.models.kind import State
from expunge.models.releases import Noisy
from expunge.models.summation import AddsUp

# In records. A count that other sums are divided by gets only this, since its error is in all of them.
LEAST_DEVIATION = 2.0


class NoisySums(AddsUp, Noisy):
    """The release is `weights` of the state with noise in its sums. Most kinds need only name `counted`."""

    noise_scale = 1.5
    counted: ClassVar[tuple[str, ...]] = ()
    """The arrays that `weights` reads, each entry of which is a number of records."""

    def deviations(self, state: State) -> Arrays:
        """For each array that `weights` reads, the noise that a draw of 1 adds to each entry."""
        return {name: count_deviation(state.arrays[name]) for name in self.counted}

    def nearest_possible(self, noisy: Arrays) -> Arrays:
        """The noisy sums, moved into the range that `weights` takes. True sums must stay as they are."""
        return {name: array.clip(0) for name, array in noisy.items()}

    def draw_count(self, state: State) -> int:
        return sum(array.size for array in self.deviations(state).values()) if state.classes else 0

    def release(self, state: State, draws: Floats) -> Floats:
        if not state.classes:
            return self.weights(state)
        noisy, start = {}, 0
        for name, deviation in self.deviations(state).items():
            own = draws[start : (start := start + deviation.size)].reshape(deviation.shape)
            noisy[name] = state.arrays[name] + deviation * own
        return self.weights(replace(state, arrays=state.arrays | self.nearest_possible(noisy)))


def count_deviation(variance: Floats) -> Floats:
    """A sum's own sampling error, given as its variance, plus `LEAST_DEVIATION` in quadrature."""
    return np.asarray(np.sqrt(variance.clip(0) + LEAST_DEVIATION**2))
