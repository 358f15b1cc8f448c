"""Starting a party or a command as a fork of `python -m expunge_sim.fleets.forks`, which has their code.

A fork gets the environment and the working folder that its starter has at that moment, as a new process
would. This module imports little, so that a command can have the server load while it does so itself.
"""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import invalidate_caches
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any

from expunge.fork_server import ForkServer, serve

START_SECONDS = 180
PARTY = "expunge_sim.fleets.launch:main"
"""What runs a party. Its arguments are the role, the party.toml, a cheat or nothing, and `cheat_after`."""
DETACH = b"detach\n"
"""What a party's starter sends it, to let it stay."""

_EVERY_PARTY = (
    "expunge_sim.fleets.launch",
    "expunge.models.summation.exact",
    # The libraries load these on first use.
    "cryptography.hazmat.backends.openssl.backend",
    "grpc._channel",
    "grpc._server",
    "sqlalchemy.dialects.sqlite",
    "scipy.linalg",
    "scipy.special",
)
_TABLES = "sqlalchemy.orm:configure_mappers"
# By a role, or "command": the byte that asks for it, and the modules that such a process would import.
_IMPORTS = {
    "auditor": (b"a", (*_EVERY_PARTY, "expunge_auditor.service", _TABLES)),
    "controller": (b"c", (*_EVERY_PARTY, "expunge_controller.service", _TABLES)),
    "processor": (b"p", (*_EVERY_PARTY, "expunge_processor.service", _TABLES, "scipy.sparse")),
    "command": (
        b"x",
        ("expunge_cli.rights", "expunge_cli.set_up", "expunge_sim.session"),
    ),
}
_SERVER = ForkServer("expunge_sim.fleets.forks")
_BEFORE_IMPORTS = dict(os.environ)


class Fork:
    """A forked process. It holds the other end of a socket, which closes when it ends."""

    def __init__(self, pid: int, lifeline: socket.socket) -> None:
        self.pid, self._lifeline = pid, lifeline

    def ended(self, within: float = 0) -> bool:
        """Whether it has been let go of, or ends within so many seconds."""
        if self._lifeline.fileno() < 0:
            return True
        (poll := select.poll()).register(self._lifeline, select.POLLIN)
        return bool(poll.poll(1000 * within))

    def kill(self) -> None:
        """Kill it, and wait until it has ended."""
        if not self.ended():
            send_signal(self.pid, signal.SIGKILL)
        with suppress(OSError), self._lifeline:
            self._lifeline.recv(1)

    def detach(self) -> None:
        """Let it outlive this process."""
        with suppress(OSError), self._lifeline:
            self._lifeline.sendall(DETACH)


def environment() -> dict[str, str]:
    """The environment variables for a party's process."""
    # With several parties on one machine, BLAS threads only get in each other's way.
    return {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"} | dict(os.environ)


def send_signal(pid: int | None, number: int) -> None:
    """Signal a process, if there is one."""
    if pid:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def load_parties(*, controller: bool = False) -> None:
    """Have the server import the parties' code, while this process does something else.

    Sites that are custodians start before the controller, so its code is loaded only on request.
    """
    for role in ("auditor", "processor", *["controller"] * controller):
        _SERVER.request(_IMPORTS[role][0], environment())


def start(
    role: str, function: str, arguments: list[str], log: IO[bytes] | socket.socket, *sockets: socket.socket
) -> Fork:
    """In a new process, which prints to `log`, call the `module:function` with its lifeline and `sockets`.

    The `arguments` are in its `sys.argv`. Raises `OSError` if it does not start.
    """
    request = {"argv": [function, *arguments], "environment": environment()}
    # A party finds its own files by absolute paths, so a working folder that is gone or closed is no fault.
    with suppress(OSError):
        request["folder"] = str(Path.cwd())
    lifeline, theirs = socket.socketpair()
    try:
        with theirs:
            _SERVER.request(_IMPORTS[role][0], environment(), log, theirs, *sockets)
        lifeline.settimeout(START_SECONDS)
        lifeline.sendall(json.dumps(request).encode() + b"\n")
        if not (pid := lifeline.recv(32)):
            raise OSError("the process that it is forked from has ended")
    except BaseException:
        lifeline.close()
        raise
    lifeline.settimeout(None)
    return Fork(int(pid), lifeline)


def _run(log: int, *descriptors: int) -> None:
    os.setpgid(0, 0)
    for target in (1, 2):
        os.dup2(log, target)
    os.close(log)
    # The inherited object still takes its descriptor for a file in which it can seek.
    sys.stdout = os.fdopen(1, "w", 1, encoding=sys.stdout.encoding, closefd=False)
    lifeline, *others = sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    for each in sockets:
        each.set_inheritable(False)
    with lifeline.makefile("rb") as sent:
        request: dict[str, Any] = json.loads(sent.readline())
    # An import sets some variables, such as those that keep Flower from calling out, and is not run again.
    from_imports = dict(os.environ.items() - _BEFORE_IMPORTS.items())
    os.environ.clear()
    os.environ.update(request["environment"] | from_imports)
    with suppress(OSError):
        os.chdir(request.get("folder", "/"))
    invalidate_caches()
    # Users' code may draw from NumPy's global generator, which every fork would otherwise have alike.
    resolve_name("numpy.random:seed")()
    sys.argv = request["argv"]
    lifeline.sendall(str(os.getpid()).encode())
    resolve_name(sys.argv[0])(lifeline, *others)


if __name__ == "__main__":
    serve(dict(_IMPORTS.values()), _run)
