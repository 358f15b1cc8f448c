"""A fork is as a new process would be, but for the time that it takes to start."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest

from expunge_sim.fleets import forks
from mishaps import eventually

PROGRAM = """
import json, os, sys
import numpy as np

def tell(lifeline):
    facts = {"argv": sys.argv[1:], "colour": os.environ.get("COLOUR"), "folder": os.getcwd()}
    facts |= {"draw": np.random.random(), "group": os.getpgrp(), "server": os.getppid(), "home": __file__}
    print(json.dumps(facts | {"telemetry": os.environ.get("FLWR_TELEMETRY_ENABLED")}))
    lifeline.recv(1)

def fail(lifeline):
    raise ValueError("no good")
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("forks")).joinpath("program.py").write_text(PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        yield folder / "program.py"


def start(function, *arguments, role="auditor"):
    """The fork, and a file with what it prints."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        return forks.start(role, f"program:{function}", list(arguments), theirs), ours.makefile()


def told(*arguments, role="auditor"):
    fork, output = start("tell", *arguments, role=role)
    with output:
        facts = json.loads(output.readline())
    assert not fork.ended() and facts["group"] == fork.pid
    fork.kill()
    assert fork.ended()
    return facts


def test_a_fork_has_its_starters_present_settings_and_its_own_draws(program, tmp_path, monkeypatch):
    first = told("one")
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.chdir(tmp_path)
    second = told("two")
    assert (first["argv"], first["colour"]) == (["one"], None)
    assert (second["argv"], second["colour"], second["folder"]) == (["two"], "red", str(tmp_path))
    assert first["server"] == second["server"] and first["draw"] != second["draw"]


def test_a_starter_whose_working_folder_is_gone_can_still_start_one(program, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert told()["folder"] == "/"


def test_an_error_is_printed_and_ends_the_fork(program):
    fork, output = start("fail")
    with output:
        assert "ValueError: no good" in output.read()
    eventually(fork.ended)
    fork.kill()


def test_a_fork_outlives_its_server_which_is_replaced(program):
    fork, output = start("tell")
    with output:
        server = json.loads(output.readline())["server"]
        os.kill(server, signal.SIGKILL)
        os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
        assert told()["server"] != server and not fork.ended()
        fork.kill()


def test_a_setting_that_python_reads_as_it_starts_gets_a_new_server(program, tmp_path, monkeypatch):
    assert Path(told()["home"]) == program
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert Path(told()["home"]) == tmp_path / "program.py"


def test_a_fork_has_what_its_imports_put_in_the_environment(program, monkeypatch):
    """A processor's imports turn off whatever in Flower would call out, and are not run again in the fork."""
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setenv("PYTHONPATH", f"{program.parent}{os.pathsep}{program.parent}")
    assert told(role="processor")["telemetry"] == "0"
