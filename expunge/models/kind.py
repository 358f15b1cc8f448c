"""The core of every kind of model: its settings, its training, its state and its scores.

Whatever else a kind can do is a class of `expunge.models.capabilities`. The matrix of features is called φ.
Its last column is the constant 1, and a `width` counts that column.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from typing import Annotated, ClassVar

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import Field

from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import InputError, Reason
from expunge.models.calibration import LARGEST, Calibration, TotalNoise, for_unmeasured_shares
from expunge.models.settings import PYTHON_ONLY, check_settings

# Marks the arrays of a broadcast that only the leading processor reads. They are never sent to the sites.
LEAD_ONLY = "lead."
# Marks the given arrays that are added to the trained state. No kind and no site sees them.
OFFSET = "offset."


class Guarantee(StrEnum):
    """What is true of a model after an erasure."""

    EXACT = auto()
    PARTIAL = auto()
    """Exact for the sums. Given centres or a given start stay, with whatever they learnt from anyone."""
    PRIVATE = auto()
    APPROXIMATE = auto()
    RETRAINED = auto()
    """The model is trained again without the subject."""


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

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.int64]) -> "Rows":
        """The rows with these positions, or where this mask is true."""
        subjects = None if self.subjects is None else self.subjects[chosen]
        return Rows(self.features[chosen], self.labels[chosen], subjects)

    def targets(self, classes: Sequence[str]) -> Floats:
        """The labels, one-hot."""
        targets: Floats = (self.labels[:, None] == np.array(classes, dtype=np.str_)).astype(np.float64)
        if targets.sum() != len(self.labels):
            raise InputError("a record's label is not a class of this model", Reason.RECORDS_MISMATCH)
        return targets


@dataclass(frozen=True)
class State:
    """All that a model remembers: the names of its score columns, and float64 arrays by name."""

    classes: tuple[str, ...]
    arrays: Arrays


@dataclass(frozen=True)
class Expectation:
    """What a change must do: the weights become `before @ carry + moves(before)`."""

    state: State
    carry: Floats
    """Maps the old classes' scores to the new classes'."""
    updates: Floats
    """Each subject's share of the change in the weights."""
    projection: Callable[[Floats], Floats] | None = None
    """A linear map that the weights then go through, such as one that clears unused features."""

    def moves(self, before: Floats) -> Floats:
        """All that is added to `before @ carry`: the updates, and whatever `projection` changes."""
        step = np.asarray(self.updates.sum(axis=0))
        if self.projection is None:
            return step
        moved = before @ self.carry + step
        return np.asarray(step + (self.projection(moved) - moved))


