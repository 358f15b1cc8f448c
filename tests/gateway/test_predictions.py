"""Predictions over HTTP, beside those of the Python client."""

import asyncio

import numpy as np
import pytest
import tomli_w

from expunge.client.saved_answers import read_answer
from expunge.features.schema import Schema
from expunge_gateway.predictions import Predictions
from gateways import PEOPLE, RECORD, SCHEMA, Receiver, customers, failure, said, with_gateway
from mishaps import eventually


def test_they_are_the_clients_own_and_are_checked(client, caller):
    cells = [{"age": "41", "net income": "1234.5", "town": "Oslo"}, dict.fromkeys(RECORD, "")]
    expected = client.answers("model", client.folder.schema.encode([*cells, cells[0]]))
    respelt = {"Age": " 41 ", "net_income": "$1,234.50", "TOWN": "oslo", "bought": "no"}
    answer = caller.predict(RECORD, dict.fromkeys(RECORD), respelt).json()
    assert (answer["model"], answer["classes"], answer["checked"]) == ("model", ["no", "yes"], "scores")
    np.testing.assert_allclose(answer["scores"], expected.scores)
    np.testing.assert_allclose(answer["probabilities"], expected.probabilities)
    assert answer["predictions"] == [answer["classes"][best] for best in expected.scores.argmax(axis=1)]


def test_the_models_are_listed_with_their_columns(caller):
    model, spare = caller.get("/v1/models").json()["models"]
    assert [(column["name"], column["type"]) for column in model["columns"]] == [
        ("age", "number"),
        ("net income", "number"),
        ("town", "category"),
    ]
    assert caller.predict(RECORD, model=spare["name"]).json()["model"] == "spare/one"
    assert failure(caller.predict(RECORD, model="other")) == (404, "NOT_FOUND", None)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ("", "body"),
        ('{"records": [', "body"),
        ("[" * 5_000, "body"),
        ("[]", "body"),
        ("{}", "records"),
        ('{"records": []}', "records"),
        ('{"records": [1]}', "records[0]"),
        ('{"records": [{"age": 1, "town": "Oslo"}]}', "records[0].net income"),
        ('{"records": [GOOD, {"age": "old", "net income": 1, "town": null}]}', "records[1].age"),
        ('{"records": [{"age": [1], "net income": 1, "town": null}]}', "records[0].age"),
        ('{"records": [{"age": 1e999, "net income": 1, "town": null}]}', "records[0].age"),
        ('{"records": [{"age": 1, "net income": "1,234", "town": null}]}', "records[0].net income"),
    ],
)
def test_an_error_names_the_field(caller, body, field):
    body = body.replace("GOOD", '{"age": 1, "net income": 1, "town": null}')
    assert failure(caller.post("/v1/models/model/predict", content=body)) == (400, "BAD_INPUT", field)


def test_size_is_limited(caller, setting):
    assert len(caller.predict(*[RECORD] * 1_024).json()["predictions"]) == 1_024
    assert failure(caller.predict(*[RECORD] * 1_025)) == (400, "TOO_LARGE", "records")
    setting("body_bytes", 2_000)
    assert failure(caller.predict(*[RECORD] * 100)) == (413, "TOO_LARGE", "body")
    chunked = caller.post("/v1/models/model/predict", content=iter([b" " * 1_500] * 2))
    assert failure(chunked) == (413, "TOO_LARGE", "body")


def test_calls_that_wait_together_share_one_and_each_gets_its_own(caller, monkeypatch, tmp_path):
    calls = [[RECORD | {"age": age}] * (age % 3 + 1) for age in range(20, 30)]
    alone = [caller.predict(*records).json()["scores"] for records in calls]
    connections, sizes = caller.gateway.connections, []
    answers = connections.customer.answers
    monkeypatch.setattr(
        connections.customer, "answers", lambda *a, **k: sizes.append(len(a[2])) or answers(*a, **k)
    )

    async def together(predictions):
        asked = [[RECORD | {"age": "old"}], *calls]
        return await asyncio.gather(
            *(predictions.predict("model", each) for each in asked), return_exceptions=True
        )

    bad, *good = asyncio.run(together(Predictions(connections, tmp_path)))
    assert (bad.field, sizes) == ("records[0].age", [sum(map(len, calls))])
    for answer, scores in zip(good, alone, strict=True):
        np.testing.assert_allclose(answer["scores"], scores)


