"""`python -m expunge.flower.fork_server`: imports torch once, and forks a process for each request.

It never loads gRPC, a user's module or a record. Each request comes with two sockets.
"""

import os
import shutil
import signal
import tempfile
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection

from expunge.fork_server import fork, serve

TRAINS, SERVES = b"t", b"s"
# An optimiser imports the first of these, which takes as long again as torch does.
_IMPORTS = {TRAINS: ("torch._dynamo",), SERVES: ("torch",)}


def _supervise(lifeline: int, channel: int) -> None:
    """Run a worker until the party lets go of the lifeline. The worker's own code may never yield."""
    folder = tempfile.mkdtemp(prefix="expunge-app-")
    worker = fork(partial(_work, folder, lifeline, channel))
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
    # A signal to all of a party's processes is for the party, which ends these itself.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    serve(_IMPORTS, _supervise)
