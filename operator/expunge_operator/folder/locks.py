"""Taking turns on a folder, among processes and threads."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from expunge.errors import ExpungeError, Reason

_held: set[tuple[int, str]] = set()


class Lock:
    """A lock on a directory, so it needs no file and no free space, and ends when its process does.

    Whoever waits for it holds the `queue` directory. A long command that takes the lock again and again
    therefore lets the others in between.
    """

    def __init__(self, directory: Path, queue: Path) -> None:
        self._directory, self._queue = os.path.realpath(directory), os.path.realpath(queue)

    @contextmanager
    def held(self, wait_seconds: float) -> Iterator[bool]:
        """Yields whether this thread did not hold it yet. Raises `UNAVAILABLE` after `wait_seconds`."""
        if (holder := (threading.get_ident(), self._directory)) in _held:
            yield False
            return
        deadline = time.monotonic() + wait_seconds
        queue = self._take(self._queue, deadline)
        try:
            lock = self._take(self._directory, deadline)
        finally:
            os.close(queue)
        try:
            _held.add(holder)
            yield True
        finally:
            _held.discard(holder)
            os.close(lock)

    def wanted(self) -> bool:
        """Whether someone waits for it."""
        try:
            os.close(self._take(self._queue, deadline=0))
        except ExpungeError:
            return True
        return False

    def _take(self, directory: str, deadline: float) -> int:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            while True:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return descriptor
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        message = f"another command is using {self._directory}; let it finish, or end it"
                        raise ExpungeError(Reason.UNAVAILABLE, message) from None
                    time.sleep(0.005)
        except BaseException:
            os.close(descriptor)
            raise
