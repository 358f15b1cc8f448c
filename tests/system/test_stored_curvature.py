"""Through the services, an approximate model clears what its last user leaves, and the audits check that."""

import numpy as np
import pytest

from expunge.attacks import read_stored, recovery
from expunge.models.kind import State
from expunge.protocol import wire
from expunge_operator import actions
from expunge_processor.changes import OrderExecutor
from expunge_processor.lead import Lead
from oracles import held_state
from simulations import started, trained, verdicts

COLUMNS = [
    {"type": "category", "name": "town", "values": ["north", "south", "island"]},
    {"type": "number", "name": "age", "low": 20, "high": 80, "bins": 4},
]


@pytest.fixture
def setting(tmp_path):
    """Subject 1 alone lives on the island."""
    rng = np.random.default_rng(0)
    towns = ["island", *rng.choice(["north", "south"], 149)]
    rows = (f"{town},{rng.uniform(20, 80):.1f},{rng.choice(['no', 'yes'])}" for town in towns)
    (path := tmp_path / "people.csv").write_text("\n".join(["town,age,label", *rows]))
    return {"data": {"path": str(path), "label": "label", "limit": 150}, "schema": {"columns": COLUMNS}}


def model(kind="logistic", audit="q1"):
    return {"name": f"{kind}-{audit}", "kind": kind, "audit": audit, "settings": {"drift_budget": 10}}


def test_the_sole_user_of_a_feature_is_verified_and_cannot_be_read(tmp_path, setting):
    models = [model(kind, audit) for kind in ("logistic", "svm") for audit in ("q1", "q2")]
    with trained(tmp_path / "run", models=models, **setting) as client:
        record = client.population.encoded[:1]

        def read(name):
            spec = client.model(name).spec
            kind, layout = wire.unpack_kind(spec), wire.unpack_layout(spec.layout)
            return recovery(read_stored(kind, held_state(client, name), layout), record).whole

        assert [read(each["name"]) for each in models] == [1] * 4
        for subject in ("7", "1", "8"):
            assert set(verdicts(client.erase(subject)).values()) == {"verified"}
        assert [read(each["name"]) for each in models] == [0] * 4


@pytest.mark.parametrize(("audit", "kept"), [("q1", "theta"), ("q2", "theta"), ("q2", "users")])
def test_a_holder_that_does_not_clear_fails(tmp_path, setting, monkeypatch, audit, kept):
    honest = OrderExecutor.forget

    def forget(self, held, rows):
        before, after = held.live_state(), honest(self, held, rows)
        uncounted = State(before.classes, {n: a for n, a in before.arrays.items() if n != "users"})
        uncleared = before.arrays | held.kind.forget(uncounted, rows).arrays
        return State(after.classes, after.arrays | {kept: uncleared[kept]})

    with trained(tmp_path / "run", models=[model(audit=audit)], **setting) as client:
        client.erase("7")
        monkeypatch.setattr(OrderExecutor, "forget", forget)
        assert set(verdicts(client.erase("1")).values()) == {"failed"}


@pytest.mark.parametrize("name", ["users", "blocks"])
def test_a_false_count_or_block_is_refused_its_seal(tmp_path, setting, monkeypatch, name):
    honest = Lead.fit

    def fit(self, order, job):
        state = honest(self, order, job)
        state.arrays[name][0] += 1
        return state

    monkeypatch.setattr(Lead, "fit", fit)
    with started(tmp_path / "run", models=[model(audit="q2")], **setting) as stage:
        actions.set_up(stage)
        assert f"the {name} shown" in stage.client.model("logistic-q2").reason
