"""Long work, such as a training, that gives way to a party's short calls."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Beside a thread of the party's usual priority, such work gets a tenth of a core.
NICENESS = 10
# A short call gives up Python's lock hundreds of times. By default it would wait 5 ms for it each time.
SWITCH_SECONDS = 0.000_05


class _Switching:
    """Has Python switch threads quickly, for as long as any work is in the background."""

    def __init__(self) -> None:
        self._lock, self._running, self._usual = threading.Lock(), 0, 0.0

    @contextmanager
    def quickly(self) -> Iterator[None]:
        with self._lock:
            if not self._running:
                self._usual = self._usual or sys.getswitchinterval()
                sys.setswitchinterval(SWITCH_SECONDS)
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    sys.setswitchinterval(self._usual)


_SWITCHING = _Switching()


def in_background(work: Callable[P, T]) -> Callable[P, T]:
    """Make a function run at a lower priority. Its caller waits for it, and must have no transaction open.

    Each call has a thread of its own, since no thread may raise its priority again.
    """

    @wraps(work)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        results, errors = list[T](), list[BaseException]()

        def run() -> None:
            try:
                # On Linux this is the thread's alone.
                os.nice(NICENESS)
                results.append(work(*arguments, **keywords))
            except BaseException as error:
                errors.append(error)

        with _SWITCHING.quickly():
            (thread := threading.Thread(target=copy_context().run, args=[run], daemon=True)).start()
            thread.join()
        if errors:
            raise errors.pop()
        return results.pop()

    return call
