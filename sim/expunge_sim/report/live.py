"""Starting and stopping the process that serves a run's report live."""

import fcntl
import os
import re
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from expunge.runtime.party_folder import LOCK
from expunge.runtime.storage.files import replace_file
from expunge_operator.folder.locks import Lock
from expunge_sim.fleets.processes import pid_in, stop_parties

ADDRESS = "address"
DETACH = b"\n"
START_SECONDS = 30

_URL = re.compile(r"http://127\.0\.0\.1:\d+/[\w-]{32}/")


def home_of(folder: Path) -> Path:
    return folder / "harness" / "view"


def pid(folder: Path) -> int | None:
    with suppress(OSError):
        return pid_in(home_of(folder))
    return None


def address(folder: Path) -> str | None:
    """The view's URL, with its token, if it is being served."""
    with suppress(OSError, ValueError):
        if pid(folder) and _URL.fullmatch(url := (home_of(folder) / ADDRESS).read_text()):
            return url
    return None


def _start(folder: Path) -> subprocess.Popen[bytes]:
    """A view whose files are damaged is replaced. If its process cannot be found, it ends with the run."""
    stop(folder)
    ((home := home_of(folder)) / LOCK).unlink(missing_ok=True)
    # The server inherits the port and the lock, so it can be reached and stopped before it has loaded.
    with socket.create_server(("127.0.0.1", 0)) as listener, (home / LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{secrets.token_urlsafe(24)}/"
        replace_file(home / ADDRESS, url, 0o600)
        module = "expunge_sim.report.server"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", module, folder.resolve(), str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=(listener.fileno(), lock.fileno()),
            process_group=0,
        )
        print(server.pid, file=lock, flush=True)
    return server


@contextmanager
def serving(folder: Path) -> Iterator[Callable[[], None]]:
    """Serve the view until the block or this process ends. Calling what it yields lets the view stay."""
    home_of(folder).mkdir(exist_ok=True)
    with Lock(home_of(folder), folder / "parties").held(START_SECONDS):
        server = None if address(folder) else _start(folder)
    if server is None:
        yield lambda: None
        return

    def detach() -> None:
        with suppress(BrokenPipeError):
            if pipe := server.stdin:
                os.write(pipe.fileno(), DETACH)
                pipe.close()

    try:
        yield detach
    finally:
        if server.stdin and not server.stdin.closed:
            server.kill()
            server.communicate()


def stop(folder: Path) -> None:
    """The server keeps no state, so it is simply killed. Only the holder of the lock is ever signalled."""
    if pid(folder):
        stop_parties([home_of(folder)], kill=True)
    (home_of(folder) / ADDRESS).unlink(missing_ok=True)
