"""Private starting points for the kinds that take one exact step: k-means and calibrated logistic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from expunge.arrays import Arrays, Floats
from expunge.models.capabilities import Penalised
from expunge.models.kind import Kind, Rows, State
from expunge.models.releases import AddsNoise
from expunge.models.seal_sums import AnswersProbes
from expunge.models.settings import Positive, Whole
from expunge.models.summation.clusters import Clustering, KMeans
from expunge.models.summation.newton import NewtonStep
from expunge.models.text_noise import KeepsPairs, TextDraws
from expunge.privacy import noise
from expunge.privacy.accounting import gaussian_sigma, sgd_sigma
from expunge.privacy.bounds import shares
from expunge.privacy.central.sgd import LinearDescent
from expunge.privacy.kind import GaussianPrivate, Learnt, PartlyPrivate

# A count is released at this weight beside its cluster's offsets, which need the precision more.
COUNT_WEIGHT = 0.3
# The share of ε and δ that scaling the start takes, the typical score it aims for, and the most it counts.
SCALING_SHARE, SAFE_SCORE, LARGEST_SCORE = 0.1, 2.0, 16.0


@dataclass(frozen=True, kw_only=True)
class PrivateNewton(LinearDescent, PartlyPrivate, AnswersProbes, Penalised, AddsNoise, KeepsPairs):
    """DP-SGD on each class against the rest, then one exact Newton step.

    Clipping makes DP-SGD overconfident, and Newton's method diverges from such a start. So one more
    noisy round measures the typical score, and the start is scaled down to a safe one.
    """

    name = "private-newton-logistic"
    learnt = ("start",)
    parameters = NewtonStep.parameters
    against_rest = True
    max_rounds = LinearDescent.max_rounds + 1

    @property
    def exact(self) -> NewtonStep:
        return NewtonStep(l2=self.l2, noise=self.noise, declared=self.declared)

    @property
    def noisy_rounds(self) -> int:
        return self.steps + 1

    def check_text(self) -> None:
        self.exact.check_text()

    def offsets(self, draws: TextDraws, classes: Sequence[str]) -> Arrays:
        return self.exact.offsets(draws, classes)

    def probe_directions(self, state: State, features: Floats) -> Arrays:
        return self.exact.probe_directions(state, features)

    def probe_sums(self, own: Arrays, broadcast: Arrays, directions: Arrays, sites: int) -> Arrays:
        return self.exact.probe_sums(own, broadcast, directions, sites)

    def recovered(self, state: State, weights: Floats, idle: Callable[[], Floats]) -> Floats:
        return self.exact.recovered(state, weights, idle)

    def noise_term(self, state: State, draws: Floats) -> Floats:
        return self.exact.noise_term(state, draws)

    @property
    def sigma(self) -> float:
        epsilon, delta = ((1 - SCALING_SHARE) * part for part in self.privacy)
        return sgd_sigma(epsilon, delta, self.rate, self.steps)

    @property
    def scaling_sigma(self) -> float:
        """A subject adds at most 1 to each of the two sums."""
        return math.sqrt(2) * gaussian_sigma(SCALING_SHARE * self.epsilon, SCALING_SHARE * self.delta)

    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        if "start" not in broadcast:
            return super().measure(rows, classes, broadcast)
        sizes = np.sqrt(np.square(rows.features @ broadcast["start"]).mean(axis=1))
        return {"sums": np.array([np.minimum(sizes / LARGEST_SCORE, 1), np.ones(len(sizes))]) @ shares(rows)}

    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt | Arrays:
        if "start" not in broadcast:
            outcome = super().perturb(classes, broadcast, total)
            return outcome.arrays if isinstance(outcome, Learnt) else outcome
        size, count = noise.source().gaussian(total["sums"], self.scaling_sigma)
        # Both are read on the cautious side, so that too few subjects give a start near zero.
        size, count = max(size, 0) + self.scaling_sigma, count - self.scaling_sigma
        return Learnt(
            {"start": broadcast["start"] * np.clip(SAFE_SCORE / LARGEST_SCORE * count / size, 0, 1)}
        )


@dataclass(frozen=True, kw_only=True)
class PrivateKMeans(Clustering, GaussianPrivate, PartlyPrivate):
    """Lloyd's algorithm on noisy sums of clipped offsets from the centres, then one exact step."""

    name = "private-k-means"
    learnt = ("centres",)
    parameters = KMeans.parameters

    iterations: Annotated[Whole, Field(ge=1, lt=Kind.max_rounds)] = 10
    spread: Positive = 0.25
    """A record's offset from its centre is clipped to this root mean square a feature."""

    @property
    def exact(self) -> KMeans:
        return KMeans(clusters=self.clusters, noise=self.noise)

    @property
    def sigma(self) -> float:
        return gaussian_sigma(self.epsilon, self.delta) * math.sqrt(self.iterations * (1 + COUNT_WEIGHT**2))

    @property
    def noisy_rounds(self) -> int:
        return self.iterations

    def open(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        return self.exact.start(width, classes, {}) | {"step": np.zeros(())}

    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        points, centres = rows.features[:, :-1], broadcast["centres"]
        nearest = (np.square(centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        offsets = (points - centres[nearest]) / self._radius(centres)
        offsets /= np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1)
        members = np.eye(len(centres))[nearest].T * shares(rows)
        return {"sums": members @ np.column_stack([offsets, np.full(len(points), COUNT_WEIGHT)])}

    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt | Arrays:
        sums, centres = noise.source().gaussian(total["sums"], self.sigma), broadcast["centres"].copy()
        counts = sums[:, -1] / COUNT_WEIGHT
        strong = counts > max(2 * self.sigma / COUNT_WEIGHT, 0.1 * counts.mean())
        centres[strong] += sums[strong, :-1] * self._radius(centres) / counts[strong, None]
        centres = centres.clip(0, 1)
        step = int(broadcast["step"]) + 1
        if step == self.iterations:
            return Learnt({"centres": centres})
        # A cluster too small to see through the noise takes half of the largest one.
        for weak in np.flatnonzero(~strong) if strong.any() else ():
            largest = counts.argmax()
            centres[weak] = centres[largest] + (noise.source().uniform(centres.shape[1]) - 0.5) / 100
            counts[weak] = counts[largest] = counts[largest] / 2
        return {"centres": centres, "step": np.array(float(step))}

    def _radius(self, centres: Floats) -> float:
        return self.spread * math.sqrt(centres.shape[1])
