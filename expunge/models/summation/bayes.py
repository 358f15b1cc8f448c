"""Naive Bayes from counts. The last feature must be the constant 1, whose weight holds the prior.

The weights are logarithms of the sums, so scores alone do not tell how they change: these kinds are Q1 only.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.features.layout import Layout, Shape
from expunge.features.schema import Schema
from expunge.features.text import TextColumn
from expunge.models.capabilities import ReadsSchema
from expunge.models.kind import Rows, State
from expunge.models.settings import Positive, Setting
from expunge.models.summation.noisy_sums import LEAST_DEVIATION, NoisySums, count_deviation


class Bayes(NoisySums):
    """State: `sums` (each feature's total in each class, in grid units) and `counts`."""

    parameters = frozenset({"sums"})
    per_class = frozenset({"sums", "counts"})
    noise_scale = 2.5

    def curvature_size(self, width: int, classes: int) -> int:
        return 1

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        targets = rows.targets(classes)
        return {
            "sums": self._terms(self.encode(rows.features[:, :-1])).T @ targets,
            "counts": targets.sum(axis=0),
        }

    def deviations(self, state: State) -> Arrays:
        counts = np.full(len(state.classes), LEAST_DEVIATION)
        return {"sums": self._sum_deviations(state), "counts": counts}

    def nearest_possible(self, noisy: Arrays) -> Arrays:
        return {"sums": noisy["sums"].clip(0), "counts": noisy["counts"].clip(1)}

    @abstractmethod
    def _sum_deviations(self, state: State) -> Floats:
        """The noise that a draw of 1 adds to each of the `sums`."""

    def _terms(self, encoded: Floats) -> Floats:
        if (encoded < 0).any():
            raise InputError("Negative values in data: this naive Bayes model counts its features")
        return encoded

    def _with_prior(self, state: State, weights: Floats, offsets: Floats | float) -> Floats:
        counts = state.arrays["counts"]
        return np.vstack([weights, np.log(counts / counts.sum()) + offsets])


@dataclass(frozen=True, kw_only=True)
class Counting(Bayes):
    """Naive Bayes with `alpha` added to every count."""

    alpha: Positive = 1.0

    def possible(self, sums: Arrays) -> bool:
        return super().possible(sums) and not (sums["sums"] < 0).any()


@dataclass(frozen=True, kw_only=True)
class Multinomial(Counting, ReadsSchema):
    """Features are word counts, divided by `scale` (the text column's cap) to fit in [0, 1]."""

    name = "naive-bayes"
    noise_scale = 3.0

    scale: Positive = 1.0

    def settings_for(self, schema: Schema) -> dict[str, Setting]:
        caps = {column.cap for column in schema.columns if isinstance(column, TextColumn)}
        if len(caps) > 1:
            raise InputError("a naive-bayes model needs the same cap on every text column")
        return {"scale": caps.pop()} if caps else {}

    def weights(self, state: State) -> Floats:
        smoothed = state.arrays["sums"] * (self.grid * self.scale) + self.alpha
        return self._with_prior(state, self.scale * np.log(smoothed / smoothed.sum(axis=0)), 0.0)

    def _sum_deviations(self, state: State) -> Floats:
        word = 1 / (self.grid * self.scale)
        return count_deviation(state.arrays["sums"] / word) * word


class Categorical(Counting):
    """Features are one-hot columns, whose widths are given as `sizes`.

    A column of width 1 is a yes or no, and so is every feature if no sizes are given.
    """

    name = "categorical-bayes"
    public = ("sizes",)

    def given_for(self, layout: Layout) -> Arrays:
        sizes = [[1] * b.size if b.shape is Shape.DENSE else [b.size] for b in layout.blocks]
        return {"sizes": np.concatenate(sizes).astype(np.float64)}

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        sizes = given.get("sizes", np.ones(width - 1))
        if sizes.ndim != 1 or (sizes < 1).any() or (sizes % 1).any() or sizes.sum() != width - 1:
            raise InputError(f"the columns' sizes must be whole numbers that add up to {width - 1} features")
        return {"sizes": sizes}

    def possible(self, sums: Arrays) -> bool:
        return super().possible(sums) and not (sums["sums"] * self.grid > sums["counts"]).any()

    def weights(self, state: State) -> Floats:
        seen, counts, sizes = state.arrays["sums"] * self.grid, state.arrays["counts"], state.arrays["sizes"]
        alone = np.repeat(sizes == 1, sizes.astype(np.intp))
        weights, unseen = np.log(seen + self.alpha), np.log(counts - seen[alone] + self.alpha)
        weights[alone] -= unseen
        totals = np.log(counts + self.alpha * np.maximum(sizes, 2)[:, None])
        return self._with_prior(state, weights, unseen.sum(axis=0) - totals.sum(axis=0))

    def nearest_possible(self, noisy: Arrays) -> Arrays:
        near = super().nearest_possible(noisy)
        return near | {"sums": np.minimum(near["sums"], near["counts"] / self.grid)}

    def _sum_deviations(self, state: State) -> Floats:
        seen = state.arrays["sums"] * self.grid
        return count_deviation(seen * (1 - seen / state.arrays["counts"].clip(1))) / self.grid

    def _terms(self, encoded: Floats) -> Floats:
        if (encoded * self.grid > 1).any():
            raise InputError("a categorical model's features must lie between 0 and 1")
        return super()._terms(encoded)


@dataclass(frozen=True, kw_only=True)
class GaussianBayes(Bayes):
    """`sums` holds Σx² above Σx. Every variance gains `var_smoothing` times the largest feature's."""

    name = "gaussian-bayes"

    # Encoded tables have features that are constant within a class, which would otherwise decide alone.
    var_smoothing: Positive = 0.1

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        return np.hstack([np.square(features[:, :-1]), features])

    def possible(self, sums: Arrays) -> bool:
        return super().possible(sums) and not (np.split(sums["sums"], 2)[0] < 0).any()

    def weights(self, state: State) -> Floats:
        sums, counts = state.arrays["sums"], state.arrays["counts"]
        if not state.classes:
            return np.zeros((len(sums) + 1, 0))
        means, variances = self._smoothed_moments(sums, counts)
        offsets = -0.5 * (np.log(2 * math.pi * variances) + np.square(means) / variances).sum(axis=0)
        return self._with_prior(state, np.vstack([-0.5 / variances, means / variances]), offsets)

    def _terms(self, encoded: Floats) -> Floats:
        return np.hstack([np.square(encoded), encoded])

    def _sum_deviations(self, state: State) -> Floats:
        counts = state.arrays["counts"]
        deviations = count_deviation(counts * self._smoothed_moments(state.arrays["sums"], counts)[1])
        return np.vstack([deviations / self.grid**2, deviations / self.grid])

    def _smoothed_moments(self, sums: Floats, counts: Floats) -> tuple[Floats, Floats]:
        means, variances = self._moments(sums, counts)
        widest = self._moments(sums.sum(axis=1), counts.sum(keepdims=True))[1].max()
        return means, variances + self.var_smoothing * max(widest, self.grid**2)

    def _moments(self, sums: Floats, counts: Floats) -> tuple[Floats, Floats]:
        squares, means = np.split(sums / counts, 2)
        return means * self.grid, (squares - np.square(means)).clip(0) * self.grid**2
