"""Work in other threads: a role's own, which is repeated, and single pieces that overlap with other work."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from expunge.errors import ExpungeError
from expunge.runtime.journal import Journal


class Worker:
    """Runs `work` when woken and every `interval` seconds, and again at once while it reports progress."""

    def __init__(self, work: Callable[[], bool | None], interval: float, journal: Journal) -> None:
        self._work, self._interval, self._journal = work, interval, journal
        self._changed = threading.Condition()
        self._wanted = self._settled = 0
        self._stopping = False
        self.failing = False
        """Whether the last run ended in an error."""
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        self._thread.join(5)

    def wake(self) -> int:
        with self._changed:
            self._wanted += 1
            self._changed.notify_all()
            return self._wanted

    def settle(self, timeout: float) -> bool:
        """Wait until a run that began after this call has found nothing to do."""
        asked = self.wake()
        with self._changed:
            return self._changed.wait_for(lambda: self._settled >= asked, timeout)

    def _run(self) -> None:
        while not self._stopping:
            asked = self._wanted
            try:
                progress, self.failing = self._work(), False
                if progress:
                    continue
            except ExpungeError as error:
                self.failing = True
                self._journal.record("stalled", reason=error.reason.name)
            except Exception as error:
                self.failing = True
                self._journal.fault(error)
            with self._changed:
                self._settled = asked
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._stopping or self._wanted > self._settled, self._interval)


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
