"""Noisy releases: a holder stores a model exactly, and serves it with noise.

Two exact answers, from before and after an erasure, give the erased record back. So each version is served as
one *release*: its weights, disturbed by random *draws* that the auditor chooses for that version alone.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from pydantic import Field

from expunge.arrays import Floats, Labels
from expunge.models.calibration import LEAST_DOUBT, Calibration, TotalNoise
from expunge.models.capabilities import Regresses, privacy_of
from expunge.models.kind import Kind, Rows, State

DEFAULT_NOISE = 0.35


@dataclass(frozen=True, kw_only=True)
class Noisy(Kind):
    """The capability to be served with noise that is about as large as any one record's effect."""

    ability = "be served with noise"

    noise: Annotated[float, Field(ge=0, le=100)] = DEFAULT_NOISE
    """σ, on the scale of a score that is 1 for the right class and 0 for the others."""
    noise_scale: ClassVar[float] = 1.0
    """The size of this kind's draws when σ is 1, chosen so that one σ protects alike in every kind."""

    @abstractmethod
    def draw_count(self, state: State) -> int:
        """How many draws a release of this state takes. Under Q2, the state lacks its `parameters`."""

    def draw_size(self, state: State, weights: Floats | None) -> float:
        """The standard deviation of the next version's draws. For a first version, the state is empty."""
        return self.noise * self.noise_scale

    @abstractmethod
    def release(self, state: State, draws: Floats) -> Floats:
        """The weights that are served, given `draw_count` normal draws. Zeros must give `weights`."""

    def weights_and_release(self, state: State, draws: Floats) -> tuple[Floats, Floats]:
        """Both at once, for a kind that can share the work."""
        return self.weights(state), self.release(state, draws)


class AddsNoise(Noisy):
    """The release is the weights plus a term that needs no `parameters`, so a Q2 audit can subtract it."""

    @abstractmethod
    def noise_term(self, state: State, draws: Floats) -> Floats:
        """What is added to the weights. It is linear in the draws."""

    def release(self, state: State, draws: Floats) -> Floats:
        return self.weights(state) + self.noise_term(state, draws)


@dataclass
class KeptFactor:
    """What one release leaves, in memory only, for the release after the next erasure."""

    lower: Floats | None = None
    """The Cholesky factor of its Hessian. The next erasure takes it away, and overwrites it."""
    error: float = 0.0
    """The relative error that it may cause in the weights. Infinite if no factor is worth keeping."""
    erasures_left: int = 0
    """How many more erasures there may be before it is made anew."""


class KeepsFactor(Noisy):
    """After an erasure, a release can be had from the last one's factor, to within rounding."""

    @abstractmethod
    def prepared_after(
        self, state: State, erased: Rows, earlier: KeptFactor, resolution: float
    ) -> tuple[State, KeptFactor]:
        """As `prepared`, for a state that has just lost these rows, and with the factor to keep.

        The release must be that of `prepared` to well within `resolution`, as a share of its size.
        """


class ScalesToLabels(Noisy):
    """The noise is in the labels' units, so its size needs public figures that describe them."""

    drafted: ClassVar[frozenset[str]]
    """The settings that hold those figures. The controller drafts any that a model's order leaves out."""

    @abstractmethod
    def settings_from(self, labels: Labels) -> dict[str, float]:
        """Those that can be drafted from these labels, one a subject. No one label may decide a value."""


class NeverChanges(Kind):
    """No erasure changes the weights, so there is no difference between two versions for noise to hide."""


def noise_of(kind: Kind) -> float:
    """The σ of a kind's releases, which is 0 if it is served exactly."""
    return kind.noise if isinstance(kind, Noisy) else 0.0


def calibration_of(kind: Kind, state: State, weights: Floats, draws: Floats) -> Calibration | None:
    """The calibration of the version with this state, exact weights and draws. A regression has none."""
    if isinstance(kind, Regresses) or not (classes := len(state.classes)):
        return None
    if classes == 1:
        return Calibration()
    noise = TotalNoise(noise_of(kind), draws, classes)
    own = kind.calibrate(state, weights, noise)
    counts = noise.counts(state.arrays["counts"]) if kind.balanced else None
    doubt = max(own.doubt, LEAST_DOUBT if noise.sigma or privacy_of(kind) else 0.0)
    return replace(own, doubt=doubt, decision=kind.decision(classes, counts))
