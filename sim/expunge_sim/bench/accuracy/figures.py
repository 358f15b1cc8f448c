"""What every accuracy benchmark takes and gives."""

import math
from dataclasses import dataclass, field
from pathlib import Path

# Where Debian's dataset-fashion-mnist puts the four IDX files.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Sources:
    """The folders of public data, and whether to measure on the cheap: fewer runs, records or steps."""

    data: Path
    fashion: Path = FASHION_MNIST
    quick: bool = False


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float | None = field(default=None, kw_only=True)
    most: float | None = field(default=None, kw_only=True)

    @property
    def met(self) -> bool:
        """A figure with no target is met by any number."""
        least, most = (
            -math.inf if self.least is None else self.least,
            math.inf if self.most is None else self.most,
        )
        return bool(least <= self.value <= most)
