"""What an encoded cell says of the value that it was made from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Value:
    """The best reading of a cell, or None if it is missing or cannot be read back."""

    value: str | float | None
    doubt: str = ""
    """What else the cell may have been, in plain words. It is empty if the value is exact."""
    features: tuple[float, ...] | None = None
    """All that is held of a cell that cannot be read back."""
