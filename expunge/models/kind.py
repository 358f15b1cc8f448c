"""The one interface through which the services know a kind of model.

A kind that minimises a risk uses the sum R(θ) = Σ ℓ(θ, φᵢ, yᵢ) + (λ/2)‖θ‖², with the bias regularised
too. Unless it says otherwise, a kind scores a record as φᵀW, with one column of W a class.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import InputError, Reason
from expunge.features.layout import Layout

# Marks the arrays of a broadcast that only the lead reads. They are never sent to the sites.
LEAD_ONLY = "lead."


class Guarantee(StrEnum):
    """What is true of a model after an erasure."""

    EXACT = auto()
    PARTIAL = auto()
    """Exact for the sums. Given centres or a given start stay, with whatever they learnt from anyone."""
    PRIVATE = auto()
    APPROXIMATE = auto()


@dataclass(frozen=True)
class Rows:
    """Records as a model sees them: the matrix φ and a class name a row."""

    features: Floats
    labels: Labels
    subjects: NDArray[np.int64] | None = None
    """In training, a number a row, equal for one subject's rows. None means a subject a row."""

    @classmethod
    def stack(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(np.vstack([p.features for p in parts]), np.concatenate([p.labels for p in parts]))

    def targets(self, classes: Sequence[str]) -> Floats:
        """The labels, one-hot."""
        targets: Floats = (self.labels[:, None] == np.array(classes, dtype=np.str_)).astype(np.float64)
        if targets.sum() != len(self.labels):
            raise InputError("a record's label is not a class of this model", Reason.RECORDS_MISMATCH)
        return targets


@dataclass(frozen=True)
class State:
    """All that a model remembers. `arrays["counts"]` is the number of records of each class."""

    classes: tuple[str, ...]
    arrays: Arrays


@dataclass(frozen=True)
class Expectation:
    """What a change must do: the weights become `before @ carry + updates.sum(axis=0)`."""

    state: State
    carry: Floats
    """Maps the old classes' scores to the new classes'."""
    updates: Floats
    """Each subject's share of the change in the weights."""


@dataclass(frozen=True, kw_only=True)
class Kind(ABC):
    """A way to fit a model from sums and to take records out of it. Its fields are its settings."""

    name: ClassVar[str]
    guarantee: ClassVar[Guarantee]
    parameters: ClassVar[frozenset[str]]
    """The arrays that give the weights away, which a holder never shows under Q2."""
    audits: ClassVar[tuple[str, ...]] = ("q1", "q2")
    max_rounds: ClassVar[int] = 100
    learnt: ClassVar[tuple[str, ...]] = ()
    """The arrays that training learns with noise. Only the seal may pass them as `given`."""
    adoptable: ClassVar[tuple[str, ...]] = ()
    """The arrays that may be given ready-made. Nobody can tell whose records those come from."""
    whole_site: ClassVar[bool] = False
    """Whether `summarise` must see all of a site's rows at once."""
    metric: ClassVar[str] = "accuracy"
    """What `quality` measures. Higher is better, and 1 is perfect."""

    l2: float = 1.0
    declared: tuple[str, ...] = field(default=(), repr=False)
    """A public list of classes. A class then has its column whether or not it has a member."""

    def __post_init__(self) -> None:
        if not 0 < self.l2 < math.inf:
            raise InputError(f"λ (l2) must be above 0, not {self.l2}: without it the Hessian can be singular")

    def curvature_size(self, width: int, classes: int) -> int:
        """The side of the largest matrix in the state."""
        return width

    @property
    def privacy(self) -> tuple[float, float] | None:
        """The (ε, δ) that training spends of each subject's budget."""
        return None

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        """The names of the score columns of a model trained on these labels."""
        return self.declared or tuple(sorted(set(labels)))

    def classes_left(self, classes: Sequence[str], counts: Floats) -> tuple[str, ...]:
        """The classes that keep their column, given how many records each has. With no record, none does."""
        occupied = remaining_classes(classes, counts)
        return tuple(classes) if self.declared and occupied else occupied

    def guarantee_for(self, *, adopted: bool) -> Guarantee:
        """The guarantee of one model, given whether it is built on given `adoptable` arrays."""
        return Guarantee.PARTIAL if adopted and self.guarantee is Guarantee.EXACT else self.guarantee

    def targets(self, rows: Rows, classes: Sequence[str]) -> Floats:
        """The labels as `loss` takes them, a column a class."""
        return rows.targets(classes)

    def given_for(self, layout: Layout) -> Arrays:
        """The part of `given` that follows from the shape of the records."""
        return {}

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        """What the lead sends to the sites in the first round. `given` is public or adopted input."""
        return {}

    def frozen(self, state: State) -> Arrays:
        """The arrays that were given or learnt with noise, which no erasure changes.

        The seal takes them on trust. Training again with them as `given` must rebuild the state.
        """
        return {}

    def attested(self, state: State) -> Arrays:
        """What the seal cannot rebuild, and so takes from the holder as `given`."""
        return self.frozen(state) if self.guarantee is Guarantee.PRIVATE else {}

    def shows_adoption(self, state: State, width: int) -> bool:
        """Whether a frozen array is other than the one that `start` makes when nothing is given."""
        frozen = {name: array for name, array in self.frozen(state).items() if name in self.adoptable}
        own = self.start(width, state.classes, {}) if frozen else {}
        return any(not np.array_equal(array, own[name]) for name, array in frozen.items())

    @abstractmethod
    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """A site's answer to one round. Answers add up, however the rows are divided."""

    @abstractmethod
    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        """The finished model, or what to send in the next round."""

    @abstractmethod
    def weights(self, state: State) -> Floats:
        """W, with a row a feature and a column a class."""

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        """The features in which the scores are linear."""
        return features

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        """A score a row and class. A kind with non-linear scores overrides this and is Q1 only."""
        return self.lift(frozen, features) @ weights

    def predictions(self, classes: Sequence[str], scores: Floats) -> list[str]:
        """The model's answer for each row."""
        return [classes[best] for best in scores.argmax(axis=1)]

    def quality(self, classes: Sequence[str], scores: Floats, labels: Labels) -> float:
        """The `metric` of these scores against the true labels."""
        return float(np.mean(np.array(self.predictions(classes, scores)) == labels))

    @abstractmethod
    def loss(self, scores: Floats, targets: Floats) -> Floats:
        """ℓ for each row."""

    @abstractmethod
    def forget(self, state: State, rows: Rows) -> State:
        """The state without these records. The given state is left as it was."""

    def join(self, state: State, rows: Rows) -> State:
        """The state with these records added."""
        raise InputError(f"nobody can join a {self.name} model; train a new one", Reason.NOT_ALLOWED)

    @abstractmethod
    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        """The change that these subjects cause, from the model's present scores on their records.

        The state may lack its `parameters`, and then so does the expected one.
        """

    def drift(self, state: State) -> float:
        """An estimate of the share of erased records' effect that is left."""
        return 0.0

    def published_drift(self, state: State) -> float:
        """Rounded to 0.02, so that it says little of any one erasure."""
        return round(round(self.drift(state) * 50) / 50, 2)

    def spent(self, state: State) -> bool:
        """Whether the model must be retired."""
        return not state.classes

    def without_parameters(self, state: State) -> State:
        return State(state.classes, {k: v for k, v in state.arrays.items() if k not in self.parameters})


def require_positive(setting: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"{setting} must be above 0, not {value}")


def carry_classes(before: Sequence[str], after: Sequence[str]) -> Floats:
    """The matrix that moves each class's column to its new place."""
    matrix = np.array([[old == new for new in after] for old in before], dtype=np.float64)
    return matrix.reshape(len(before), len(after))


def remaining_classes(classes: Sequence[str], counts: Floats) -> tuple[str, ...]:
    """The classes that still have a record."""
    if (counts < 0).any():
        raise InputError("the model holds fewer records of a class than were given", Reason.RECORDS_MISMATCH)
    return tuple(name for name, count in zip(classes, counts, strict=True) if count)


def spans(subjects: Iterable[Rows]) -> Iterator[slice]:
    """Where each subject's records lie in the stack of them all."""
    start = 0
    for rows in subjects:
        yield slice(start, start + len(rows.labels))
        start += len(rows.labels)