@dataclass(frozen=True, kw_only=True)
class Kind(ABC):
    """A way to train a model in rounds of sums over sites, and to score records with it.

    Its dataclass fields are its settings. Creating it converts them to their annotated types, and raises
    `InputError` for a bad one. A subclass gives `name`, `guarantee` and the three abstract methods.
    """

    name: ClassVar[str]
    guarantee: ClassVar[Guarantee]
    audits: ClassVar[tuple[str, ...]] = ("q1",)
    parameters: ClassVar[frozenset[str]] = frozenset()
    """The arrays of the state that give the weights away."""
    max_rounds: ClassVar[int] = 100
    audit_queries: ClassVar[int] = 0
    """How many records an audit should ask about at least, if two models may differ on only a few."""
    metric: ClassVar[str] = "accuracy"
    """What `quality` measures. Higher is better, and 1 is perfect."""
    takes_decision: ClassVar[bool] = True
    """Whether it predicts a label's classes, so that `decision_threshold` and `balanced` mean something."""
    counts_classes: ClassVar[bool] = False
    """Whether the state's `counts` are the records of each class, and `balanced` may use them."""

    declared: tuple[str, ...] = field(default=(), repr=False, metadata=PYTHON_ONLY)
    """A public list of classes. A class then has its column whether or not it has a member."""
    decision_threshold: Annotated[float, Field(gt=0, lt=1)] | None = field(default=None, repr=False)
    """With two classes, the second is predicted when its probability is above this."""
    balanced: bool = field(default=False, repr=False)
    """Predict as if every class were equally common. The probabilities stay as they are."""

    def __post_init__(self) -> None:
        settings = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        vars(self).update(check_settings(type(self), settings))
        if self.decision_threshold is not None and self.balanced:
            raise InputError("choose decision_threshold or balanced, not both")
        if (self.decision_threshold or self.balanced) and not self.takes_decision:
            setting = "balanced" if self.balanced else "decision_threshold"
            raise InputError(
                f"a {self.name} model does not predict a label's classes, so it takes no {setting}"
            )
        if self.balanced and not self.counts_classes:
            raise InputError(
                f"a {self.name} model cannot be balanced, since it may not use the number of records in each "
                "class. With two classes, set decision_threshold to the second one's share"
            )

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        """The names of the score columns of a model trained on these labels."""
        return self.decidable(self.declared or tuple(sorted(set(labels))))

    def decidable(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """The classes, unless they are too many for a `decision_threshold`, which raises `InputError`."""
        if self.decision_threshold is not None and len(classes) > 2:
            raise InputError(
                f"decision_threshold is for the second of two classes, and there would be {len(classes):,}; "
                "balanced works for any number"
            )
        return classes

    def curvature_size(self, width: int, classes: int) -> int:
        """The side of the largest square matrix in the state, which the services limit."""
        return width

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        """The first broadcast: the arrays that the leading processor sends to every site."""
        return {}

    @abstractmethod
    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """A site's answer to a broadcast. Answers must add up, however the subjects are divided."""

    def sums_are_whole(self, broadcast: Arrays) -> bool:
        """Whether every answer to this broadcast is in whole numbers, which are half the size masked."""
        return False

    @abstractmethod
    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        """From the sum of the sites' answers, the finished state or the next broadcast."""

    def frozen(self, state: State) -> Arrays:
        """The arrays that no erasure changes. Training with them as `given` must rebuild the state."""
        return {}

    @abstractmethod
    def weights(self, state: State) -> Floats:
        """The matrix W that `scores` takes, with a column a class."""

    def weight_norm(self, weights: Floats) -> float:
        """The size, at least 1, that rounding in a score is in proportion to."""
        return max(1.0, float(np.linalg.norm(weights, axis=0).max()))

    def record_count(self, state: State) -> float | None:
        """How many records the state is made of, if it tells."""
        return None

    def must_retire(self, state: State) -> bool:
        """Whether the model must be retired."""
        return not state.classes

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        """A score for each row and class: φᵀW by default."""
        return features @ weights

    @property
    def linear(self) -> bool:
        """Whether the scores are φᵀW, which lets a customer check them without showing a record."""
        return type(self).scores is Kind.scores

    def prepared(self, state: State) -> State:
        """The same state, with any work done once that its weights, noise and calibration all need."""
        return state

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        """How scores become probabilities: by default a softmax, or shares if the loss is `squared_loss`.

        Every customer sees the result, so whatever it takes from the state must go through `noise`. Under Q2
        the state lacks its `parameters`, and `weights` are what `Q2Auditable.recovered` gives.
        """
        return for_unmeasured_shares(len(state.classes)) if self.loss is squared_loss else Calibration()

    def decision(self, classes: int, counts: Floats | None) -> tuple[float, ...]:
        """The weight of each class's probability under the decision setting. `balanced` needs the counts."""
        if self.balanced and counts is not None:
            return tuple((counts.sum() / counts).tolist())
        if self.decision_threshold is not None and classes == 2:
            return max(self.decision_threshold, 1 / LARGEST), max(1 - self.decision_threshold, 1 / LARGEST)
        return ()

    def predictions(self, classes: Sequence[str], scores: Floats) -> list[str]:
        """The model's answer for each row. Give it an answer's `decision_scores`, as `quality` too."""
        return [classes[best] for best in scores.argmax(axis=1)]

    def quality(self, classes: Sequence[str], scores: Floats, labels: Labels) -> float:
        """The `metric` of these scores against the true labels."""
        return float(np.mean(np.array(self.predictions(classes, scores)) == labels))

    def targets(self, rows: Rows, classes: Sequence[str]) -> Floats:
        """The labels as `loss` takes them, a column a class. Raises `InputError` for an unusable one."""
        return rows.targets(classes)

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        """The loss ℓ of each row: by default, −log of the softmax of its true class."""
        return np.asarray(
            scipy.special.logsumexp(scores - (scores * targets).sum(axis=1, keepdims=True), axis=1)
        )


def squared_loss(scores: Floats, targets: Floats) -> Floats:
    """½‖scores − targets‖² for each row."""
    return np.asarray(0.5 * np.square(scores - targets).sum(axis=1))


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
