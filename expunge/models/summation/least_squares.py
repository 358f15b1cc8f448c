"""Two more models of the Gram matrix: ridge regression and the least-squares SVM."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.linalg import blas

from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import InputError, Reason
from expunge.features.drafting.spread import draft_centre, draft_spread
from expunge.features.layout import Layout
from expunge.models.capabilities import Regresses
from expunge.models.kind import Rows, State
from expunge.models.releases import ScalesToLabels
from expunge.models.seal_sums import SCORES
from expunge.models.settings import Positive
from expunge.models.summation import refuse_overflow, triangles
from expunge.models.summation.exact import Exact
from expunge.models.text_noise import UNPROTECTED, TextDraws
from expunge.noise import Noise

# A target is written as four digits, each at most 2¹⁵ in size, and each digit has its own sum.
# Prices and probabilities then both fit, with no scale learnt from the data.
PLACES = 2.0 ** np.array([24, 8, -8, -24])
LARGEST_DIGIT = 2.0**15
_LARGEST = float(LARGEST_DIGIT * PLACES[0])
# The share of λ that a free intercept keeps, so that the Hessian of nobody is not singular.
INTERCEPT_SHARE = 2.0**-20


@dataclass(frozen=True, kw_only=True)
class Ridge(Exact, Regresses, ScalesToLabels):
    """Regression on labels that are numbers. Its one score column is the prediction."""

    name = "ridge"
    metric = "R²"
    drafted = frozenset({"spread", "centre"})
    expanded_settings: ClassVar = {"free_intercept": True}

    spread: Positive | None = None
    """The labels' standard deviation, roughly. It is public, and the noise is in proportion to it."""
    centre: Annotated[float, Field(gt=-_LARGEST, lt=_LARGEST)] | None = None
    """A public figure near the labels. It is taken from each, to keep the intercept small."""
    free_intercept: bool = field(default=False, repr=False)
    """Leave the constant's weight unpenalised, so that labels far from 0 are fitted as well as any."""

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        return ("value",)

    def targets(self, rows: Rows, classes: Sequence[str]) -> Floats:
        return np.asarray(np.rint(_numbers(rows.labels, self.centre) / PLACES[-1])[:, None] * PLACES[-1])

    def label_sums(self, encoded: Floats, rows: Rows, classes: Sequence[str]) -> Arrays:
        rest, digits = self.targets(rows, classes) - (self.centre or 0.0), []
        for place in PLACES:
            digits.append(np.rint(rest / place))
            rest = rest - digits[-1] * place
        moments = encoded.T @ np.hstack(digits)
        return {"moments": moments[:, :, None], "counts": np.array([float(len(rest))])}

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        # By Cauchy-Schwarz, a feature's Σ|φ| is at most √(n·Σφ²).
        squares = triangles.diagonal(total["gram"]).max()
        refuse_overflow(np.sqrt(total["counts"].clip(0) * squares) * LARGEST_DIGIT)
        return super().advance(classes, broadcast, total)

    def check_text(self) -> None:
        super().check_text()
        if not self.spread:
            raise InputError(
                "a ridge model on a text column needs the setting spread, the labels' rough standard "
                "deviation: noise of that size keeps a label from linking one person's words. " + UNPROTECTED,
                Reason.NOT_ALLOWED,
            )

    def offsets(self, draws: TextDraws, classes: Sequence[str]) -> Arrays:
        """Each digit's sum gets noise as large as that digit's share of the labels' spread."""
        digits = draws.words(len(PLACES), np.minimum((self.spread or 0.0) / PLACES, LARGEST_DIGIT))
        return super().offsets(draws, classes) | {"moments": digits[:, :, None]}

    def cross_offsets(self, layout: Layout, source: Noise) -> Floats:
        """A free intercept's row gets none: times the labels' mean, they would swamp the other weights."""
        offsets = super().cross_offsets(layout, source)
        if self.free_intercept:
            offsets[-layout.design_width :] = 0
        return offsets

    def factorise(self, gram: Floats) -> Floats:
        if self.free_intercept:
            gram = np.append(gram[:-1], gram[-1] - (1 - INTERCEPT_SHARE) * self.l2 / self.grid**2)
        return super().factorise(gram)

    def penalty_slope(self, weights: Floats) -> Floats:
        slope = super().penalty_slope(weights)
        if self.free_intercept:
            slope[-1] *= INTERCEPT_SHARE
        return slope

    def right_side(self, sums: Arrays) -> Floats:
        return np.asarray((sums["moments"] * PLACES[:, None]).sum(axis=1) * self.grid)

    def weights(self, state: State) -> Floats:
        return self._with_centre(super().weights(state))

    def weights_and_release(self, state: State, draws: Floats) -> tuple[Floats, Floats]:
        weights, release = super().weights_and_release(state, draws)
        return self._with_centre(weights), self._with_centre(release)

    def probe_directions(self, state: State, features: Floats) -> Arrays:
        constants = {"constants": features[:, -1]} if self.centre else {}
        return super().probe_directions(state, features) | constants

    def probe_sums(self, own: Arrays, broadcast: Arrays, directions: Arrays, sites: int) -> Arrays:
        """Each site adds an equal share of the centre."""
        sums = super().probe_sums(own, broadcast, directions, sites)
        if self.centre:
            sums[SCORES] = sums[SCORES] + directions["constants"][:, None] * (self.centre / sites)
        return sums

    def settings_from(self, labels: Labels) -> dict[str, float]:
        if not (spread := draft_spread(values := _numbers(labels))):
            return {}
        centre = draft_centre(values, spread)
        return {"spread": spread} | ({"centre": centre} if 0 < abs(centre) < _LARGEST else {})

    def draw_size(self, state: State, weights: Floats | None) -> float:
        """Without a `spread` it goes by the version before, so a first version has no noise."""
        return super().draw_size(state, weights) * (self.spread or self._fitted_spread(state, weights))

    def predictions(self, classes: Sequence[str], scores: Floats) -> list[str]:
        return [f"{value:.6g}" for value in scores[:, 0]]

    def quality(self, classes: Sequence[str], scores: Floats, labels: Labels) -> float:
        truth = _numbers(labels, self.centre)
        spread = truth.var()
        return float(1 - np.square(scores[:, 0] - truth).mean() / spread) if spread else 0.0

    def _with_centre(self, weights: Floats) -> Floats:
        """The sums are those of the labels less the centre, so the intercept gets it back."""
        return np.vstack([weights[:-1], weights[-1:] + self.centre]) if self.centre else weights

    def _fitted_spread(self, state: State, weights: Floats | None) -> float:
        """The standard deviation of the members' predictions, rounded up to a power of two."""
        if weights is None or not state.classes:
            return 0.0
        # The intercept adds nothing to the variance, but times any offsets it would swamp it.
        column, count = np.append(weights[:-1, 0], 0), state.arrays["counts"].sum()
        # Σφ times each prediction. The last feature is the constant, so the last entry is their sum.
        products = blas.dspmv(len(column), self.grid**2 / count, state.arrays["gram"], column)
        variance = column @ products - products[-1] ** 2
        return float(2.0 ** math.ceil(math.log2(variance) / 2)) if variance > 0 else 0.0


