"""Faults drawn from a seed. Each is placed by counting steps, so a slower machine gets the same ones."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from expunge_sim.faults.points import Fault, Kind, Moment, Step


class Phase(StrEnum):
    TRAINING = auto()
    SEALING = auto()
    ERASURE = auto()


# The calls that faults are counted from, and about how many steps follow each before the next.
_LANDMARKS = {
    Phase.TRAINING: {"CreateModel": 28},
    Phase.SEALING: {"SealModel": 14},
    Phase.ERASURE: {"RequestErasure": 30, "OpenChange": 36, "AuditChange": 36, "Certify": 16},
}
# How often these come depends on the clock, so they are not counted.
_POLLS = {
    "Settle",
    "GetRequest",
    "ListRequests",
    "GetRegister",
    "ListLapses",
    "ListEntries",
    "Recall",
    "ReportHoldings",
}
_MOMENTS = {
    Kind.KILL: set(Moment),
    Kind.PAUSE: set(Moment),
    Kind.LOST_REPLY: {Moment.REPLY},
    Kind.DUPLICATE: {Moment.CALL},
    Kind.PARTITION: {Moment.CALL, Moment.REPLY},
    Kind.FULL_DISK: {Moment.COMMIT, Moment.WRITE, Moment.DESTROY},
    Kind.BACKUP: set(Moment),
}


@dataclass(frozen=True)
class Planned:
    """A fault for the first step that suits it, once so many have passed since the landmark."""

    fault: Fault
    phase: Phase
    landmark: str
    steps: int
    party: str | None = None

    def suits(self, step: Step) -> bool:
        return step.moment in _MOMENTS[self.fault.kind] and self.party in (None, step.party)

    def __str__(self) -> str:
        return f"{self.fault.kind}, {self.steps} steps after {self.landmark}"


def draw(
    rng: np.random.Generator,
    count: int,
    kinds: Sequence[Kind],
    phases: Collection[Phase],
    seconds: float,
    party: str | None = None,
) -> list[Planned]:
    """So many faults in each phase."""
    planned = []
    for phase in (phase for phase in phases for _ in range(count)):
        kind = kinds[int(rng.integers(len(kinds)))]
        landmark, span = list(_LANDMARKS[phase].items())[rng.integers(len(_LANDMARKS[phase]))]
        # Half the duplicates race with their original.
        instant = kind in (Kind.LOST_REPLY, Kind.BACKUP) or (kind is Kind.DUPLICATE and rng.random() < 0.5)
        fault = Fault(kind, 0.0 if instant else round(seconds * rng.uniform(0.2, 1), 2))
        planned.append(Planned(fault, phase, landmark, int(rng.integers(span)), party))
    return planned


class Schedule:
    """A fleet's fate."""

    def __init__(self, on_strike: Callable[[Planned, Step], None]) -> None:
        self._on_strike = on_strike
        self._count = 0
        self._waiting: list[Planned] = []
        self._due: list[tuple[int, Planned]] = []
        self.planned = self.struck = 0

    def add(self, planned: Sequence[Planned]) -> None:
        self._waiting += planned
        self.planned += len(planned)

    def __call__(self, step: Step) -> Fault | None:
        if step.what in _POLLS:
            return None
        self._count += 1
        if step.moment is Moment.CALL:
            for planned in [planned for planned in self._waiting if planned.landmark == step.what]:
                self._waiting.remove(planned)
                self._due.append((self._count + planned.steps, planned))
        for due, planned in self._due:
            if due <= self._count and planned.suits(step):
                self._due.remove((due, planned))
                self.struck += 1
                self._on_strike(planned, step)
                return planned.fault
        return None
