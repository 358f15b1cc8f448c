"""Models that are a function of sums of whole numbers (Cao and Yang's summation form).

Features are rounded to a grid and summed in grid units. Such sums are exact in float64, so they do not
depend on the order of the records, and subtraction undoes addition bit for bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np
from pydantic import AfterValidator

from expunge.arrays import GRID, Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.models.capabilities import Forgets, Joinable, LiftsFeatures, Penalised, TakesGiven
from expunge.models.cross_noise import CROSS_NOISE
from expunge.models.kind import Guarantee, Rows, State, carry_classes, remaining_classes
from expunge.models.offsets import MARKS
from expunge.models.rounds import ChecksRounds, OneRound, RoundChecks, Terms
from expunge.models.settings import PYTHON_ONLY
from expunge.models.text_noise import TEXT_NOISE

LARGEST_EXACT = 2.0**53


def _power_of_two(grid: float) -> float:
    if not 0 < grid <= 1 or math.frexp(grid)[0] != 0.5:
        raise ValueError("must be 1, 1/2, 1/4 or a smaller power of two")
    return grid


@dataclass(frozen=True, kw_only=True)
class AddsUp(LiftsFeatures, Forgets, Joinable, TakesGiven, ChecksRounds):
    """The capability to add up exactly, from which forgetting and joining follow.

    A subclass gives `summarise`, whose sums include `counts` (the records of each class), and `weights`.
    """

    guarantee = Guarantee.EXACT
    counts_classes = True
    per_class: ClassVar[frozenset[str]]
    """The arrays whose last axis has an entry a class."""
    public: ClassVar[tuple[str, ...]] = ()
    """The arrays that are fixed before training, such as centres. They are not sums, and never change."""

    # Records reach the services already on the protocol's grid.
    grid: Annotated[float, AfterValidator(_power_of_two)] = field(default=GRID, metadata=PYTHON_ONLY)

    def frozen(self, state: State) -> Arrays:
        return {name: state.arrays[name] for name in self.public}

    def record_count(self, state: State) -> float:
        return float(state.arrays["counts"].sum())

    def sums_are_whole(self, broadcast: Arrays) -> bool:
        return True

    def round_checks(self, terms: Terms) -> RoundChecks:
        return OneRound(self, terms)

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        """The state with these `total` sums, and the `public` arrays of `broadcast`. Empty classes go."""
        refuse_overflow(*total.values())
        # Adding zero turns −0.0 into 0.0, which is what a subtraction leaves.
        arrays = {name: array + 0.0 for name, array in total.items()}
        kept = (*self.public, *broadcast.keys() & MARKS)
        state = State(tuple(classes), arrays | {name: broadcast[name] for name in kept})
        return self._with_classes(state, self.classes_left(classes, total["counts"]))

    def classes_left(self, classes: Sequence[str], counts: Floats) -> tuple[str, ...]:
        """The classes that keep their column, given how many records each has. With no record, none does."""
        occupied = remaining_classes(classes, counts)
        return tuple(classes) if self.declared and occupied else occupied

    def forget(self, state: State, rows: Rows) -> State:
        left = self._changed(state, rows, -1)
        # Offsets stay in the sums when a class's last record has gone, so only the counts then tell.
        plain = {name: a for name, a in left.items() if name != "gram" or CROSS_NOISE not in state.arrays}
        if (left["counts"] < 0).any() if TEXT_NOISE in state.arrays else not self.possible(plain):
            raise InputError("these records were not all in the model", Reason.RECORDS_MISMATCH)
        return self.advance(state.classes, state.arrays, left)

    def join(self, state: State, rows: Rows) -> State:
        state = self._with_classes(state, self.classes_of([*state.classes, *rows.labels.tolist()]))
        return self.advance(state.classes, state.arrays, self._changed(state, rows, 1))

    def possible(self, sums: Arrays) -> bool:
        """Whether some records could have these sums. It catches some wrong erasures, and not all."""
        gone = sums["counts"] == 0
        if (sums["counts"] < 0).any():
            return False
        if gone.all():
            return not any(array.any() for array in sums.values())
        return not any(sums[name][..., gone].any() for name in self.per_class & sums.keys())

    def encode(self, features: Floats) -> Floats:
        """The features as whole numbers of grid units."""
        encoded = features * (1 / self.grid)
        return np.rint(encoded, out=encoded)

    def _changed(self, state: State, rows: Rows, sign: int) -> Arrays:
        sums = self.summarise(rows, state.classes, self.frozen(state))
        return {name: state.arrays[name] + sign * a for name, a in sums.items() if name in state.arrays}

    def _with_classes(self, state: State, classes: Sequence[str]) -> State:
        if tuple(classes) == state.classes:
            return state
        carry = carry_classes(state.classes, classes)
        arrays = {name: a @ carry + 0.0 if name in self.per_class else a for name, a in state.arrays.items()}
        return State(tuple(classes), arrays)


@dataclass(frozen=True, kw_only=True)
class Summed(AddsUp, Penalised):
    """Exact sums, whose weights minimise a risk with the setting `l2`."""


def refuse_overflow(*sums: Floats) -> None:
    """Raises `InputError` if an entry is too large for float64 to hold exactly. Pass upper bounds."""
    if not all(array.max(initial=0) < LARGEST_EXACT for array in sums):
        message = "the sums are too large to be exact: scale the features toward [0, 1] or use a coarser grid"
        raise InputError(message, Reason.TOO_LARGE)
