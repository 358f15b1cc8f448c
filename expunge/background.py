"""Long work, such as a training, that gives way to a party's short calls."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import wraps
from queue import SimpleQueue
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Beside a thread of the party's usual priority, such work gets a quarter of a core. With less, on a busy
# machine, the party's other threads would wait long for Python's lock whenever such work had it.
NICENESS = 5
# A short call gives up Python's lock hundreds of times. By default it would wait 5 ms for it each time.
SWITCH_SECONDS = 0.000_05


class _Switching:
    """Has Python switch threads quickly, for as long as any long work runs."""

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
# In the background: what the waiting caller is to do. None ends its wait.
_FOR_CALLER = ContextVar[SimpleQueue[Callable[[], None] | None]]("for caller")


def giving_way(work: Callable[P, T]) -> Callable[P, T]:
    """Make a function hand Python's lock to other threads at once. It keeps its priority.

    This is for work that often has the store, which every request would wait for while it waited for a core.
    """

    @wraps(work)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with _SWITCHING.quickly():
            return work(*arguments, **keywords)

    return call


def in_background(work: Callable[P, T]) -> Callable[P, T]:
    """The same, at a lower priority. Its caller waits for it, and must have no transaction open.

    Each call has a thread of its own, since no thread may raise its priority again.
    """

    @wraps(work)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        results, errors = list[T](), list[BaseException]()
        for_caller = SimpleQueue[Callable[[], None] | None]()

        def run() -> None:
            try:
                _FOR_CALLER.set(for_caller)
                # On Linux this is the thread's alone.
                os.nice(NICENESS)
                results.append(work(*arguments, **keywords))
            except BaseException as error:
                errors.append(error)
            for_caller.put(None)

        with _SWITCHING.quickly():
            threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
            while task := for_caller.get():
                task()
        if errors:
            raise errors.pop()
        return results.pop()

    return call


def in_foreground(work: Callable[[], T]) -> T:
    """Do this at the usual priority. A process keeps the priority of the thread that starts it."""
    if (for_caller := _FOR_CALLER.get(None)) is None:
        return work()
    future = Future[T]()

    def task() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    for_caller.put(task)
    return future.result()
