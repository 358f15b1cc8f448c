"""Doing one piece of work while other work goes on."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def begin(work: Callable[[], T]) -> Future[T]:
    """Start the work in a thread of its own."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made while the one before is in use. None may be `None`."""
    following = begin(lambda: next(items, None))
    while (item := following.result()) is not None:
        following = begin(lambda: next(items, None))
        yield item
