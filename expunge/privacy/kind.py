"""The bases of the centrally private kinds: rounds with noise, then an exact kind built on their result.

What the noisy phase learns is frozen. An erasure takes the subject out of the exact kind's sums, and
at most (ε, δ) of them remains in the frozen arrays.

That needs `declared` classes. Classes that were read from the records shaped the frozen arrays with no
noise, so such a model is spent as soon as one of them loses its last member.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.calibration import Calibration, TotalNoise
from expunge.models.capabilities import Forgets, Joinable, LearnsWithNoise, LiftsFeatures, require
from expunge.models.kind import Expectation, Rows, State
from expunge.models.releases import NeverChanges, Noisy
from expunge.models.rounds import ChecksRounds, RoundChecks, Terms
from expunge.models.summation import AddsUp
from expunge.privacy.accounting import Delta, Epsilon
from expunge.privacy.rounds import WIDTH, PrivateChecks


@dataclass(frozen=True)
class Learnt:
    """The result of a noisy phase, which is safe to publish."""

    arrays: Arrays


@dataclass(frozen=True, kw_only=True)
class CentrallyPrivate(LearnsWithNoise, LiftsFeatures, Forgets, ChecksRounds):
    """A subclass gives the three parts of its noisy phase and the exact kind that follows it."""

    epsilon: Epsilon = 1.0

    @property
    def privacy(self) -> tuple[float, float]:
        return self.epsilon, 0.0

    @property
    @abstractmethod
    def exact(self) -> AddsUp:
        """The kind that is trained with the learnt arrays given."""

    @abstractmethod
    def open(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        """The first broadcast of the noisy phase."""

    @abstractmethod
    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """A site's sums, in which each subject's share is bounded. They carry no noise yet."""

    @abstractmethod
    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt | Arrays:
        """Add the noise, and give the result or the next broadcast."""

    @property
    def noisy_rounds(self) -> int:
        """The most rounds that the noisy phase takes."""
        return self.max_rounds - 1

    def round_checks(self, terms: Terms) -> RoundChecks:
        return PrivateChecks(self, terms, self.noisy_rounds)

    def sums_are_whole(self, broadcast: Arrays) -> bool:
        return WIDTH not in broadcast

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if all(name in given for name in self.learnt):
            return self.exact.start(width, classes, given)
        return self.open(width, classes, given) | {WIDTH: np.array(float(width))}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        return (self.measure if WIDTH in broadcast else self.exact.summarise)(rows, classes, broadcast)

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        if WIDTH not in broadcast:
            return self.exact.advance(classes, broadcast, total)
        outcome = self.perturb(classes, broadcast, total)
        if isinstance(outcome, Learnt):
            return self.exact.start(int(broadcast[WIDTH]), classes, outcome.arrays)
        return outcome | {WIDTH: broadcast[WIDTH]}

    def curvature_size(self, width: int, classes: int) -> int:
        return self.exact.curvature_size(width, classes)

    def frozen(self, state: State) -> Arrays:
        return self.exact.frozen(state)

    def weights(self, state: State) -> Floats:
        return self.exact.weights(state)

    def record_count(self, state: State) -> float:
        return self.exact.record_count(state)

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        return self.exact.lift(frozen, features)

    @property
    def linear(self) -> bool:
        own = type(self).scores is LiftsFeatures.scores and type(self).lift is CentrallyPrivate.lift
        return own and self.exact.linear

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return self.exact.loss(scores, targets)

    def forget(self, state: State, rows: Rows) -> State:
        after = self.exact.forget(state, rows)
        return after if after.classes == state.classes else State((), {})

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        if joining:
            require(self, Joinable)
        change = self.exact.expect(state, subjects, scores)
        if change.state.classes == state.classes:
            return change
        return Expectation(State((), {}), change.carry[:, :0], change.updates[:, :, :0])


@dataclass(frozen=True, kw_only=True)
class GaussianPrivate(CentrallyPrivate):
    """A private kind whose noise is Gaussian, and which therefore has a δ."""

    delta: Delta = 1e-5

    @property
    def privacy(self) -> tuple[float, float]:
        return self.epsilon, self.delta


@dataclass(frozen=True, kw_only=True)
class PartlyPrivate(CentrallyPrivate, Noisy):
    """A private kind whose exact part an erasure changes. It is served as that part would be."""

    counts_classes = True

    @property
    def _served(self) -> Noisy:
        """`exact`, which a subclass makes with its own `noise`."""
        return cast(Noisy, self.exact)

    def draw_count(self, state: State) -> int:
        return self._served.draw_count(state) if state.classes else 0

    def draw_size(self, state: State, weights: Floats | None) -> float:
        return self._served.draw_size(state, weights)

    def release(self, state: State, draws: Floats) -> Floats:
        return self._served.release(state, draws)

    def weights_and_release(self, state: State, draws: Floats) -> tuple[Floats, Floats]:
        return self._served.weights_and_release(state, draws)

    def prepared(self, state: State) -> State:
        return self._served.prepared(state)

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        return self._served.calibrate(state, weights, noise)


class Fixed(AddsUp):
    """The exact part of a model that was learnt wholly with noise. State: `weights` (frozen) and `counts`.

    The counts are exact, so that an erasure has something to audit. No score depends on them.
    """

    name = "fixed"
    public = ("weights",)
    per_class = frozenset({"weights", "counts"})

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if given["weights"].shape != (width, len(classes)):
            raise InputError(f"the given weights must have {width} rows and {len(classes)} columns")
        return {"weights": given["weights"]}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        return {"counts": rows.targets(classes).sum(axis=0)}

    def weights(self, state: State) -> Floats:
        return state.arrays["weights"]


class WhollyPrivate(CentrallyPrivate, NeverChanges):
    """A kind whose weights all come from its noisy phase, so that an erasure moves no score."""

    learnt = ("weights",)

    @property
    def exact(self) -> Fixed:
        return Fixed(declared=self.declared)


def unit_rows(features: Floats) -> Floats:
    """Each row scaled to length 1, which bounds a sensitivity with no look at anyone else's rows."""
    return np.asarray(features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-100))
