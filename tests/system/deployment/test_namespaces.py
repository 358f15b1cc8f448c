"""Every party on a host of its own: a network namespace, from which no other host's folder can be seen."""

import json
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from simulations import COMMAND

NAMES = ("database", "controller", "auditor", "north", "south", "desk")
# The namespaces have a route to each other, and to nothing else.
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}
HIDE_THE_OTHERS = 'mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network:
    def __init__(self, hosts, stack):
        self._hosts, self._stack, self._prefix = hosts, stack, f"expunge-{secrets.token_hex(3)}-"
        self._switch = self._add("switch")
        ip("-n", self._switch, "link", "add", "hub", "up", "type", "bridge")
        for name, address in ADDRESSES.items():
            host = self._add(name)
            ip("-n", self._switch, "link", "add", name, "up", "type", "veth", "peer", "eth0", "netns", host)
            ip("-n", host, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", host, "link", "set", device, "up")
            self.plug(name)

    def _add(self, name):
        ip("netns", "add", self._prefix + name)
        self._stack.callback(ip, "netns", "delete", self._prefix + name)
        return self._prefix + name

    def plug(self, name):
        ip("-n", self._switch, "link", "set", name, "master", "hub")

    def unplug(self, name):
        """Packets vanish in both directions, and neither end is told."""
        ip("-n", self._switch, "link", "set", name, "nomaster")

    def on(self, name, *command):
        """The host's own folder is mounted over the one that holds every host's, and the authority's."""
        (own := self._hosts.host(name)).mkdir(exist_ok=True)
        inside = ["sh", "-c", HIDE_THE_OTHERS, "sh", own, self._hosts.root, *command]
        return ["ip", "netns", "exec", self._prefix + name, *map(str, inside)]

    def start(self, name, *command, stop=signal.SIGKILL):
        tied = ["setpriv", "--pdeathsig", "KILL", *command] if name != "database" else command
        process = self._stack.enter_context(
            subprocess.Popen(
                self.on(name, *tied), stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
        )
        self._stack.callback(process.send_signal, stop)
        return process

    def run(self, name, *command, code=0):
        done = subprocess.run(self.on(name, *command), capture_output=True, text=True, timeout=300)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout


def wait_for_line(process, words):
    said = []
    for line in process.stderr:
        said.append(line)
        if words in line:
            return
    pytest.fail("".join(said))


def start_postgres(network, stack, programs, databases):
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    shutil.chown(home, "postgres")
    user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "--pdeathsig", "KILL"]
    network.run("database", *user, programs / "initdb", "--no-sync", "--locale=C", "--encoding=UTF8", home)
    (home / "pg_hba.conf").write_text("local all all trust\nhost all all samenet trust\n")
    listening = ["-h", ADDRESSES["database"], "-k", home]
    server = network.start(
        "database", *user, programs / "postgres", "-D", home, *listening, stop=signal.SIGQUIT
    )
    wait_for_line(server, "ready to accept connections")
    psql = [programs / "psql", "-X", "-At", "-h", home, "-U", "postgres"]
    network.run("database", *psql, *(f"--command=CREATE DATABASE {name}" for name in databases))
    return lambda database, query: network.run("database", *psql, "-d", database, "-c", query).strip()


def test_an_audited_erasure_completes_across_a_partition_that_heals(postgres_programs, hosts, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    database = f"postgresql://postgres@{ADDRESSES['database']}"
    hosts.lay_out(lambda name: ["--address", f"{ADDRESSES[name]}:50051", "--database", f"{database}/{name}"])
    scenario = hosts.folder("desk") / "scenario.toml"
    scenario.write_text(scenario.read_text().replace(str(hosts.host("desk")), str(hosts.root)))
    with ExitStack() as stack:
        network = Network(hosts, stack)
        ask = start_postgres(network, stack, postgres_programs, dict(hosts.parties))
        servers = [
            network.start(name, COMMAND, "serve", role, "--config", "expunge/party.toml")
            for name, role in hosts.parties
        ]
        for server in servers:
            wait_for_line(server, "is serving")
        assert network.run("north", "ls", hosts.root).split() == ["expunge"]
        network.run("desk", COMMAND, "set-up", "expunge")

        network.run("desk", COMMAND, "kit", "expunge", 7, "--out", "kit.json")
        network.unplug("north")
        (request,) = json.loads(network.run("desk", COMMAND, "erase", "expunge", 7, "--json", code=1))[
            "requests"
        ]
        assert (request["state"], request["certificate"]) == ("waiting", None)
        assert "north" in request["reason"]
        assert ask("auditor", "SELECT count(*) FROM certificates") == "0"

        network.plug("north")
        deadline = time.monotonic() + 180
        while ask("controller", "SELECT phase FROM requests") != "closed":
            assert time.monotonic() < deadline
            time.sleep(0.5)
        result = json.loads(network.run("desk", COMMAND, "status", "expunge", "--json"))
        (request,) = result["requests"]
        assert (request["state"], [v["verdict"] for v in request["verdicts"]]) == ("erased", ["verified"])
        assert (result["models"][0]["subjects"], result["raw_records_held"]) == (39, 0)
        assert ask("north", "SELECT count(*) FROM leaves WHERE commitment IS NOT NULL") == "39"

        for server in servers:
            server.terminate()
        assert [server.wait(60) for server in servers] == [0] * 4
    desk = hosts.folder("desk")
    kit, trust = hosts.host("desk") / "kit.json", hosts.ca / "auditor.pub"
    hosts.run(
        "verify", desk / request["certificate"], "--trust", trust, "--kit", kit, "--log", desk / "log.txt"
    )
    assert not list(hosts.root.rglob("*.sqlite"))
    for name, _ in hosts.parties:
        assert (
            json.loads((hosts.folder(name) / "journal.jsonl").read_text().splitlines()[-1])["event"]
            == "stopped"
        )
