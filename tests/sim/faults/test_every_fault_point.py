"""SIGKILL at every durable point. The points are found by counting them as they happen."""

from collections import Counter

import pytest

from corrections import ask
from expunge_operator.plan import ModelPlan
from expunge_sim import harness
from expunge_sim.faults.fleet import FaultyFleet
from expunge_sim.faults.points import Fault, FaultType, Moment
from expunge_sim.invariants.requests import state_violations, violations
from simulations import bundled, scenario

DURABLE = set(Moment) - {Moment.CALL, Moment.REPLY}
COMMITS = {Moment.COMMIT, Moment.COMMITTED}


@pytest.fixture
def client(tmp_path, request):
    """Orders reach the lab through the vendor, who also trains and serves the replicas."""
    table = bundled("breast-cancer")
    plan = scenario(
        ("vendor", "lab"),
        {"limit": None, "skip": list(table.columns)[3:-1]},
        grants=[{"to": "vendor", "sub_processors": ["lab"]}, {"from": "vendor", "to": "lab"}],
        models=[],
        escrow=getattr(request, "param", False),
    )
    with harness.running(plan, tmp_path / "run", table=table, fleet=FaultyFleet) as stage:
        for grant in plan.grants:
            stage.client.grant(grant)
        yield stage.client


def build(client, name, subjects):
    client.consent(subjects)
    client.create_model(ModelPlan(name=name, holder="lab", sites=("vendor", "lab")))
    client.create_model(ModelPlan(name=f"{name} copy", holder="vendor", source=name, relation="replica"))
    client.settle()
    client.delete_records()


class Killer:
    """Kills each party once a round, at its first durable point that has not yet had its turn."""

    def __init__(self, client, chosen=lambda point, count: True):
        self.client, self.chosen, self.done = client, chosen, set()

    def __call__(self, point):
        self.seen[point] += 1
        turn = point, self.seen[point]
        # The controller records each outage, and those commits must not take the turn of the work's own.
        spared = point.party in self.victims or (point.party == "controller" and self.victims)
        if not point.durable or not self.chosen(*turn) or spared or turn in self.done:
            return None
        self.done.add(turn)
        self.victims[point.party] = self.client.fleet.pid(point.party), str(point)
        return Fault(FaultType.KILL)

    def round(self, work, *arguments):
        """Returns whether anyone was killed. If not, every point of the work has had its turn."""
        self.seen, self.victims, fleet = Counter(), {}, self.client.fleet
        fleet.policy = self
        work(*arguments)
        fleet.end_faults()
        self.client.settle()
        assert all(fleet.pid(name) not in (None, pid) for name, (pid, _) in self.victims.items())
        assert state_violations(self.client) == [], self.victims
        return bool(self.victims)

    def moments(self):
        parties = self.client.fleet.names
        return {name: {point.moment for point, _ in self.done if point.party == name} for name in parties}


def test_a_kill_at_any_fault_point_of_training_and_sealing_loses_nothing(client):
    killer, subjects, killed = Killer(client), iter(client.population.members), True
    while killed:
        name, members = f"model {len(killer.done)}", [next(subjects) for _ in range(4)]
        killed = killer.round(build, client, name, members)
        assert client.model(name).subjects == 4
        request = client.erase(members[0])
        assert {f.model for f in request.findings if f.verdict == "verified"} == {name, f"{name} copy"}
        client.change_model(name, "retire")
        # The next round may train only if it has the records of everyone who consents.
        for subject in members[1:]:
            client.request_erasure(subject)
        client.settle()
    assert violations(client) == []
    writes = COMMITS | {Moment.WRITE, Moment.WRITTEN}
    assert killer.moments() == {"controller": DURABLE, "lab": DURABLE, "auditor": writes, "vendor": writes}


def test_a_kill_at_any_fault_point_of_an_erasure_loses_nothing(client):
    build(client, "model", client.population.members[:200])
    killer, subjects = Killer(client), iter(client.population.members)
    while killer.round(client.erase, next(subjects)):
        pass
    rounds = len(client.accepted)
    assert violations(client) == []
    assert [request.state for request in client.requests()] == ["erased"] * rounds
    assert len(client.log()) == client.model("model").version == client.model("model copy").version == rounds
    assert killer.moments() == dict.fromkeys(client.fleet.names, DURABLE)


@pytest.mark.parametrize("client", [True], ids=["escrow"], indirect=True)
def test_a_kill_at_any_fault_point_of_a_retraining_loses_nothing(client):
    def retrain():
        client.retrain("model", settings={"noise": 0})
        client.settle()

    build(client, "model", client.population.members[:8])
    killer, rounds = Killer(client), 1
    while killer.round(retrain):
        rounds += 1
    assert [(m.spec.generation, m.version, m.subjects) for m in client.register().models] == [
        (rounds, rounds, 8)
    ] * 2
    assert client.erase(client.population.members[0]).state == "erased"
    assert violations(client) == []
    assert killer.moments() == dict.fromkeys(client.fleet.names, DURABLE)


def test_a_kill_during_a_change_of_schema_loses_nothing(client):
    """At every fourth of the controller's points of each sort. The others' are those of a retraining."""
    first, spare = (column.name for column in client.folder.schema.columns[:2])

    def change():
        has = spare in (column.name for column in client.folder.schema.columns)
        client.retrain("model", **{"skip" if has else "add_columns": [spare]}, settings={"noise": 0})
        client.settle()

    build(client, "model", client.population.members[:40])
    killer, rounds = Killer(client, lambda point, count: point.party == "controller" and count % 4 == 1), 1
    while killer.round(change):
        rounds += 1
    assert [(m.spec.generation, m.subjects) for m in client.register().models] == [(rounds, 40)] * 2
    assert (client.register().raw_records_held, client.folder.schema.columns[0].name) == (0, first)
    assert client.erase(client.population.members[0]).state == "erased"
    assert violations(client) == []
    assert killer.moments()["controller"] == DURABLE


def test_a_kill_at_any_fault_point_of_a_correction_loses_nothing(client):
    build(client, "model", (members := client.population.members)[:100])
    killer, subjects, corrected = Killer(client), iter(members), []

    def correct(subject):
        corrected.append(subject)
        ask(client, subject, members[-1])
        client.settle()

    while killer.round(correct, next(subjects)):
        pass
    assert [request.state for request in client.corrections()] == ["rectified"] * len(corrected)
    assert len(client.log()) == client.model("model").version == len(corrected)
    assert killer.moments() == dict.fromkeys(client.fleet.names, DURABLE)
    for subject in corrected:
        client.request_erasure(subject)
    client.settle()
    assert violations(client) == [] and client.model("model").subjects == 100 - len(corrected)
