import pytest

from expunge_sim import harness
from expunge_sim.scenario import resolve
from simulations import started

# Each scenario's guarantees, and an accuracy that noise almost never takes it under.
FAMILIES = {
    "summation": ({"exact"}, 0.8),
    "images": ({"exact"}, 0.9),
    "network": ({"approximate"}, 0.85),
    "central-privacy": ({"private"}, 0.7),
    "pate": ({"private"}, 0.6),
    "local-privacy": ({"exact"}, 0.7),
    "private-backbone": ({"private"}, 0.85),
    "poisoning": ({"exact"}, 0.87),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.usefixtures("without_opendp")
def test_a_family_runs_to_its_certificates(tmp_path, name):
    with started(tmp_path, resolve(name, {})) as stage:
        result = harness.play(stage)
    guarantees, least = FAMILIES[name]
    serving = [model for model in result["models"] if model["state"] == "serving"]
    assert stage.unmet == []
    assert {model["guarantee"] for model in serving} == guarantees
    assert min(model["accuracy_after"] for model in serving) >= least
    assert result["requests"] and all((tmp_path / r["certificate"]).exists() for r in result["requests"])


def test_a_dispute_revokes_and_retirement_earns_a_new_certificate(tmp_path):
    with started(tmp_path, resolve("two-faced", {})) as stage:
        result, log = harness.play(stage), stage.client.log()
    assert stage.unmet == []
    assert [verdict["verdict"] for verdict in result["requests"][0]["verdicts"]] == ["retired"]
    assert [entry.split()[0] for entry in log] == ["certificate", "revocation", "certificate"]


def test_a_year_agrees_with_a_rebuild_at_every_step(tmp_path):
    with started(tmp_path, resolve("year", {})) as stage:
        result = harness.play(stage)
    assert stage.unmet == []
    assert [(m["state"], m["retrainings"], m["subjects"]) for m in result["models"]] == [
        ("serving", 2, 152)
    ] * 2
    assert (len(result["requests"]), len(result["corrections"])) == (26, 26)


def test_watching_notices_a_model_that_lacks_someone(tmp_path):
    events = [{"do": "watch", "model": "model"}, {"do": "restrict", "subject": "3"}]
    events += [{"do": "retrain", "model": "model"}]
    with started(
        tmp_path,
        data={"limit": 20},
        escrow=True,
        events=events,
        models=[{"name": "model", "settings": {"noise": 0}}],
    ) as stage:
        harness.play(stage)
    assert [text.split(" are not")[0] for text in stage.unmet] == [
        "after event 3, the sums of model",
        "after event 3, the answers of model",
    ]
