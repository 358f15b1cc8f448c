"""Noise in the stored sums of text.

Many words have one user, and such a word's row of a matrix of pairs is that person's message. So training
adds *offsets* to the sums that involve words, once. They are whole numbers that do not depend on any record,
so an erasure still leaves exactly a rebuild's sums plus the offsets. The controller draws them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import Field

from expunge.arrays import UNIT, Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.models.kind import OFFSET, Kind
from expunge.models.releases import Noisy
from expunge.noise import Noise

# A message stands out of the noise once its words outnumber σ√d, so σ is chosen for this many words.
HIDDEN_WORDS = 32
# The range of the default σ. Less would show single rows, and more would cost too much accuracy.
LEAST_SIZE, MOST_SIZE = 0.7, 2.0
# A state that has offsets has this array too, which is their standard deviation.
TEXT_NOISE = "text_noise"
UNPROTECTED = "To store the messages readably all the same, set text_noise = 0"


@dataclass(frozen=True)
class TextDraws:
    """Draws offsets in grid units. `size` is their standard deviation, where one record adds 1."""

    text: NDArray[np.bool_]
    """Which features of φ are words."""
    size: float
    source: Noise

    def words(self, columns: int = 1, scale: float | Floats = 1.0) -> Floats:
        """For sums of φ times a number of about this scale: a row a feature, which is 0 but for words."""
        drawn = np.zeros((len(self.text), columns))
        drawn[self.text] = self._normal((int(self.text.sum()), columns))
        return np.asarray(np.rint(drawn * (scale * UNIT)) + 0.0)

    def pairs(self) -> Floats:
        """For Σφφᵀ: a symmetric matrix, which is 0 where neither feature is a word."""
        drawn = np.zeros((len(self.text),) * 2)
        chosen = np.tril(self.text[:, None] | self.text)
        drawn[chosen] = np.rint(self._normal((int(chosen.sum()),)) * UNIT**2)
        return drawn + np.tril(drawn, -1).T

    def with_penalty(self, pairs: Floats, terms: int = 1) -> Floats:
        """A sum of so many `pairs`, with its diagonal raised until it has no negative eigenvalue.

        The Hessian then stays positive definite whoever is erased. Among d words the eigenvalues reach
        −2σ√d, and λ rises by a little more. The other features get only what their pairs with words need.
        """
        words, others = np.flatnonzero(self.text), np.flatnonzero(~self.text)
        raised, step = pairs.copy(), UNIT**2
        raised[words, words] += math.ceil(self.size * terms**0.5 * (2.3 * len(words) ** 0.5 + 6)) * step
        factor = np.linalg.cholesky(raised[np.ix_(words, words)])
        linked = scipy.linalg.solve_triangular(factor, raised[np.ix_(words, others)], lower=True)
        raised[others, others] += math.ceil(np.linalg.eigvalsh(linked.T @ linked)[-1] / step) * step
        return raised

    def _normal(self, shape: tuple[int, ...]) -> Floats:
        return np.asarray(self.size * scipy.special.ndtri(self.source.uniform(shape)))


@dataclass(frozen=True, kw_only=True)
class KeepsPairs(Kind):
    """The state has an entry for each pair of features. On text it is refused, unless it has `offsets`."""

    text_noise: Annotated[float, Field(ge=0, le=100)] | None = None
    """The standard deviation of the offsets. By default it is from 0.7 to 2, or 0 if `noise` is 0."""

    def offset_size(self, words: float) -> float:
        """`text_noise` or its default, for a model in which about so many word features are in use."""
        if self.text_noise is not None:
            return self.text_noise
        if isinstance(self, Noisy) and not self.noise:
            return 0.0
        return min(MOST_SIZE, max(LEAST_SIZE, HIDDEN_WORDS / math.sqrt(words)))

    def offset_size_for(self, text: NDArray[np.bool_], subjects: float) -> float:
        """`offset_size` for a model with these words among its features, and so many subjects."""
        return self.offset_size(max(1, min(int(text.sum()), subjects)))

    def check_text(self) -> None:
        """Raises `InputError` if offsets cannot hide the messages in this model."""
        raise InputError(
            f"the state of a {self.name} model would give back the messages in a text column. Use an exact, "
            f"ls-svm, newton-logistic or naive-bayes model, or leave the column out. {UNPROTECTED}",
            Reason.NOT_ALLOWED,
        )

    def offsets(self, draws: TextDraws, classes: Sequence[str]) -> Arrays:
        """What to add to each array of the trained state. A kind that passes `check_text` gives this."""
        raise NotImplementedError


def needs_offsets(kind: Kind, text: NDArray[np.bool_]) -> bool:
    """Whether a new model with these words among its features gets offsets. Raises as `check_text` does."""
    if not (isinstance(kind, KeepsPairs) and text.any() and kind.offset_size(1)):
        return False
    kind.check_text()
    return True


def given_offsets(
    kind: Kind, text: NDArray[np.bool_], classes: Sequence[str], source: Noise, subjects: float = math.inf
) -> Arrays:
    """The given arrays that make training add this model's offsets, if it needs any.

    Few `subjects` leave most features unused, and an attacker ignores those, so they need larger offsets.
    """
    if not (isinstance(kind, KeepsPairs) and needs_offsets(kind, text)):
        return {}
    size = kind.offset_size_for(text, subjects)
    offsets = kind.offsets(TextDraws(text, size, source), classes) | {TEXT_NOISE: np.array(size)}
    return {OFFSET + name: array for name, array in offsets.items()}
