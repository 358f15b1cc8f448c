"""A model as it is served, and the models that can be derived from one."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import solve

from expunge.arrays import UNIT, Arrays, Encoded, Floats
from expunge.features.layout import Layout, Shape
from expunge.models.calibration import Calibration, Scored
from expunge.models.kind import Kind, Rows, State
from expunge.models.releases import KeepsFactor, KeptFactor, Noisy, calibration_of
from expunge.models.summation.exact import Exact

STUDENT_L2 = 0.1


@dataclass(frozen=True)
class Predictor:
    """The part of a model that answers queries: its weights, without the sums that an erasure needs."""

    kind: Kind
    layout: Layout
    classes: tuple[str, ...]
    frozen: Arrays
    weights: Floats
    is_student: bool = False
    calibration: Calibration | None = None

    @classmethod
    def of(cls, kind: Kind, layout: Layout, state: State) -> "Predictor":
        """The model without noise."""
        weights = kind.weights(state := kind.prepared(state))
        calibration = calibration_of(kind, state, weights, np.zeros(0))
        return cls(kind, layout, state.classes, kind.frozen(state), weights, calibration=calibration)

    @classmethod
    def student(
        cls, layout: Layout, classes: tuple[str, ...], weights: Floats, calibration: Calibration | None = None
    ) -> "Predictor":
        """A distilled model, which is linear in φ whatever its teacher was."""
        return cls(Exact(), layout, classes, {}, weights, is_student=True, calibration=calibration)

    def scores(self, encoded: Encoded) -> Floats:
        return self.kind.scores(self.frozen, self.weights, self.layout.design(encoded))

    def answer(self, encoded: Encoded) -> tuple[tuple[str, ...], Floats]:
        """The classes and the scores."""
        return self.classes, self.scores(encoded)

    def scored(self, encoded: Encoded) -> Scored:
        """What the prediction API gives, from which probabilities and predictions follow."""
        return Scored(self.classes, self.scores(encoded), self.calibration)


@dataclass(frozen=True)
class Erasure:
    """How a state came from the one before. It holds the erased records, so it must not be kept."""

    rows: Rows
    earlier: KeptFactor
    """That of the release before."""
    resolution: float
    """The rounding that the audit allows, as a share of the weights' size."""


@dataclass(frozen=True)
class Release:
    """One version of a model: as its state defines it, and as customers get it."""

    exact: Predictor
    """It has no calibration, unless it is what is served."""
    served: Predictor
    factor: KeptFactor = field(default_factory=KeptFactor, kw_only=True, compare=False, repr=False)

    @classmethod
    def of(
        cls, kind: Kind, layout: Layout, state: State, draws: Floats, erasure: Erasure | None = None
    ) -> "Release":
        """A version that has no draws is served exactly. Giving the erasure that led to it saves time.

        Only noise keeps customers from seeing the rounding of a kept factor. So without noise, the release is
        worked out from the state alone.
        """
        if not (draws.size and isinstance(kind, Noisy)):
            return cls(exact := Predictor.of(kind, layout, state), exact)
        if erasure and isinstance(kind, KeepsFactor) and draws.any():
            state, factor = kind.prepared_after(state, erasure.rows, erasure.earlier, erasure.resolution)
        else:
            state, factor = kind.prepared(state), KeptFactor()
        weights, released = kind.weights_and_release(state, draws)
        exact = Predictor(kind, layout, state.classes, kind.frozen(state), weights)
        calibration = calibration_of(kind, state, weights, draws)
        return cls(exact, replace(exact, weights=released, calibration=calibration), factor=factor)


def transfer_set(layout: Layout) -> Encoded:
    """The public, synthetic records that a student learns from. Anyone can make them, from a hash."""
    count = 4 * (layout.design_width - 1) + 64
    stream = hashlib.shake_256(b"expunge/v1/transfer").digest(4 * count * layout.width)
    numbers = np.frombuffer(stream, "<u4").reshape(count, layout.width)
    rows, start = np.arange(count), 0
    encoded = np.zeros(numbers.shape, dtype=np.int16)
    for block in layout.blocks:
        drawn, own = numbers[:, start : start + block.size], encoded[:, start : start + block.size]
        start += block.size
        if block.shape is Shape.DENSE:
            own[:] = drawn % (UNIT + 1)
            continue
        slots = drawn[:, 0] % block.size
        own[rows, slots] = UNIT
        if block.shape is Shape.SCALE:
            between = rows[slots < block.size - 2]
            own[between, slots[between] + 1] = drawn[between, 1] % UNIT
            own[between, slots[between]] -= own[between, slots[between] + 1]
    return encoded


def distil(layout: Layout, teacher: Callable[[Encoded], Scored]) -> Predictor:
    """A ridge student of a teacher's scores, which are not kept. It takes over the teacher's calibration."""
    transfer = transfer_set(layout)
    taught = teacher(transfer)
    features = layout.design(transfer)
    gram = features.T @ features + STUDENT_L2 * np.eye(features.shape[1])
    if layout.expansion:
        # Expanded features are small, and could not make up for a penalised intercept.
        gram[-1, -1] = len(features)
    weights = np.asarray(solve(gram, features.T @ taught.scores, assume_a="pos"), np.float64)
    return Predictor.student(layout, taught.classes, weights, taught.calibration)
