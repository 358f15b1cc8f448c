"""Issuing, rotating and revoking, under parties that keep running."""

import json
import shutil
import time
from contextlib import ExitStack, closing

import pytest

from expunge.errors import ExpungeError, InputError
from expunge.runtime.config import Directory
from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import Peers
from expunge.v1.auditor_pb2 import CheckpointRequest
from expunge.v1.controller_pb2 import Page
from expunge.v1.data_pb2 import Empty
from expunge.vocabulary import Role
from expunge_auditor.log import Log
from expunge_sim.fleets.launch import build


class Deployment:
    def __init__(self, hosts, stack, free_address):
        self.hosts, self.desk, self._stack, self.servers = hosts, hosts.folder("desk"), stack, {}
        hosts.lay_out(lambda name: ["--address", free_address()])
        for name, role in hosts.parties:
            self.servers[name] = self.serve(role, hosts.folder(name))
        hosts.run("set-up", self.desk)

    def serve(self, role, folder):
        server = build(Role(role), folder / "party.toml")
        server.start()
        self._stack.callback(server.party.close)
        self._stack.callback(server.stop)
        return server

    def wait(self):
        """Until each party has taken up what was installed, which it does by itself."""
        deadline = time.monotonic() + 60
        while any(s.party._stamp != s.party._directory_stamp() for s in self.servers.values()):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def rotate(self, *names, options=()):
        for name in names:
            self.hosts.run("keys", "rotate", self.hosts.folder(name), *options)
        self.hosts.certify(*names, command="rotate")
        self.hosts.publish(*self.hosts.names)
        self.hosts.install(*names)
        self.wait()

    def revoke(self, *names, options=()):
        for name in names:
            self.hosts.run("ca", "revoke", self.hosts.ca, name, *options)
        self.hosts.publish(*self.hosts.names)
        self.wait()

    def erase(self, subject):
        (request,) = json.loads(self.hosts.run("erase", self.desk, subject, "--json"))["requests"]
        return self.desk / request["certificate"], [verdict["verdict"] for verdict in request["verdicts"]]

    def verify(self, certificate, *options, trust=None, code=0):
        self.hosts.run(
            "verify", certificate, "--trust", trust or self.desk / "auditor.pub", *options, code=code
        )

    def peers(self, credential_folder):
        directory = Directory.load(self.desk / "harness" / "directory.toml")
        return self._stack.enter_context(closing(Peers(directory, Credential.load(credential_folder))))


@pytest.fixture
def deployment(hosts, free_address):
    with ExitStack() as stack:
        yield Deployment(hosts, stack, free_address)


def test_all_that_was_signed_before_a_rotation_still_verifies(deployment, hosts):
    first, _ = deployment.erase(1)
    old_trust = shutil.copy(deployment.desk / "auditor.pub", hosts.root)
    origin = deployment.servers["auditor"].servicer.log.origin
    deployment.rotate(*hosts.names)
    assert Log(deployment.servers["auditor"].party).origin == origin
    deployment.revoke(*hosts.names, options=["--superseded"])
    # This rests on grants, a version and checkpoints that the old keys signed.
    second, verdicts = deployment.erase(2)
    assert verdicts == ["verified"]
    for certificate in (first, second):
        deployment.verify(certificate, "--log", deployment.desk / "log.txt")
    deployment.verify(second, trust=old_trust, code=1)
    witnesses = json.loads(hosts.run("log", deployment.desk, "--json"))["witnesses"]
    assert witnesses == dict.fromkeys(["controller", "north", "south"], "consistent")
    assert hosts.run("ca", "list", hosts.ca).count("revoked") == len(hosts.names)


def test_every_server_refuses_a_revoked_credential_on_an_open_connection(deployment, hosts):
    peers = deployment.peers(deployment.desk / "harness" / "operator")
    calls = [
        lambda: peers.controller.call(lambda stub: stub.ListRequests, Page()),
        lambda: peers.auditor.call(lambda stub: stub.GetCheckpoint, CheckpointRequest()),
        lambda: peers.processor("south").call(lambda stub: stub.CheckLog, Empty()),
    ]
    for call in calls:
        call()
    deployment.revoke("desk")
    for call in (*calls, lambda: deployment.erase(1)):
        with pytest.raises(ExpungeError, match="revoked"):
            call()
    assert '"caller": "desk", "outcome": "REVOKED"' in (hosts.folder("south") / "journal.jsonl").read_text()
    deployment.rotate("desk")
    assert deployment.erase(1)[1] == ["verified"]


def test_callers_refuse_a_revoked_server_until_it_has_new_keys(deployment, hosts):
    first, _ = deployment.erase(1)
    hosts.run("ca", "revoke", hosts.ca, "north", "--stolen")
    hosts.publish("controller", "auditor", "desk")
    deployment.wait()
    assert (
        json.loads(hosts.run("erase", deployment.desk, 2, "--json", code=1))["requests"][0]["state"]
        == "waiting"
    )
    deployment.rotate("north", options=["--envelope"])
    for certificate in (first, deployment.erase(3)[0]):
        deployment.verify(certificate)
    assert {r["state"] for r in json.loads(hosts.run("status", deployment.desk, "--json"))["requests"]} == {
        "erased"
    }


