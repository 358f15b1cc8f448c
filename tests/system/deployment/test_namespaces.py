"""Every party on a host of its own: a network namespace, from which no other host's folder can be seen."""

import json
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from namespaces import Network, addresses_of, wait_for_line
from simulations import COMMAND

ADDRESSES = addresses_of("database", "controller", "auditor", "north", "south", "desk")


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
        network = Network(hosts, stack, ADDRESSES)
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
