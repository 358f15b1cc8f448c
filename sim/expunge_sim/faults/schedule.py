"""Faults drawn from a seed, and placed by counting fault points, so a slower machine gets the same ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from expunge_sim.faults.points import Fault, FaultPoint, FaultType, Moment


class Phase(StrEnum):
    TRAINING = auto()
    SEALING = auto()
    ERASURE = auto()


# The calls that faults are counted from, and about how many fault points follow each before the next.
_TRIGGERS = {
    Phase.TRAINING: {"CreateModel": 28},
    Phase.SEALING: {"SealModel": 14},
    Phase.ERASURE: {"RequestErasure": 30, "OpenChange": 36, "AuditChange": 36, "Certify": 16},
}
# How often these come depends on the clock, so they are not counted.
_POLLS = {
    "Settle",
    "GetRequest",
    "ListRequests",
    "ListHistories",
    "GetRegister",
    "ListLapses",
    "ListEntries",
    "Recall",
    "ReportHoldings",
}
# A type of fault that is not listed can strike at any moment.
_MOMENTS = {
    FaultType.LOST_REPLY: {Moment.REPLY},
    FaultType.DUPLICATE: {Moment.CALL},
    FaultType.PARTITION: {Moment.CALL, Moment.REPLY},
    FaultType.FULL_DISK: {Moment.COMMIT, Moment.WRITE, Moment.DESTROY},
}


@dataclass(frozen=True)
class PlannedFault:
    """A fault for the first fault point that suits it, once `points` have passed since the `trigger` call."""

    fault: Fault
    phase: Phase
    trigger: str
    points: int
    party: str | None = None

    def suits(self, point: FaultPoint) -> bool:
        return point.moment in _MOMENTS.get(self.fault.type, Moment) and self.party in (None, point.party)

    def __str__(self) -> str:
        return f"{self.fault.type}, {self.points} fault points after {self.trigger}"


def draw(
    rng: np.random.Generator, phase: Phase, kinds: Sequence[FaultType], seconds: float, party: str | None
) -> PlannedFault:
    """Plan one fault in a phase, of one of these types, lasting at most `seconds`."""
    kind = kinds[int(rng.integers(len(kinds)))]
    trigger, span = list(_TRIGGERS[phase].items())[rng.integers(len(_TRIGGERS[phase]))]
    # Half the duplicates race with their original.
    races = kind is FaultType.DUPLICATE and rng.random() < 0.5
    instant = races or kind in (FaultType.LOST_REPLY, FaultType.BACKUP)
    fault = Fault(kind, 0.0 if instant else round(seconds * rng.uniform(0.2, 1), 2))
    return PlannedFault(fault, phase, trigger, int(rng.integers(span)), party)


class Schedule:
    """A `FaultPolicy` that returns each planned fault when it falls due."""

    def __init__(self, on_strike: Callable[[PlannedFault, FaultPoint], None]) -> None:
        self._on_strike = on_strike
        self._count = 0
        self._waiting: list[PlannedFault] = []
        self._due: list[tuple[int, PlannedFault]] = []
        self.planned = self.struck = 0

    def add(self, planned: Sequence[PlannedFault]) -> None:
        self._waiting += planned
        self.planned += len(planned)

    def __call__(self, point: FaultPoint) -> Fault | None:
        if point.what in _POLLS:
            return None
        self._count += 1
        if point.moment is Moment.CALL:
            for planned in [planned for planned in self._waiting if planned.trigger == point.what]:
                self._waiting.remove(planned)
                self._due.append((self._count + planned.points, planned))
        for due, planned in self._due:
            if due <= self._count and planned.suits(point):
                self._due.remove((due, planned))
                self.struck += 1
                self._on_strike(planned, point)
                return planned.fault
        return None
