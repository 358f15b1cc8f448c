"""A site that is killed in any round of a masked training, or that stays away."""

from collections import Counter

import pytest

from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim import harness
from expunge_sim.faults.fleet import FaultyFleet
from expunge_sim.faults.points import Fault, FaultType, Moment
from oracles import held_state
from simulations import bundled, scenario


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    table = bundled("breast-cancer")
    plan = scenario("abc", {"limit": 30, "skip": list(table.columns)[2:-1]}, models=[], keep_records=True)
    with harness.running(
        plan, tmp_path_factory.mktemp("kills") / "run", table=table, fleet=FaultyFleet
    ) as stage:
        actions.set_up(stage)
        yield stage.client


def train(client, name, kind, killed_at=None):
    """The model's arrays, and the fault points that site c passed in its rounds."""
    seen, points = Counter(), []

    def policy(point):
        if point.party != "c" or point.what not in ("Prepare", "Exchange"):
            return None
        seen[point] += 1
        points.append((point, seen[point]))
        return Fault(FaultType.KILL) if points[-1] == killed_at else None

    pid, client.fleet.policy = client.fleet.pid("c"), policy
    client.create_model(ModelPlan(name=name, kind=kind, settings={"l2": 10}))
    client.settle()
    client.fleet.end_faults()
    client.settle()
    assert client.model(name).state == "serving" and (client.fleet.pid("c") != pid) == bool(killed_at)
    arrays = held_state(client, name).arrays
    client.change_model(name, "retire")
    return {key: array.tobytes() for key, array in arrays.items() if key != "displacement"}, points


@pytest.mark.parametrize(("kind", "least"), [("exact", 4), ("logistic", 16)])
def test_a_site_that_is_killed_in_any_round_gives_the_same_model_bit_for_bit(client, kind, least):
    wanted, points = train(client, kind, kind)
    assert len(points) >= least and {point.moment for point, _ in points} == {Moment.CALL, Moment.REPLY}
    for number, point in enumerate(points):
        assert train(client, f"{kind} {number}", kind, point)[0] == wanted, point


def test_a_site_that_stays_away_is_named_and_the_model_waits_for_it(client):
    client.fleet.stop("c", kill=True)
    client.create_model(ModelPlan(name="waiting"))
    client.settle()
    assert (client.model("waiting").state, client.model("waiting").reason) == (
        "pending",
        "c cannot be reached",
    )
    client.fleet.start("c")
    client.settle()
    assert client.model("waiting").state == "serving"