def test_a_false_answer_is_withheld_and_its_dispute_reopens_the_request(tmp_path):
    plan = customers(tmp_path, processors=[{"name": "a", "cheat": "two-faced"}])
    with with_gateway(tmp_path / "run", plan) as (client, caller), Receiver() as receiver:
        assert caller.predict(RECORD).status_code == 200
        done = caller.carry_out(PEOPLE[0], status_callback_urls=[receiver.url])
        request_id, certificate = done["subject_request_id"], caller.get(done["results_url"]).content
        for _ in range(3):
            assert failure(reply := caller.predict(RECORD)) == (502, "AUDIT_FAILED", None)
        (proof,) = (caller.home / "answers").iterdir()
        assert proof.name in reply.text and not read_answer(proof).evidence.HasField("rows")

        client.as_customer.dispute(proof)
        client.settle()
        status = caller.status(request_id)
        assert (status["request_status"], "results_url" in status) == ("in_progress", False)
        assert said(status)["message"]
        assert failure(caller.get(done["results_url"]))[0] == 409
        assert caller.post("/v1/verify", content=certificate).json()["outcome"] == "revoked"
        eventually(lambda: receiver.statuses(request_id) == ["in_progress", "completed", "in_progress"])

        client.change_model("model", "retire")
        again = caller.get(caller.ended(request_id)["results_url"]).content
        assert again != certificate and caller.post("/v1/verify", content=again).json()["valid"]
        assert failure(caller.predict(RECORD)) == (410, "MODEL_RETIRED", None)


def test_no_answer_is_given_while_it_cannot_be_checked(client, caller, monkeypatch):
    monkeypatch.setattr("expunge_gateway.connections.ANSWER_SECONDS", 0)
    client.fleet.stop("auditor")
    try:
        assert failure(reply := caller.predict(RECORD)) == (503, "UNAVAILABLE", None)
        assert "cannot be checked" in reply.text and reply.headers["Retry-After"]
    finally:
        client.fleet.start()
    eventually(lambda: caller.predict(RECORD).status_code == 200)


def test_a_model_that_is_retrained_as_another_kind_is_read_as_that(tmp_path):
    plan = customers(tmp_path, keep_records=True, models=[{"name": "model", "kind": "naive-bayes"}])
    plan = plan.model_copy(
        update={"data": plan.data.model_copy(update={"label": "age", "skip": ("E-mail", "bought")})}
    )
    plan = plan.model_copy(update={"features": Schema(columns=plan.features.columns[1:])})
    with with_gateway(tmp_path / "run", plan) as (client, caller):
        assert "probabilities" in caller.predict(RECORD).json()
        client.retrain("model", kind="ridge")
        client.settle()
        answer = caller.predict(RECORD).json()
        assert "probabilities" not in answer
        assert float(answer["predictions"][0]) == pytest.approx(answer["scores"][0][0], rel=1e-3)


def test_a_new_schema_of_the_same_width_is_taken_up(tmp_path):
    (path := tmp_path / "schema.toml").write_text(
        tomli_w.dumps({"schema": {"columns": SCHEMA["columns"][::-1]}})
    )
    with with_gateway(tmp_path / "run", customers(tmp_path, escrow=True)) as (client, caller):
        assert caller.predict(RECORD).status_code == 200
        client.retrain("model", schema=path)
        client.settle()
        answer, schema = caller.predict(RECORD).json(), client.schema_of(client.model("model").spec)
        assert (
            schema.columns[0].name
            == caller.get("/v1/models").json()["models"][0]["columns"][0]["name"]
            == "town"
        )
        encoded = schema.encode([{name: str(value) for name, value in RECORD.items()}])
        np.testing.assert_allclose(answer["scores"], client.answers("model", encoded).scores)
        assert caller.carry_out(PEOPLE[0])["request_status"] == "completed"
