"""A figure with its target, and taking times on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """Ours beside a peer's. The ratio is how many times larger the peer's is."""

    name: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    least_ratio: float | None = None
    most: float | None = None
    least: float | None = None
    floor: float | None = None
    """The seconds that this machine needs for the writes and round trips alone."""

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def met(self) -> bool | None:
        if self.least is not None:
            return self.ours >= self.least
        if self.most is not None:
            return self.ours <= self.most
        return None if self.least_ratio is None else (self.ratio or 0) >= self.least_ratio


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def by_turns(sides: Sequence[Callable[[], float]], turns: int) -> list[float]:
    """The median of what each side returns. The sides take turns, and every other turn is in reverse."""
    taken = [(side, list[float]()) for side in sides]
    for turn in range(turns):
        for side, figures in reversed(taken) if turn % 2 else taken:
            figures.append(side())
    return [statistics.median(figures) for _, figures in taken]
