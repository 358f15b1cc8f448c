"""Parties and commands that are cheap to start: each is a fork of one process that has done the imports.

That process never opens a channel, a key or a store, so a fork inherits code and nothing else.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import IO, Any

from expunge.errors import ExpungeError, Reason
from expunge.runtime.keys.identity import PARTY_ROLES
from expunge_sim.faults.commands import CommandProcess, run_here
from expunge_sim.faults.injection import Injection
from expunge_sim.fleets import launch
from expunge_sim.fleets.processes import Fork, environment

REQUEST_BYTES = 1 << 16
_PARTY_MODULES = (*(f"expunge_{role}.service" for role in PARTY_ROLES), "sqlalchemy.dialects.sqlite")
_COMMAND_MODULES = ("expunge_cli.rights", "expunge_cli.set_up", "expunge_sim.session", "sklearn.datasets")


class ForkServer:
    """Starts the process that forks, which runs `main`, and sends it requests."""

    def __init__(self) -> None:
        self._requests, theirs = socket.socketpair()
        self._lock = threading.Lock()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment(),
                process_group=0,
            )

    def fork(self, arguments: Sequence[str], log: IO[bytes]) -> tuple[Fork, socket.socket]:
        """Start a party. Returns its process, and the socket on which it reports its fault points."""
        (stdin_end, stdin), (channel, their_channel) = socket.socketpair(), socket.socketpair()
        with stdin, their_channel:
            pid = self._request({"party": arguments}, stdin, log, their_channel)
        return Fork(pid, stdin_end), channel

    def command(self, words: Sequence[str], fault: str | None = None, points: int = 0) -> CommandProcess:
        """Start an `expunge` command, which a `CommandFault` strikes after so many fault points."""
        (output, their_output), (channel, their_channel) = socket.socketpair(), socket.socketpair()
        with their_output, their_channel:
            self._request({"command": (words, fault, points)}, their_channel, their_output, their_channel)
        return CommandProcess(output, channel)

    def _request(self, request: Mapping[str, object], *files: socket.socket | IO[bytes]) -> int:
        with self._lock:
            socket.send_fds(self._requests, [json.dumps(request).encode()], [f.fileno() for f in files])
            if not (pid := self._requests.recv(REQUEST_BYTES)):
                raise ExpungeError(Reason.UNAVAILABLE, "the process that starts the parties has ended")
        return int(pid)

    def close(self) -> None:
        self._requests.close()
        self._process.wait()


def main() -> None:
    """Fork once for each request on standard input, and reply with the new process's id."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, REQUEST_BYTES, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        for module in _PARTY_MODULES if "party" in request else _COMMAND_MODULES:
            import_module(module)
        # Otherwise each fork's first garbage collection would copy all of its memory.
        gc.freeze()
        if (pid := os.fork()) == 0:
            requests.close()
            _run_child(request, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        requests.sendall(str(pid).encode())


def _run_child(request: Mapping[str, Any], stdin: int, log: int, channel: int) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for target, source in enumerate((stdin, log, log)):
        os.dup2(source, target)
    # The inherited object still takes its descriptor for a file in which it can seek.
    sys.stdout = os.fdopen(1, "w", encoding=sys.stdout.encoding, closefd=False)
    if "party" in request:
        launch.main(request["party"], Injection(socket.socket(fileno=channel)).install)
    else:
        words, fault, points = request["command"]
        run_here(words, fault, points, socket.socket(fileno=channel))


if __name__ == "__main__":
    main()
