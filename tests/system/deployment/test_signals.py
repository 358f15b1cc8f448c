"""A party stops whichever of its threads Linux gives the signal to."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from mishaps import eventually
from simulations import COMMAND


def takes(thread, number):
    fields = dict(line.split(":", 1) for line in (thread / "status").read_text().splitlines())
    return not int(fields["SigBlk"], 16) >> (number - 1) & 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_that_another_thread_takes_stops_the_party(hosts, free_address, number):
    hosts.lay_out(lambda name: ("--address", free_address()))
    serve = [COMMAND, "serve", "auditor", "--config", hosts.folder("auditor") / "party.toml"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as party:
        try:
            assert "is serving" in party.stderr.readline()
            main, *others = sorted(
                Path(f"/proc/{party.pid}/task").iterdir(), key=lambda t: t.name != str(party.pid)
            )
            eventually(lambda: "\nState:\tS" in (main / "status").read_text())
            # A signal that is sent to a thread's id is for its whole process, and that thread takes it.
            os.kill(int(next(thread for thread in others if takes(thread, number)).name), number)
            assert (party.wait(30), party.stderr.read()) == (0, "")
        finally:
            party.kill()
