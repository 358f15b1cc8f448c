"""Processes that are cheap to start: each is a fork of one process that has done the imports.

That process is a new interpreter. It opens no channel, key or record, so a fork inherits code and nothing
else. Its standard input is a socket, on which each request is one byte, which says what to import, with the
fork's files attached. It ends when that socket closes, and its forks do not.
"""

import atexit
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import IO

_MOST_FILES = 4
# How the names begin of the environment variables that Python or a library reads only as it loads.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "OMP_", "OPENBLAS_", "MKL_", "CUDA_", "GRPC_")


class ForkServer:
    """Sends requests to `python -m module`, which calls `serve`. The first request starts it."""

    def __init__(self, module: str) -> None:
        self._module, self._lock = module, threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._started_with: dict[str, str] = {}
        atexit.register(self._stop)

    def request(self, byte: bytes, environment: Mapping[str, str], *files: socket.socket | IO[bytes]) -> None:
        """Ask for a fork with these files, or without any only for the imports. It waits for neither.

        A server is replaced if it has ended, or would have loaded differently in this environment.
        """
        wanted = {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}
        with self._lock:
            if self._running is None or self._running[0].poll() is not None or wanted != self._started_with:
                self._stop()
                self._running, self._started_with = self._start(environment), wanted
            socket.send_fds(self._running[1], [byte], [file.fileno() for file in files])

    def _start(self, environment: Mapping[str, str]) -> tuple["subprocess.Popen[bytes]", socket.socket]:
        requests, theirs = socket.socketpair()
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", self._module],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                process_group=0,
            ), requests

    def _stop(self) -> None:
        if self._running:
            process, requests = self._running
            requests.close()
            process.kill()
            process.wait()


def serve(imports: Mapping[bytes, Sequence[str]], run: Callable[..., None]) -> None:
    """For each request, import the modules of its byte, and call `run` in a fork with its descriptors.

    A `module:function` among them is called too, for work that each fork would otherwise repeat.
    """
    # A collection would only slow the imports, and in a fork it would copy all the memory that it visits.
    gc.disable()
    signal.signal(signal.SIGCHLD, _reap)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def in_fork(descriptors: Sequence[int]) -> None:
        requests.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.enable()
        run(*descriptors)

    while (received := socket.recv_fds(requests, 1, _MOST_FILES))[0]:
        byte, descriptors, _, _ = received
        for name in imports[byte]:
            # A fork that needs the module meets the same error, and has someone to tell.
            with suppress(Exception):
                if callable(found := resolve_name(name)):
                    found()
        gc.freeze()
        if descriptors:
            fork(partial(in_fork, descriptors))
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def fork(run: Callable[[], None]) -> int:
    """Call `run` in a new process, which then ends. Returns its id."""
    if not (pid := os.fork()):
        try:
            run()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    return pid


def _reap(*_: object) -> None:
    """Unlike ignoring the signal, this counts the forks' processor time as the server's children's."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
