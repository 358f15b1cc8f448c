"""Parties and commands that are cheap to start: each is a fork of one process that has done the imports.

That process never opens a channel, a key or a store, so a fork inherits code and nothing else.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

from expunge.errors import ExpungeError, Reason
from expunge.runtime.keys.identity import PARTY_ROLES
from expunge_sim.faults import commands
from expunge_sim.faults.injection import Injection
from expunge_sim.fleets import launch

ORDER_BYTES = 1 << 16
_PARTY_MODULES = (*(f"expunge_{role}.service" for role in PARTY_ROLES), "sqlalchemy.dialects.sqlite")
_COMMAND_MODULES = ("expunge_cli", "sklearn.datasets")


class Fork:
    """What a fleet needs of a `Popen`. The other end of `stdin` closes when the process ends."""

    def __init__(self, pid: int, lifeline: socket.socket) -> None:
        self.pid = pid
        self.stdin: IO[bytes] = os.fdopen(lifeline.detach(), "wb", buffering=0)

    def poll(self) -> int | None:
        return 1 if self.stdin.closed or select.select([self.stdin], [], [], 0)[0] else None

    def kill(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def communicate(self) -> None:
        select.select([self.stdin], [], [])
        self.stdin.close()


class Nursery:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._orders, theirs = socket.socketpair()
        self._lock = threading.Lock()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment,
                process_group=0,
            )

    def fork(self, arguments: Sequence[str], log: IO[bytes]) -> tuple[Fork, socket.socket]:
        """A party's process, and the line on which it reports its steps."""
        (lifeline, stdin), (line, their_line) = socket.socketpair(), socket.socketpair()
        with stdin, their_line:
            pid = self._order({"party": arguments}, stdin.fileno(), log.fileno(), their_line.fileno())
        return Fork(pid, lifeline), line

    def command(
        self, arguments: Sequence[str], fault: commands.CommandFault | None = None, steps: int = 0
    ) -> commands.Running:
        """Start an `expunge` command, which the fault strikes after so many of its steps."""
        (output, their_output), (line, their_line) = socket.socketpair(), socket.socketpair()
        with their_output, their_line:
            order = {"command": arguments, "fault": fault, "steps": steps}
            self._order(order, their_line.fileno(), their_output.fileno(), their_line.fileno())
        return commands.Running(output, line)

    def _order(self, order: Mapping[str, object], stdin: int, output: int, line: int) -> int:
        with self._lock:
            socket.send_fds(self._orders, [json.dumps(order).encode()], [stdin, output, line])
            if not (pid := self._orders.recv(ORDER_BYTES)):
                raise ExpungeError(Reason.UNAVAILABLE, "the process that starts the parties has ended")
        return int(pid)

    def close(self) -> None:
        self._orders.close()
        self._process.wait()


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(fileno=os.dup(0))
    while True:
        message, descriptors, _, _ = socket.recv_fds(orders, ORDER_BYTES, 3)
        if not message:
            os._exit(0)
        order = json.loads(message)
        for module in _PARTY_MODULES if "party" in order else _COMMAND_MODULES:
            import_module(module)
        # Otherwise each fork's first garbage collection would copy all of its memory.
        gc.freeze()
        if (pid := os.fork()) == 0:
            orders.close()
            _carry_out(order, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        orders.sendall(str(pid).encode())


def _carry_out(order: Mapping[str, Any], stdin: int, log: int, line: int) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for target, source in enumerate((stdin, log, log)):
        os.dup2(source, target)
    if "party" in order:
        launch.main(order["party"], Injection(socket.socket(fileno=line)).install)
    else:
        commands.run_here(order["command"], order["fault"], order["steps"], socket.socket(fileno=line))


if __name__ == "__main__":
    main()
