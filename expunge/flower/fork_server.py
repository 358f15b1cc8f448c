"""`python -m expunge.flower.fork_server`: imports torch once, and forks a process for each request.

It never loads gRPC, a user's module or a record, so a fork inherits code and nothing else. Its standard input
is a socket, on which each request is one byte with two sockets attached.
"""

import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection

TRAINS, SERVES = b"t", b"s"


def main() -> None:
    """Serve until the party closes its end, which it does however it dies."""
    # A signal to all of a party's processes is for the party, which ends these itself.
    for ignored in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(ignored, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while (received := socket.recv_fds(requests, 1, 2))[0]:
        request, (lifeline, channel), _, _ = received
        # An optimiser imports the first of these, which takes as long again as torch does.
        import_module("torch._dynamo" if request == TRAINS else "torch")
        _fork(partial(_supervise, requests, lifeline, channel))
        os.close(lifeline)
        os.close(channel)


def _fork(run: Callable[[], None]) -> int:
    if not (pid := os.fork()):
        try:
            run()
        finally:
            os._exit(0)
    return pid


def _supervise(requests: socket.socket, lifeline: int, channel: int) -> None:
    """Run a worker until the party lets go of the lifeline. The worker's own code may never yield."""
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    folder = tempfile.mkdtemp(prefix="expunge-app-")
    worker = _fork(partial(_work, folder, lifeline, channel))
    os.setpgid(worker, worker)
    os.close(channel)
    with suppress(OSError):
        os.read(lifeline, 1)
    os.killpg(worker, signal.SIGKILL)
    os.waitpid(worker, 0)
    shutil.rmtree(folder, ignore_errors=True)


def _work(folder: str, lifeline: int, channel: int) -> None:
    os.close(lifeline)
    os.chdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    import_module("expunge.flower.worker").serve(Connection(channel))


if __name__ == "__main__":
    main()
