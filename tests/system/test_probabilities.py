"""Every answer has probabilities, and no holder can give those of another model unnoticed."""

import numpy as np
import pytest

from expunge.client import AnswerWithheld, Checked
from expunge.client.saved_answers import shows_records
from expunge.errors import InputError
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.v1 import Answer
from simulations import trained, verdicts

MODELS = [
    {"name": "model", "settings": {"decision_threshold": 0.9}},
    {"name": "q2", "audit": "q2", "settings": {"balanced": True}},
    {"name": "plain"},
    {"name": "bayes", "kind": "gaussian-bayes", "settings": {"balanced": True}},
    {"name": "replica", "source": "model", "relation": "replica", "holder": "a"},
    {"name": "student", "source": "q2", "relation": "distilled", "holder": "a"},
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with trained(tmp_path_factory.mktemp("probabilities") / "run", models=MODELS) as client:
        yield client


def ask(client, model, rows=slice(None), **options):
    return client.as_customer.answers("a", model, client.population.encoded[rows], **options)


def test_each_erasure_gives_each_model_a_new_calibration_that_the_auditor_verifies(client):
    names = [model["name"] for model in MODELS]
    before = {name: ask(client, name).calibration for name in names}
    assert verdicts(client.erase(client.population.members[0])) == dict.fromkeys(names, "verified")
    after = {name: ask(client, name, check=False).calibration for name in names}
    assert all(before[name] != after[name] for name in names)
    assert (after["replica"], after["student"]) == (after["model"], after["q2"])
    for name in names:
        checked = ask(client, name).probabilities
        np.testing.assert_allclose(checked, ask(client, name, check=False).probabilities, rtol=1e-6)
        assert ((checked > 0) & (checked < 1)).all()


@pytest.mark.parametrize("model", ["model", "replica"])
def test_predictions_follow_the_threshold(client, model):
    given = ask(client, model)
    assert (given.decision_scores.argmax(axis=1) == (given.probabilities[:, 1] > 0.9)).all()
    assert (given.decision_scores.argmax(axis=1) != given.scores.argmax(axis=1)).any()


def test_a_customer_has_the_auditors_calibration_if_the_holder_gives_none(client, monkeypatch):
    server, wanted = client.fleet.servers["a"], ask(client, "plain").probabilities
    dispatch = server.dispatch

    def uncalibrated(name, request, caller):
        reply = dispatch(name, request, caller)
        if name == "Predict" and request.model == "plain":
            reply.ClearField("calibration")
            if reply.HasField("answer"):
                (statement := peek(reply.answer, Answer)).ClearField("calibration")
                reply.answer.CopyFrom(server.servicer.party.signer.sign(statement))
        return reply

    monkeypatch.setattr(server, "dispatch", uncalibrated)
    for _ in range(3):
        np.testing.assert_allclose(ask(client, "plain").probabilities, wanted)
    assert ask(client, "plain", check=False).probabilities is None


@pytest.mark.parametrize("kind", ["exact", "gaussian-bayes"])
def test_an_old_calibration_under_honest_scores_revokes_the_certificate(tmp_path, kind):
    plan = {"processors": [{"name": "a", "cheat": "lies-about-calibration"}]}
    with trained(
        tmp_path, models=[{"name": "model", "kind": kind, "settings": {"balanced": True}}], **plan
    ) as client:
        assert verdicts(client.erase(client.population.members[0])) == {"model": "verified"}
        customer, linear = client.as_customer, wire.unpack_kind(client.model("model").spec).linear
        customer.check_share = 0
        # After a check that passes, the lie is noticed without waiting for the next one.
        assert ask(client, "model").checked is (Checked.SCORES if linear else Checked.SIGNATURE)
        if linear:
            with pytest.raises(AnswerWithheld) as raised:
                ask(client, "model", [0])
            saved = raised.value.answer
        else:
            [saved] = ask(client, "model", [0], keep=True).kept
        assert shows_records(saved.evidence) is not linear
        ruling = customer.dispute(saved, show_records=not linear)
        assert ruling.revoked == 1 and "calibration" in ruling.finding


def test_a_threshold_with_three_classes_is_refused_before_anything_starts(tmp_path):
    models = [{"name": "model", "settings": {"decision_threshold": 0.3}}]
    with (
        pytest.raises(InputError, match="second of two classes"),
        trained(tmp_path, models=models, data={"bundled": "iris"}),
    ):
        pass
