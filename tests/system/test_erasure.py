"""Honest erasures, against models rebuilt without the subjects."""

import csv

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from expunge.errors import ExpungeError, Reason
from expunge.v1.processor_pb2 import ModelName, Shown
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.offsets import note_offsets
from oracles import assert_trained_on, held_state, openable, probes, rebuilt_release, rows_of, without
from real_data import require
from simulations import started, trained, verdicts

EVERY_WAY = [
    {
        "name": f"{kind}-{audit}",
        "kind": kind,
        "audit": audit,
        "settings": {"drift_budget": 9, "noise": 0} if kind == "logistic" else {},
    }
    for kind in ("exact", "logistic")
    for audit in ("q1", "q2")
]


def logistic_scores(client, subjects, count=40):
    (encoded, labels), features = rows_of(client, subjects, plain=True), probes(client, count, plain=True)[1]
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(
        encoded / 1024, labels
    )
    scores = model.decision_function(features)
    return scores if scores.ndim == 2 else np.column_stack([-scores / 2, scores / 2])


@pytest.mark.parametrize(("data", "split"), [("breast-cancer", "even"), ("wine", "label")])
def test_federated_models_equal_pooled_ones_before_and_after_erasure(tmp_path, data, split):
    plan = {"bundled": data, "split": split, "limit": 170}
    with trained(tmp_path, processors="abc", data=plan, models=EVERY_WAY) as client:
        encoded, features = probes(client)
        before = logistic_scores(client, without(client))
        for name in ("logistic-q1", "logistic-q2"):
            np.testing.assert_allclose(client.predict(name, encoded)[1], before, atol=1e-8)
        erased = client.population.members[:3]
        for subject in erased:
            request = client.erase(subject)
            assert (request.state, set(verdicts(request).values())) == ("erased", {"verified"})
        left = without(client, *erased)
        after = logistic_scores(client, left)
        for audit in ("q1", "q2"):
            assert_trained_on(client, f"exact-{audit}", left)
            served = client.predict(f"exact-{audit}", encoded)[1]
            np.testing.assert_allclose(
                served, features @ rebuilt_release(client, f"exact-{audit}", left), atol=1e-9
            )
            error = client.predict(f"logistic-{audit}", encoded)[1] - after
            assert np.linalg.norm(error) < 0.1 * np.linalg.norm(before - after)


def test_under_q2_the_parameters_never_reach_the_auditor(tmp_path):
    with trained(tmp_path, models=EVERY_WAY) as client:
        client.erase(client.population.members[0])
        auditor = client.fleet.servers["auditor"].party
        kept = b"".join(openable(auditor.folder).values())
        for model, parameters in (("exact", "moments"), ("logistic", "theta")):
            shown = {
                audit: auditor.peers.processor("a").bulk(
                    lambda s: s.Show, ModelName(model=f"{model}-{audit}"), Shown
                )
                for audit in ("q1", "q2")
            }
            assert set(shown["q1"].state.arrays) - set(shown["q2"].state.arrays) == {parameters}
            # The two models have the same parameters, so one copy is the Q1 model's.
            assert kept.count(parameters.encode()) == 1


def write_visits(path):
    """Forty patients with one to four visits each. Patient p0 alone has the diagnosis "rare"."""
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient", "ward", "dose", "diagnosis"])
        for patient in range(40):
            for _ in range(1 + (patient + 1) % 4):
                label = "rare" if patient == 0 else rng.choice(["flu", "cold"])
                writer.writerow([f"p{patient}", "ab"[patient < 2], rng.choice([*range(50), ""]), label])
    return {"path": path, "label": "diagnosis", "subject": "patient", "limit": None}


def test_a_class_goes_with_its_last_member_and_an_empty_model_is_retired(tmp_path):
    data = write_visits(tmp_path / "visits.csv") | {"split": "column", "split_column": "ward"}
    with trained(tmp_path / "run", processors="abc", data=data, models=EVERY_WAY) as client:
        assert sorted(set(client.population.sites.values())) == ["a", "b"]
        assert client.erase("p0").state == "erased"
        for model in EVERY_WAY:
            assert client.predict(model["name"], probes(client)[0])[0] == ("cold", "flu")
        assert_trained_on(client, "exact-q2", without(client, "p0"))
        for subject in without(client, "p0", "p1"):
            client.request_erasure(subject)
        client.settle()
        assert_trained_on(client, "exact-q1", ["p1"])
        assert set(verdicts(client.erase("p1")).values()) == {"retired"}
        assert {request.state for request in client.requests()} == {"erased"}
        with pytest.raises(ExpungeError) as refusal:
            client.predict("exact-q1", probes(client)[0])
        assert refusal.value.reason is Reason.MODEL_RETIRED
        assert [openable(client.folder.party(name)) for name in client.fleet.names] == [{}] * 5


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_a_model_past_its_drift_budget_is_retired_with_its_replica(tmp_path, audit):
    models = [
        {"name": "model", "kind": "logistic", "audit": audit},
        {"name": "copy", "source": "model", "relation": "replica", "holder": "b"},
    ]
    with trained(tmp_path, processors="ab", models=models) as client:
        encoded, labels = rows_of(client, client.population.members, plain=True)
        classes, scores = client.predict("model", encoded[:, :-1].astype(np.int16))
        margins = scores[np.arange(len(labels)), [classes.index(label) for label in labels]]
        worst = [client.population.members[place] for place in np.argsort(margins)[:12]]
        assert verdicts([client.erase(subject) for subject in worst][-1]) == {
            "model": "retired",
            "copy": "retired",
        }
        assert "drift budget" in client.model("model").reason


def test_a_held_out_subject_is_not_in_the_model(tmp_path):
    with trained(tmp_path, data={"holdout": 0.2}) as client:
        request = client.erase(client.population.held_out[0])
        assert (request.state, verdicts(request)) == ("erased", {"model": "not-in-model"})
        assert client.model("model").version == 0


def test_a_thousand_erasures_from_adult(tmp_path):
    data = {
        "path": require("data/adult.csv"),
        "test": require("data/adult-test.csv"),
        "label": "outcome",
        "limit": None,
    }
    exact = [{"name": "exact-q1"}, {"name": "exact-q2", "audit": "q2"}]
    models = [*exact, {"name": "logistic", "kind": "logistic", "audit": "q2"}]
    events = [{"do": "erase", "random": 1_000}]
    with started(
        tmp_path, processors="abc", data=data, models=models, events=events, processes=True
    ) as stage:
        actions.set_up(stage)
        note_offsets(client := stage.client)
        result = harness.play(stage)
        assert stage.unmet == [] and client.population.schema.layout.crosses
        assert {v["verdict"] for r in result["requests"] for v in r["verdicts"]} <= {
            "verified",
            "inconclusive",
        }
        assert all(
            model["state"] == "serving" and model["accuracy_after"] >= 0.85 for model in result["models"]
        )
        left = without(client, *{request["subject"] for request in result["requests"]})
        assert len(left) == 31_561
        encoded, features = probes(client, 2_000)
        for name in ("exact-q1", "exact-q2"):
            assert_trained_on(client, name, left)
            np.testing.assert_allclose(
                client.predict(name, encoded)[1], features @ rebuilt_release(client, name, left), atol=1e-9
            )
        assert held_state(client, "logistic").arrays["counts"].sum() == len(left)
