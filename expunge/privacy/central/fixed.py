"""The exact part of a model that was learnt wholly with noise: fixed weights and a count of each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.convex.logistic import cross_entropy
from expunge.models.kind import Expectation, Guarantee, Kind, Rows, State, carry_classes
from expunge.privacy.kind import Private


@dataclass(frozen=True, kw_only=True)
class Fixed(Kind):
    """State: `weights` (frozen) and `counts`.

    The counts are exact, so that an erasure has something to audit. No score depends on them.
    """

    name = "fixed"
    guarantee = Guarantee.EXACT
    parameters = frozenset()

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        if given["weights"].shape != (width, len(classes)):
            raise InputError(f"the given weights must have {width} rows and {len(classes)} columns")
        return {"weights": given["weights"]}

    def frozen(self, state: State) -> Arrays:
        return {"weights": state.arrays["weights"]}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        return {"counts": rows.targets(classes).sum(axis=0)}

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        return State(tuple(classes), broadcast | total)

    def weights(self, state: State) -> Floats:
        return state.arrays["weights"]

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return cross_entropy(scores, targets)

    def forget(self, state: State, rows: Rows) -> State:
        counts = state.arrays["counts"] - rows.targets(state.classes).sum(axis=0)
        classes = self.classes_left(state.classes, counts)
        kept = np.isin(state.classes, classes)
        return State(classes, {"counts": counts[kept], "weights": state.arrays["weights"][:, kept]})

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        after = (self.join if joining else self.forget)(state, Rows.stack(subjects))
        updates = np.zeros((len(subjects), *self.weights(after).shape))
        return Expectation(after, carry_classes(state.classes, after.classes), updates)


@dataclass(frozen=True, kw_only=True)
class WhollyPrivate(Private):
    """A kind whose weights all come from its noisy phase, so that an erasure moves no score."""

    learnt = ("weights",)
    parameters = Fixed.parameters
    # The seal takes the weights from the holder, so they cannot be kept from the auditor.
    audits = ("q1",)

    @property
    def exact(self) -> Kind:
        return Fixed(declared=self.declared)

    def join(self, state: State, rows: Rows) -> State:
        return Kind.join(self, state, rows)
