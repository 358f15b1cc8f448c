"""The block of features that one column of a record becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import accumulate


class Shape(StrEnum):
    """What the features of one block can hold."""

    CHOICE = auto()
    """One feature is 1 and the rest are 0."""
    SCALE = auto()
    """A number shared between two neighbouring knots, or 1 in the last feature when it is missing."""
    DENSE = auto()
    """Each feature is anywhere from 0 to 1."""


@dataclass(frozen=True)
class Block:
    """The features of one column, or of one image or text."""

    shape: Shape
    size: int


def placed(blocks: Sequence[Block]) -> list[tuple[Block, int]]:
    """Each block with the position of its first feature."""
    return list(zip(blocks, accumulate((block.size for block in blocks), initial=0), strict=False))
