"""A lock for each lineage: a trained model, its successors, and all that is derived from them.

The lock is never held across a call to another party. Work reads its models under the lock, lets go of it
for each call, and takes it again. If one of those models was saved meanwhile, the answer may be about another
version, so the work raises `Overlap` before it stores anything or blames anybody, and begins again.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar

from expunge.errors import ExpungeError, Reason

ATTEMPTS = 4

P = ParamSpec("P")
T = TypeVar("T")


class Overlap(ExpungeError):
    """A model that some work relied on was saved by other work. That is nobody's fault."""

    def __init__(self, model: str) -> None:
        super().__init__(Reason.UNAVAILABLE, f"{model} changed while it was being checked")


def repeated_on_overlap(work: Callable[P, T]) -> Callable[P, T]:
    """Have a function that takes a lineage's lock begin again after an `Overlap`, `ATTEMPTS` times in all."""

    @wraps(work)
    def repeated(*arguments: P.args, **options: P.kwargs) -> T:
        for _ in range(ATTEMPTS - 1):
            with suppress(Overlap):
                return work(*arguments, **options)
        return work(*arguments, **options)

    return repeated


@dataclass
class _Work:
    lock: threading.Lock
    controller_run: int | None
    relied_on: dict[str, object] = field(default_factory=dict)
    locked: bool = True


class _Thread(threading.local):
    work: _Work | None = None


class Locks:
    """`saved` gives each model by name, as an object that every save of the model replaces."""

    def __init__(self, saved: Callable[[], Mapping[str, object]]) -> None:
        self._saved, self._thread = saved, _Thread()
        self._locks = defaultdict[str, threading.Lock](threading.Lock)
        self._controller_run = 0

    @contextmanager
    def held(self, lineage: str, *, ordered: bool = False) -> Iterator[None]:
        """One piece of work on a lineage, never inside another. `ordered` work ends at `end_ordered_work`."""
        assert self._thread.work is None
        work = _Work(self._locks[lineage], self._controller_run if ordered else None)
        with work.lock:
            self._thread.work = work
            try:
                yield
            finally:
                self._thread.work = None

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let go of any lock that this thread holds. However the block ends, `check` has the last word."""
        if not ((work := self._thread.work) and work.locked):
            yield
            return
        work.locked = False
        work.lock.release()
        try:
            yield
        finally:
            work.lock.acquire()
            work.locked = True
            self.check()

    def note_read(self, name: str, model: object) -> None:
        """From now on this thread's work relies on the model, or on there being none of this name."""
        if work := self._thread.work:
            work.relied_on.setdefault(name, model)

    def note_saved(self, name: str, model: object) -> None:
        """What this thread's work saves is no overlap with itself."""
        if work := self._thread.work:
            work.relied_on[name] = model

    def check(self) -> None:
        """Raises `Overlap` if this thread's work relies on a changed model, or `UNAVAILABLE` if it ended."""
        if not (work := self._thread.work):
            return
        if work.controller_run not in (None, self._controller_run):
            raise ExpungeError(Reason.UNAVAILABLE, "the controller has started again since it made this call")
        saved = self._saved()
        for name, model in work.relied_on.items():
            if saved.get(name) is not model:
                raise Overlap(name)

    def end_ordered_work(self) -> None:
        """Make every `check` fail in the work that the controller has ordered so far."""
        self._controller_run += 1
