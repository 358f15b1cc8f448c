"""How a site checks the rounds of a centrally private kind.

The lead's noise is secret, and the sites must not see the totals without it, so no site can take the step
itself. It holds the lead to the number of noisy rounds, to one exact round after them, and to short steps.
"""

import math

import numpy as np

from expunge.arrays import Arrays
from expunge.models.kind import Kind
from expunge.models.rounds import FINISHED, Objection, RoundChecks, Terms

# The width of φ. It is in every broadcast of the noisy phase, and in no other.
WIDTH = "noisy_width"


class PrivateChecks(RoundChecks):
    """`longest_step` is the most that one round moves any entry of `theta`."""

    def __init__(self, kind: Kind, terms: Terms, noisy_rounds: int, longest_step: float = math.inf) -> None:
        super().__init__(kind, terms)
        self.most_rounds, self._noisy_left, self._longest = noisy_rounds + 1, noisy_rounds - 1, longest_step

    def follow(self, last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
        if WIDTH not in last:
            raise Objection(FINISHED)
        if WIDTH not in broadcast:
            return {}
        self._noisy_left -= 1
        if self._noisy_left < 0:
            raise Objection("it asks for more noisy rounds than the model has")
        if (theta := broadcast.get("theta")) is not None:
            before = last.get("theta")
            if before is None or before.shape != theta.shape or np.abs(theta - before).max() > self._longest:
                raise Objection("its θ is further than any step could go")
        return {}
