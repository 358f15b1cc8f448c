"""Work in other threads: a role's own, which is repeated, and single pieces that overlap with other work."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Generic, TypeVar

from expunge.errors import ExpungeError
from expunge.runtime.journal import Journal

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)
# It returns whether it made progress, and so should run again at once.
Work = Callable[[], bool | None]

# For how long stopping waits for work that is under way.
STOP_SECONDS = 5


class Worker:
    """Runs `work` when woken and every `interval` seconds, and again at once while it reports progress."""

    def __init__(self, work: Work, interval: float, journal: Journal) -> None:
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
        self._thread.join(STOP_SECONDS)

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
            progress, self.failing = _attempt(self._work, self._journal)
            if progress:
                continue
            with self._changed:
                self._settled = asked
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._stopping or self._wanted > self._settled, self._interval)


class Workers(Generic[Key]):
    """A worker for each key, so that none waits for another. It has a thread only while it has work.

    `paused` concerns only the workers that are `pausable`.
    """

    def __init__(self, journal: Journal, pausable: Callable[[Key], bool] = lambda key: True) -> None:
        self._journal, self._pausable, self._changed = journal, pausable, threading.Condition()
        self._wakes = self._running = 0
        # For each worker with a thread: the number of its first wake that is not settled, and its work.
        self._first: dict[Key, int] = {}
        self._work: dict[Key, Work] = {}
        # The number of a worker's first wake since its present run began.
        self._again: dict[Key, int] = {}
        self._failed: dict[Key, Work] = {}
        self._paused = self.stopping = False

    @property
    def failing(self) -> list[Key]:
        """The workers whose last run ended in an error."""
        return list(self._failed)

    def wake(self, key: Key, work: Work) -> None:
        """Run `work` after any run of this worker that is under way, and again while it reports progress."""
        with self._changed:
            self._wakes += 1
            if key not in self._first:
                threading.Thread(target=self._run, args=[key], daemon=True).start()
                self._first[key] = self._wakes
            self._work[key] = work
            self._again.setdefault(key, self._wakes)

    def retry(self) -> None:
        """Wake each worker whose last run ended in an error, and that has not been woken since."""
        with self._changed:
            for key in self._failed.keys() - self._first.keys():
                self.wake(key, self._failed[key])

    def settle(self, timeout: float, chosen: Callable[[Key], bool] = lambda key: True) -> bool:
        """Wait until each chosen worker has found nothing to do, in a run that began after its last wake."""
        with self._changed:
            asked = self._wakes
            return self._changed.wait_for(
                lambda: not any(wake <= asked and chosen(key) for key, wake in self._first.items()), timeout
            )

    def stop(self) -> None:
        """Begin no other run, and give those under way some time to end."""
        with self._changed:
            self.stopping = True
            self._changed.wait_for(lambda: not self._first, STOP_SECONDS)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count as a run, which `paused` waits for and holds back."""
        with self._changed:
            self._changed.wait_for(lambda: not self._paused)
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                if not self._running:
                    self._changed.notify_all()

    @contextmanager
    def paused(self, timeout: float, busy: ExpungeError) -> Iterator[None]:
        """Wait for a moment when nothing runs, and keep it so. Raises `busy` if none comes in time."""
        with self._changed:
            if not self._changed.wait_for(lambda: not (self._running or self._paused), timeout):
                raise busy
            self._paused = True
        try:
            yield
        finally:
            with self._changed:
                self._paused = False
                self._changed.notify_all()

    def _run(self, key: Key) -> None:
        while True:
            with self._changed:
                work = self._work[key]
                self._again.pop(key, None)
            with self.running() if self._pausable(key) else nullcontext():
                progress, failed = (False, False) if self.stopping else _attempt(work, self._journal)
            with self._changed:
                self._failed.pop(key, None)
                if failed:
                    self._failed[key] = work
                if progress:
                    continue
                self._changed.notify_all()
                if key not in self._again:
                    del self._first[key], self._work[key]
                    return
                self._first[key] = self._again[key]


def _attempt(work: Work, journal: Journal) -> tuple[bool, bool]:
    """Whether the work made progress, and whether it ended in an error, which is put in the journal."""
    try:
        return bool(work()), False
    except ExpungeError as error:
        journal.record("stalled", reason=error.reason.name)
    except Exception as error:
        journal.fault(error)
    return False, True


def begin(work: Callable[[], T]) -> Future[T]:
    """Start the work in a thread of its own."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def at_once(work: Callable[[Key], T], keys: Iterable[Key]) -> dict[Key, T]:
    """The work's result for each key, each from a thread of its own. Once all have ended, the first error."""
    futures = {key: begin(partial(work, key)) for key in dict.fromkeys(keys)}
    wait(futures.values())
    return {key: future.result() for key, future in futures.items()}


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made while the one before is in use. None may be `None`."""
    following = begin(lambda: next(items, None))
    while (item := following.result()) is not None:
        following = begin(lambda: next(items, None))
        yield item