def test_a_stolen_auditor_key_is_disowned_and_the_log_goes_on(deployment, hosts):
    first, _ = deployment.erase(1)
    old_trust = shutil.copy(deployment.desk / "auditor.pub", hosts.root)
    deployment.revoke("auditor", options=["--stolen"])
    deployment.rotate("auditor")
    deployment.verify(deployment.erase(2)[0])
    deployment.verify(first, code=1)
    # The log is now signed by a key that the old file lacks.
    deployment.verify(first, "--log", deployment.desk / "log.txt", trust=old_trust, code=3)
    hosts.run("log", deployment.desk)


def test_nothing_is_certified_on_a_stolen_controller_keys_grant_until_it_is_replaced(deployment, hosts):
    deployment.revoke("controller", options=["--stolen"])
    deployment.rotate("controller")
    hosts.run("erase", deployment.desk, 1, code=1)
    hosts.run("grant", deployment.desk, "north", "--id", "again")
    hosts.run("revoke", deployment.desk, "north")
    hosts.run("reaudit", deployment.desk, "model")
    (request,) = json.loads(hosts.run("status", deployment.desk, "--json"))["requests"]
    assert (request["state"], request["verdicts"][0]["verdict"]) == ("erased", "verified")
    deployment.verify(deployment.desk / request["certificate"])


def test_a_processor_joins_a_running_deployment(deployment, hosts, free_address):
    hosts.create("east", "processor", "--address", free_address())
    hosts.certify("east")
    hosts.publish(*hosts.names)
    hosts.install("east")
    deployment.serve("processor", hosts.folder("east"))
    deployment.wait()
    hosts.run("grant", deployment.desk, "east")
    hosts.run("derive", deployment.desk, "copy", "--source", "model", "--holder", "east")
    assert deployment.erase(1)[1] == ["verified", "verified"]
    for command in (["advance", "--days", 1], ["down"], ["start"]):
        with pytest.raises(InputError, match=r"real time|their own hosts"):
            hosts.run(*command, deployment.desk)


@pytest.fixture
def certified(hosts):
    hosts.lay_out(lambda name: ["--address", "127.0.0.1:0"])
    return hosts


def test_no_private_key_leaves_its_host_and_the_auditors_disguise_is_not_published(certified):
    passed_around = "".join(path.read_text() for path in certified.post.iterdir())
    assert "PRIVATE" not in passed_around + (certified.ca / "ledger.toml").read_text()
    disguise = (certified.folder("auditor") / "customer" / "tls.pem").read_text().splitlines()[1]
    assert [p.name for p in certified.post.iterdir() if disguise in p.read_text()] == ["auditor.bundle.toml"]
    assert not list(certified.root.rglob("pending"))


def test_the_authority_refuses_a_request_that_would_take_over(certified):
    hosts = certified
    for name, role, why in (("North", "processor", "is taken"), ("second", "auditor", "has one auditor")):
        hosts.create(name, role, "--address", "127.0.0.1:0")
        with pytest.raises(InputError, match=why):
            hosts.certify(name)
        with pytest.raises(InputError, match="there is no"):
            hosts.certify(name, command="rotate")
    before = (hosts.ca / "ledger.toml").read_text()
    hosts.certify("north")
    assert (hosts.ca / "ledger.toml").read_text() == before
    hosts.run("ca", "revoke", hosts.ca, "north")
    with pytest.raises(InputError, match="certified before"):
        hosts.certify("north", command="rotate")


def test_a_host_refuses_a_bundle_that_is_changed_foreign_stale_or_anothers(certified):
    hosts, north, public = certified, certified.folder("north"), certified.ca / "directory.bundle.toml"
    stale = shutil.copy(public, hosts.root / "stale.toml")
    hosts.run("ca", "revoke", hosts.ca, "south")
    hosts.publish("north")
    in_force = (north / "directory.toml").read_text()
    (changed := hosts.root / "changed.toml").write_text(public.read_text().replace("0.1:0", "0.2:0"))
    hosts.run("ca", "init", hosts.root / "other")
    hosts.run(
        "ca", "issue", hosts.root / "other", shutil.copy(north / "request.toml", hosts.root / "foreign.toml")
    )
    refusals = {
        changed: "was changed",
        hosts.root / "foreign.bundle.toml": "another authority",
        stale: "has 2 already",
        hosts.post / "south.bundle.toml": "another request",
    }
    for bundle, why in refusals.items():
        with pytest.raises(InputError, match=why):
            hosts.run("keys", "install", north, bundle)
    hosts.install("north")
    assert (north / "directory.toml").read_text() == in_force


def test_bad_usage_is_named_and_writes_nothing(certified):
    hosts, new = certified, certified.root / "new"
    refusals = {
        "needs --address": ["keys", "create", "processor", "a", "--out", new],
        "HOST:PORT": ["keys", "create", "processor", "a", "--out", new, "--address", "nowhere"],
        "needs --scenario": ["keys", "create", "controller", "a", "--out", new, "--address", "127.0.0.1:0"],
        "is in use": ["ca", "init", hosts.ca],
        "not an authority's": ["ca", "revoke", new, "north"],
        "nothing was issued": ["ca", "revoke", hosts.ca, "west"],
        "not a host's": ["keys", "rotate", new],
        "keys of the processor": ["serve", "auditor", "--config", hosts.folder("north") / "party.toml"],
    }
    for why, command in refusals.items():
        with pytest.raises(InputError, match=why):
            hosts.run(*command)
        assert not new.exists()
