"""A whole deployment, and a customer with one credential, run where the simulator cannot be imported."""

import json
import os
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from expunge.client import CustomerClient
from expunge_operator.plan import Plan
from simulations import COMMAND, expunge


@pytest.fixture
def no_simulator(tmp_path, monkeypatch):
    """In every process that the test starts, importing `expunge_sim` fails."""
    (shadow := tmp_path / "shadow" / "expunge_sim").mkdir(parents=True)
    (shadow / "__init__.py").write_text("raise SystemExit('the simulator was imported')")
    monkeypatch.setenv("PYTHONPATH", str(shadow.parent), prepend=os.pathsep)


def test_a_deployment_never_loads_the_simulator(hosts, free_address, no_simulator, monkeypatch):
    assert "simulator was imported" in expunge("scenarios", code=1).stderr
    monkeypatch.setattr(hosts, "run", expunge)
    data, desk = hosts.host("desk") / "people.csv", hosts.folder("desk")
    expunge("init", data, "--label", "outcome", "--out", hosts.root / "drafted.toml")
    hosts.lay_out(lambda name: ("--address", free_address()))
    hosts.create("shop", "customer")
    hosts.certify("shop")
    hosts.install("shop")
    with ExitStack() as stack:
        for name, role in hosts.parties:
            command = [COMMAND, "serve", role, "--config", hosts.folder(name) / "party.toml"]
            party = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(party.terminate)
            assert "is serving" in party.stderr.readline()
        expunge("set-up", desk)
        [request] = json.loads(expunge("erase", desk, 17, "--json").stdout)["requests"]
        expunge("verify", desk / request["certificate"], "--trust", desk / "auditor.pub")
        for command, *rest in (("status",), ("log",), ("records",), ("recheck",), ("access", 3)):
            expunge(command, desk, *rest)
        expunge("report", desk, "--csv", register := hosts.root / "register.csv")
        assert (
            request["id"] in register.read_text()
            and "1 person was forgotten." in (desk / "report.html").read_text()
        )
        assert "keeps none" in expunge("report", desk, "--out", desk / "ids.html", code=2).stderr
        scores = json.loads(expunge("predict", desk, data, "--json").stdout)["scores"]

        a, b, _ = data.read_text().splitlines()[1].split(",")
        with CustomerClient.from_keys(hosts.folder("shop")) as shop:
            _, own = shop.predict(
                "north", "model", Plan.load(hosts.scenario).features.encode([{"a": a, "b": b}])
            )
        np.testing.assert_allclose(own[0], scores[0])
