"""Training on Flower's own deployment runtime."""

import os
import signal
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.proto.fleet_pb2 import ActivateNodeRequest, RegisterNodeFleetRequest
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from expunge.evidence import certificates
from expunge.models.convex.logistic import Logistic
from expunge.protocol import wire
from expunge.v1.processor_pb2 import ModelName
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_processor.flower import grid, launcher
from simulations import started, trained, verdicts


def programs_under(folder):
    """The command lines of the Flower programs that work in this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_text().split("\0"))
    return found


def programs_in(home):
    return sorted(
        part for command in programs_under(home) for part in command if part.startswith("flower-super")
    )


def nodes_at(control):
    """None while the SuperLink does not yet listen."""
    with suppress(httpx.TransportError):
        return len(control.ListNodes(ListNodesRequest()).nodes_info)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def sums_of(client):
    shown = client.fleet.servers["a"].servicer.Show(ModelName(model="model"), None)
    return {name: array.tobytes() for name, array in wire.unpack_state(shown.state).arrays.items()}


def test_the_sums_are_the_same_bit_for_bit_and_the_erasure_is_certified(tmp_path, monkeypatch, free_address):
    with trained(tmp_path / "direct", processors="ab") as client:
        expected = sums_of(client)

    folder, seen, lock, reply = tmp_path / "superlink", [], threading.Lock(), grid.reply

    def look_around(app, message):
        """Runs in each site, with the round in hand and every program up."""
        if message.metadata.message_type == "train":
            with lock:
                files = {path.name for path in folder.glob("parties/*/flower-*/**/*") if path.is_file()}
                seen.append((threading.current_thread().name, programs_under(folder), files))
        return reply(app, message)

    monkeypatch.setattr(grid, "reply", look_around)
    monkeypatch.setenv("https_proxy", f"http://{free_address()}")
    with trained(folder, processors="ab", transport="superlink") as client:
        assert sums_of(client) == expected and "gram" in expected
        assert programs_under(folder) == list(folder.glob("parties/*/flower-*")) == []
        request = client.erase(client.population.members[0])
        assert (request.state, verdicts(request)) == ("erased", {"model": "verified"})
        certificates.verify(request.certificate, client.folder.directory.auditor.signing_keys)

    assert len(seen) == 2
    for thread, programs, files in seen:
        assert thread == "supernode"
        assert sorted(command[4] for command in programs) == ["flower-superlink", *["flower-supernode"] * 2]
        assert all("--host=127.0.0.1" in command for command in programs)
        assert any("--enable-supernode-auth" in command for command in programs)
        # `source` is a random id that Flower always writes.
        assert files == {"source", "secret", "ca.pem", "tls.pem", "tls.key", "node.key", "link.pem"}


def test_a_superlink_admits_no_stranger_and_no_program_outlives_a_killed_processor(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with started(tmp_path / "run", transport="superlink", processes=True) as stage:
        client, home = stage.client, stage.client.folder.party("a")
        actions.enrol(stage)
        client.grant(client.folder.scenario.all_grants()[0])
        client.create_model(ModelPlan(name="model"))
        wait_until(lambda: programs_in(home) == ["flower-superlink", "flower-supernode"])

        link = next(command for command in programs_under(home) if "flower-superlink" in command)
        address = "127.0.0.1:" + next(part for part in link if part.startswith("--port=")).removeprefix(
            "--port="
        )
        authority = next(home.glob("flower-superlink-*/ca.pem")).read_bytes()
        private, public = generate_key_pairs()
        signed, key = [NodeAuthHttpInterceptor(private, public)], public_key_to_bytes(public)
        with (
            closing(ControlHttpClient.from_server_address(address, False, authority, [])) as control,
            closing(FleetHttpClient.from_server_address(address, False, authority, signed)) as node,
        ):
            with closing(ControlHttpClient.from_server_address(address, False, authority, [])) as owner:
                secret = next(home.glob("flower-superlink-*/secret")).read_text()
                owner._client.headers[launcher.SECRET_HEADER] = secret
                wait_until(lambda: nodes_at(owner) == 1)
            # A frozen processor cannot finish the training, and so leaves its programs up.
            os.kill(client.fleet.pid("a"), signal.SIGSTOP)
            for call, request in (
                (control.ListNodes, ListNodesRequest()),
                (node.RegisterNode, RegisterNodeFleetRequest(public_key=key)),
                (node.ActivateNode, ActivateNodeRequest(public_key=key)),
            ):
                with pytest.raises(httpx.HTTPStatusError):
                    call(request)
            control._client.headers[launcher.SECRET_HEADER] = secret
            assert nodes_at(control) == 1

        wait_until(lambda: programs_in(home) == ["flower-superlink", "flower-supernode"])
        client.fleet.stop("a", kill=True)
        wait_until(lambda: not programs_under(home))
        assert not list(home.glob("flower-*"))


def test_sites_check_the_steps_and_refuse_a_false_one_here_too(tmp_path, monkeypatch):
    """The second round gets an answer, and the third is no real step."""
    honest, steps = Logistic.advance, []

    def advance(kind, *arguments):
        steps.append(broadcast := honest(kind, *arguments))
        return broadcast | {"theta": broadcast["theta"] + 1e-4 * (len(steps) > 1)}

    monkeypatch.setattr(Logistic, "advance", advance)
    models = [{"name": "model", "kind": "logistic", "expect": "retired"}]
    with trained(tmp_path / "run", processors="ab", transport="superlink", models=models) as client:
        assert "refuses the lead, a: its θ is not the Newton step" in client.model("model").reason
    assert len(steps) == 2
