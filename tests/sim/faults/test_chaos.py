"""The built-in chaos scenario, each kind of fault, and the ways in which the final check fails."""

import shlex
import shutil
import sqlite3
from contextlib import closing

import pytest

from expunge.errors import ExpungeError
from expunge.protocol import wire
from expunge.runtime.storage.blobs import Blobs
from expunge.v1 import Awaited
from expunge.v1.data_pb2 import Empty
from expunge.v1.processor_pb2 import Shown
from expunge.vocabulary import Exemption
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.faults.fleet import FaultyFleet
from expunge_sim.faults.points import Fault, FaultType, Moment
from expunge_sim.invariants.requests import violations
from simulations import bundled, expunge, result_in, scenario, trained


@pytest.mark.parametrize("seed", [2, 3])
def test_chaos_loses_no_request_and_no_model(tmp_path, seed):
    said = expunge("run", "chaos", "--seed", seed, "--out", tmp_path).stdout
    result = result_in(tmp_path)
    assert len({request["subject"] for request in result["requests"] if request["state"] == "erased"}) == 9
    assert [(model["state"], model["subjects"]) for model in result["models"]] == [("serving", 39)] * 3
    assert "Fault at " in said and "Fault in the command" in said
    assert said.count("is restored from backup") >= 2


def test_a_failing_run_prints_the_command_that_replays_its_faults(tmp_path):
    (tmp_path / "data.csv").write_text("x,label\n" + "".join(f"{n % 3},{'ab'[n % 2]}\n" for n in range(30)))
    plan = scenario(
        [{"name": "a", "cheat": "does-nothing"}],
        {"path": tmp_path / "data.csv"},
        events=[{"do": "faults", "seconds": 0.1}, {"do": "erase", "random": 1}, {"do": "recover"}],
    )
    (tmp_path / "failing.toml").write_text(plan.toml())
    first = expunge("run", tmp_path / "failing.toml", "--seed", 7, "--out", tmp_path / "a run", code=1).stdout
    (command,) = (line.partition("with: expunge ")[2] for line in first.splitlines() if "Replay" in line)
    second = expunge(*shlex.split(command), code=1).stdout
    schedules = [[line for line in said.splitlines() if "Faults to come" in line] for said in (first, second)]
    assert schedules[0] == schedules[1] != []