class LeastSquaresSvm(Exact):
    """Each class against the rest, with targets of ±1. It adds `totals` (Σφ) to the state."""

    name = "ls-svm"
    noise_scale = target_gap = 2.0

    def label_sums(self, encoded: Floats, rows: Rows, classes: Sequence[str]) -> Arrays:
        return super().label_sums(encoded, rows, classes) | {"totals": encoded.sum(axis=0)}

    def offsets(self, draws: TextDraws, classes: Sequence[str]) -> Arrays:
        """The totals repeat the moments' noise, so that comparing the two cannot lower it."""
        offsets = super().offsets(draws, classes)
        return offsets | {"totals": offsets["moments"].sum(axis=1)}

    def right_side(self, sums: Arrays) -> Floats:
        return (2 * sums["moments"] - sums["totals"][:, None]) * self.grid

    def slopes(self, scores: Floats, targets: Floats) -> Floats:
        return scores - (2 * targets - 1)

    def _arrivals(self, state: State, new: NDArray[np.bool_]) -> Floats:
        if not new.any():
            return super()._arrivals(state, new)
        return self.solve(state, np.outer(state.arrays["totals"], new) * -self.grid)


def _numbers(labels: Labels, centre: float | None = None) -> Floats:
    try:
        numbers = labels.astype(np.float64)
    except ValueError:
        raise InputError("a ridge model's labels must be numbers") from None
    if not (np.abs(numbers - (centre or 0.0)) < _LARGEST).all():
        problem = f"within {_LARGEST:.1e} of its centre" if centre else f"smaller than {_LARGEST:.1e}"
        raise InputError(f"a ridge model's labels must be {problem}", Reason.TOO_LARGE)
    return numbers
