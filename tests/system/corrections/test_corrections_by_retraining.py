"""A model that cannot take new records in place of old ones is trained again, or the operator is told."""

from unittest import mock

import pytest

from corrections import NARROW, outsiders, rectified, running
from expunge.protocol import wire
from expunge_operator.plan import ModelPlan
from mishaps import MODELS, troubles
from oracles import assert_trained_on, held_state, without
from simulations import verdicts

APPROXIMATE = [{"name": "model", "kind": "logistic"}]


def test_a_model_that_cannot_be_corrected_exactly_is_retrained(tmp_path):
    with running(tmp_path, models=[*APPROXIMATE, MODELS[1]], keep_records=True) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        request = rectified(client, ann, x)
        assert (request.state, verdicts(request)) == (
            "rectified",
            dict.fromkeys(("model", "copy"), "retrained"),
        )
        assert client.model("model").subjects == 24
        client.create_model(ModelPlan(name="fresh", kind="logistic"))
        client.settle()
        held = [held_state(client, name).arrays for name in ("model", "fresh")]
        (weights,) = wire.unpack_kind(client.model("model").spec).parameters - {"displacement"}
        assert held[0][weights] == pytest.approx(held[1][weights], abs=1e-6)
        assert client.erase(ann).state == "erased"


def test_without_the_old_records_an_exact_model_is_retrained(tmp_path):
    with running(tmp_path) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        kit = client.folder.kit(ann)
        kit.strip()
        kit.write(client.folder.kit_path(ann))
        request = rectified(client, ann, x)
        assert request.state == "waiting" and "could not be retrained" in request.reason
        client.consent(without(client))
        with mock.patch.dict(
            client.fleet.servers["controller"].servicer.engine.retrainings._not_before, clear=True
        ):
            client.settle()
        request = client.request(request.request_id)
        assert (request.state, verdicts(request)) == ("rectified", {"model": "retrained"})
        assert client.model("model").subjects == 24 and client.erase(ann).state == "erased"


def test_where_no_retraining_can_be_done_the_operator_is_told_and_an_erasure_still_works(tmp_path):
    with running(tmp_path, models=APPROXIMATE) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        request = rectified(client, ann, x)
        assert request.state == "waiting" and "still holds the old records" in request.reason
        assert "records of 24 of" in request.reason and "controller" not in troubles(client)
        client.advance(25)
        assert request.request_id in troubles(client)["controller"].text
        assert client.extend(ann).due.seconds > request.due.seconds + 50 * 86_400
        client.advance(70)
        assert client.request(request.request_id).overdue and client.model("model").state == "serving"
        client.change_model("model", "retire")
        client.settle()
        assert verdicts(client.request(request.request_id)) == {"model": "retired"}


def test_an_erasure_takes_the_old_records_out_of_a_model_that_waits_for_its_retraining(tmp_path):
    models = [MODELS[0], {"name": "other", "kind": "logistic", "settings": {"drift_budget": 100}}]
    with running(tmp_path, models=models) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        assert rectified(client, ann, x).state == "waiting"
        assert verdicts(client.erase(ann)) == {"model": "verified", "other": "verified"}
        assert_trained_on(client, "model", without(client, ann))


def test_a_kind_that_cannot_forget_is_retrained_from_escrow(tmp_path):
    tree = {"name": "model", "kind": "sklearn.tree:DecisionTreeClassifier"}
    with running(tmp_path, models=[tree], escrow=True, data=NARROW | {"limit": 60}) as client:
        ann = client.population.members[0]
        assert verdicts(rectified(client, ann, outsiders(client)[0])) == {"model": "retrained"}
        assert (client.model("model").version, client.model("model").subjects) == (1, 60)
        assert verdicts(client.erase(ann)) == {"model": "retrained"}
