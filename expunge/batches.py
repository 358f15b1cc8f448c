"""Cutting a long sequence into batches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The items, in lists of `size`. The last may be shorter."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
