"""What the exposure benchmark takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from expunge.attacks import Estimate
from expunge.attacks.separation import proportion
from expunge_sim.bench.accuracy.figures import Figure


@dataclass(frozen=True)
class Options:
    """Where the data is, and how much to measure."""

    data: Path
    fashion: Path
    trials: int
    """Erasures of random subjects, and as many of those who move the model most."""
    averaged: int
    """The same, for the attacker who averages."""
    rows: int | None = None
    """The most subjects that any data set is given."""
    settings: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0


@dataclass(frozen=True)
class Rate(Figure):
    """A share, from so many trials, with its 95% interval if they are independent."""

    trials: int = 0
    interval: tuple[float, float] | None = None

    @classmethod
    def of(cls, name: str, found: Estimate, trials: int, most: float | None = None) -> Self:
        return cls(name, found.value, most=most, trials=trials, interval=(found.low, found.high))

    @classmethod
    def of_hits(cls, name: str, hits: Sequence[bool], most: float | None = None) -> Self:
        return cls.of(name, proportion(sum(hits), len(hits)), len(hits), most)
