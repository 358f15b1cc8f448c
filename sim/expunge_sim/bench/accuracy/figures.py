"""What every accuracy benchmark takes and gives."""

import math
from dataclasses import dataclass
from pathlib import Path

DATA = Path("data")
# Where Debian's dataset-fashion-mnist puts the four IDX files.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Sources:
    """The folders of public data, and whether to take fewer runs, records or steps."""

    data: Path
    fashion: Path = FASHION_MNIST
    quick: bool = False
    peer: Path | None = None
    """The Python of an environment that has the library to compare with."""
    tables: Path | None = None
    """A folder of CSV files to measure beside boosted trees, in place of `tables` in `data`."""


@dataclass(frozen=True)
class Figure:
    """One measured number, and the bounds of its target if it has one."""

    name: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        """A figure with no target is met by any number."""
        least = -math.inf if self.least is None else self.least
        return bool(least <= self.value <= (math.inf if self.most is None else self.most))