class TestEachFault:
    """Without the client's retries, so that the fault itself shows."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, tmp_path_factory):
        plan, folder = scenario(data={"limit": 20}, models=[]), tmp_path_factory.mktemp("faults") / "run"
        with harness.running(plan, folder, table=bundled("breast-cancer"), fleet=FaultyFleet) as stage:
            actions.enrol(stage)
            yield stage.client

    @pytest.fixture
    def client(self, shared):
        shared.wait_seconds = 0
        yield shared
        shared.fleet.end_faults()

    def strike(self, client, moment, fault):
        points = []

        def policy(point):
            points.append(point)
            return fault if [s.moment for s in points].count(moment) == 1 and point.moment is moment else None

        def is_wanted(point):
            """The other parties call the controller too, at times of their own."""
            return point.party == "controller" and point.caller not in client.fleet.names

        client.fleet.policy = lambda point: policy(point) if is_wanted(point) else None
        return points

    def hold(self, client, name):
        return client.hold(client.population.members[0], Exemption.LEGAL_CLAIMS, "a claim", hold_id=name)

    def held(self, client):
        client.fleet.end_faults()
        client.wait_seconds = 15
        return [hold.hold_id for hold in client.register().holds]

    @pytest.mark.parametrize(
        ("moment", "kind", "reason", "stored"),
        [
            (Moment.REPLY, FaultType.LOST_REPLY, "UNAVAILABLE", True),
            (Moment.CALL, FaultType.PARTITION, "UNAVAILABLE", False),
            (Moment.WRITE, FaultType.FULL_DISK, "INTERNAL", False),
            (Moment.COMMIT, FaultType.FULL_DISK, "INTERNAL", False),
            (Moment.COMMIT, FaultType.KILL, "UNAVAILABLE", False),
            (Moment.COMMITTED, FaultType.KILL, "UNAVAILABLE", True),
        ],
    )
    def test_a_call_fails_whole_or_not_at_all(self, client, moment, kind, reason, stored):
        self.strike(client, moment, Fault(kind, 0.5))
        with pytest.raises(ExpungeError) as failure:
            self.hold(client, name := f"{kind} {moment}")
        assert failure.value.reason.name == reason
        assert (name in (held := self.held(client))) == stored
        assert len(Blobs(client.folder.party("controller")).ids()) == 1 + len(held)

    def test_a_duplicate_is_carried_out_again(self, client):
        client.wait_seconds = 15
        self.strike(client, Moment.CALL, Fault(FaultType.DUPLICATE, 0.5))
        client.delete_records()
        client.fleet.end_faults()
        client.operator.controller.call(lambda stub: stub.Settle, Awaited())
        lines = (client.folder.party("controller") / "journal.jsonl").read_text()
        assert lines.count('"destroyed"') == 2

    def test_a_paused_party_answers_nobody_and_then_goes_on(self, client):
        self.strike(client, Moment.CALL, Fault(FaultType.PAUSE, 1))
        with pytest.raises(ExpungeError, match="cannot be reached"):
            client.operator.controller.call(lambda stub: stub.GetRegister, Empty(), timeout=0.3)
        client.fleet.end_faults()
        assert client.register().controller == "controller"


class TestTheFinalCheck:
    """Each breach is made by hand in a stopped party's store, and then undone."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, tmp_path_factory):
        with trained(tmp_path_factory.mktemp("check") / "run", data={"limit": 20}) as client:
            for subject in client.population.members[:2]:
                client.erase(subject)
            yield client

    @pytest.fixture
    def client(self, shared, tmp_path):
        assert violations(shared) == []
        shared.fleet.stop()
        shutil.copytree(parties := shared.folder.path / "parties", tmp_path / "parties")
        yield shared
        shared.fleet.stop()
        shutil.rmtree(parties)
        shutil.copytree(tmp_path / "parties", parties)
        shared.fleet.start()

    def found(self, client):
        client.fleet.start()
        return " ".join(violations(client))

    @pytest.mark.parametrize(
        ("party", "statement", "breach"),
        [
            ("controller", "DELETE FROM requests WHERE position = 2", "is on record 0 times"),
            ("auditor", "INSERT INTO entries SELECT 2, entry FROM entries LIMIT 1", "not one certificate"),
            ("a", "DELETE FROM applied WHERE rowid = 2", "signed versions [0, 2]"),
            (
                "a",
                "INSERT INTO applied SELECT model, 'x', version FROM applied WHERE rowid = 2",
                "[0, 1, 1, 2]",
            ),
            ("a", "UPDATE leaves SET commitment = x'01'", "are not those who were erased"),
        ],
    )
    def test_a_lost_or_doubled_record(self, client, party, statement, breach):
        with closing(sqlite3.connect(client.folder.party(party) / "store.sqlite")) as store, store:
            store.execute(statement)
        assert breach in self.found(client)

    def test_sums_that_are_off_by_one(self, client):
        blobs = Blobs(client.folder.party("a"))
        (blob,) = blobs.ids()
        kept = Shown.FromString(blobs.get(blob))
        gram = wire.unpack_array(kept.state.arrays["gram"]).copy()
        gram[-1] += 1
        kept.state.arrays["gram"].CopyFrom(wire.pack_array(gram))
        blobs.destroy(blob)
        blobs.put(blob, [kept.SerializeToString()])
        assert "not those of a rebuild" in self.found(client)

    def test_a_blob_that_should_be_gone(self, client):
        client.fleet.start()
        with client.fleet.servers["auditor"].party.store.transaction() as tx:
            tx.put_blob(b"an earlier snapshot")
        assert "auditor keeps 2 blobs, and needs 1" in self.found(client)
