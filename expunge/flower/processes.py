"""A party's side of the processes in which a user's code runs.

There the code can be seeded, timed and killed. Its output is dropped, since it could print a record, and
whatever it caches ends with its process, so that no later training can use it.
"""

import os
import socket
import sys
import threading
import weakref
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from expunge.arrays import Arrays
from expunge.background import NICENESS, in_foreground
from expunge.errors import ExpungeError, InputError, Reason
from expunge.flower import fork_server
from expunge.flower.jobs import ERROR, MISSING, Job, receive, send
from expunge.fork_server import ForkServer

START_SECONDS = 300
# How long after its time limit a process that has not said where it is stuck is killed.
GRACE_SECONDS = 10
# With these, the same code gives the same bits again, on a GPU too.
REPEATABLE = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}
_FORK_SERVER = ForkServer(fork_server.__name__)


class CodeProcess:
    """One new process, in an empty folder of its own. `name` says in errors whose code it runs, and where."""

    def __init__(self, name: str, *, trains: bool) -> None:
        self._name, self._started, self._niceness = name, False, NICENESS if trains else 0
        (lifeline, their_lifeline), (channel, their_channel) = socket.socketpair(), socket.socketpair()
        self._channel = Connection(channel.detach())
        self._end = weakref.finalize(self, _end, lifeline)
        with their_lifeline, their_channel:
            request = fork_server.TRAINS if trains else fork_server.SERVES
            ends = their_lifeline, their_channel
            in_foreground(lambda: _FORK_SERVER.request(request, os.environ | REPEATABLE, *ends))

    @property
    def ready(self) -> bool:
        """Between two calls, whether it is still running."""
        return self._end.alive and not self._channel.poll()

    def close(self) -> None:
        """Kill the process and all that it has started, and delete its folder. Any thread may call this."""
        self._end()

    def call(self, task: str, job: Job, arrays: Arrays, **values: Any) -> Arrays:
        """Run one task of `expunge.flower.worker`. Any failure closes the process.

        Raises `InputError` for a fault in the user's code, and `UNAVAILABLE` for one of this machine.
        """
        try:
            reply, answer = self._exchange({"task": task, "job": asdict(job), "values": values}, arrays, job)
            if ERROR in reply:
                message = f"{self._name} {reply[ERROR]}"
                raise ExpungeError(Reason.UNAVAILABLE, message) if reply[MISSING] else InputError(message)
        except BaseException:
            self.close()
            raise
        return answer

    def _exchange(self, request: dict[str, Any], arrays: Arrays, job: Job) -> tuple[dict[str, Any], Arrays]:
        with suppress(EOFError, OSError):
            if not self._started and self._channel.poll(START_SECONDS):
                receive(self._channel)
                path = [str(Path(each).resolve()) for each in sys.path]
                send(self._channel, {"path": path, "niceness": self._niceness}, {})
                self._started = True
            if self._started:
                send(self._channel, request, arrays)
                if not self._channel.poll(job.time_limit + GRACE_SECONDS):
                    raise InputError(f"{self._name} has not finished within its time_limit, and was stopped")
                return receive(self._channel)
        if not (self._end.alive and self._started):
            raise ExpungeError(Reason.UNAVAILABLE, f"the process for {self._name} is not running")
        raise InputError(f"{self._name} has crashed, or has run out of memory")


def _end(lifeline: socket.socket) -> None:
    """The other end closes once the process is dead and its folder is gone."""
    with lifeline, suppress(OSError):
        lifeline.shutdown(socket.SHUT_WR)
        lifeline.settimeout(GRACE_SECONDS)
        lifeline.recv(1)


class SharedProcess:
    """A process for all that a model's code does without a site's records. After a failure it is replaced."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.Lock()
        self._process: CodeProcess | None = None

    def call(self, task: str, job: Job, arrays: Arrays, **values: Any) -> Arrays:
        """As `CodeProcess.call`, for one caller at a time."""
        with self._lock:
            if self._process is None or not self._process.ready:
                self._process = CodeProcess(self._name, trains=False)
            return self._process.call(task, job, arrays, **values)


@lru_cache(maxsize=16)
def shared_process(name: str) -> SharedProcess:
    """This party's process for the code at an import path."""
    return SharedProcess(name)
