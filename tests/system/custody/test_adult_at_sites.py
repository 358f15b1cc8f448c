"""Adult in three sites' files gives the models that it gives when pooled."""

import numpy as np

from expunge_operator import actions
from expunge_sim.scenario import Scenario
from oracles import assert_trained_on, held_state, without
from real_data import require
from simulations import started, trained, verdicts

# With noise, each model's sums of crosses would have random offsets of their own.
MODELS = [
    {
        "name": f"{kind}-{audit}",
        "kind": kind,
        "audit": audit,
        "settings": {"noise": 0} if kind == "exact" else {},
    }
    for kind in ("exact", "logistic")
    for audit in ("q1", "q2")
]


def test_three_files_give_the_pooled_models_and_certified_erasures(tmp_path):
    header, *rows = (whole := require("data/adult.csv")).read_text().splitlines()
    ends, processors = (0, 5_000, 20_000, len(rows)), []
    for site, start, end in zip(("north", "south", "west"), ends, ends[1:], strict=False):
        (path := tmp_path / f"{site}.csv").write_text("\n".join([header, *rows[start:end]]))
        processors.append({"name": site, "data": path})
    data = {"label": "outcome", "holdout": 0}
    plan = Scenario.parse({"data": data, "processors": processors, "models": MODELS}, "the sites")
    with started(tmp_path / "sites", plan) as session:
        actions.set_up(session)
        assert session.unmet == []
        assert session.client.holder_of("logistic-q2") == "lead"
        assert session.client.folder.schema.expansion.crosses >= 500
        client, erased = session.client, ["north:17", "south:4", "west:900"]
        states = {model["name"]: held_state(client, model["name"]).arrays for model in MODELS}
        for subject in erased:
            request = client.erase(subject)
            assert request.certificate
            assert verdicts(request) == dict.fromkeys(states, "verified")
        for name in ("exact-q1", "exact-q2"):
            assert_trained_on(client, name, without(client, *erased))
    values = {"data": data | {"path": whole}, "processors": [{"name": "all"}], "models": MODELS[::2]}
    with trained(
        tmp_path / "pooled", Scenario.parse(values | {"schema": client.folder.schema}, "pooled")
    ) as pooled:
        sums, weights = (
            held_state(pooled, "exact-q1").arrays,
            held_state(pooled, "logistic-q1").arrays["theta"],
        )
    for audit in ("q1", "q2"):
        assert {n: a.tobytes() for n, a in states[f"exact-{audit}"].items()} == {
            n: a.tobytes() for n, a in sums.items()
        }
        assert np.abs(states[f"logistic-{audit}"]["theta"] - weights).max() < 1e-8
