"""Masked training through the services: what the lead is sent, what the operator is told, and refusals."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import Message
from rich.console import Console

from expunge.errors import ExpungeError, Reason
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Rows
from expunge.models.training import fit
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_operator.results.summary import summarise
from expunge_processor.lead import Lead
from expunge_sim.oracle import features_of
from oracles import assert_trained_on, held_state
from simulations import started


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("masks") / "run",
        processors="abc",
        data={"limit": 240},
        models=[],
        keep_records=True,
    ) as stage:
        actions.set_up(stage)
        yield stage


def made(client, name, **plan):
    client.create_model(ModelPlan(name=name, **plan))
    client.settle()
    return client.model(name)


def test_by_default_the_lead_gets_only_masked_sums_and_the_pooled_model(stage, monkeypatch):
    client, replies, exchange = stage.client, [], Lead._exchange
    monkeypatch.setattr(Lead, "_exchange", lambda *call: replies.append(r := exchange(*call)) or r)
    for kind in ("exact", "logistic"):
        assert made(client, kind, kind=kind).state == "serving"
    assert {name for r in replies for name in message_from_proto(Message.FromString(r)).content} == {
        "masks",
        "masked",
    }
    population = client.population
    assert_trained_on(client, "exact", population.members)
    rows = [row for subject in population.members for row in population.rows[subject]]
    pooled = fit(
        Logistic(), Rows(features_of(population.encoded[rows]), np.array(population.table.labels)[rows])
    )
    assert np.abs(held_state(client, "logistic").arrays["theta"] - pooled.arrays["theta"]).max() < 1e-8


def test_the_operator_is_told_what_the_lead_can_read(stage):
    client = stage.client
    assert made(client, "three").exposure == ""
    assert "a can subtract its own sums" in made(client, "two", sites=("a", "b")).exposure
    assert "masking is off" in made(client, "plain", masked=False).exposure
    assert "could steer" in made(client, "steered", kind="logistic").exposure
    assert made(client, "checked", kind="logistic", holder="a", sites=("b", "c")).exposure == ""
    result = stage.results.write()
    models = {model["name"]: model for model in result["models"]}
    assert [models[name]["masked"] for name in ("three", "plain")] == [True, False]
    assert models["three"]["exposure"] is None
    summarise(out := Console(record=True, width=400), result, client.folder.path)
    assert f"two: {models['two']['exposure']}." in out.export_text()


def test_a_site_that_cannot_mask_is_named_and_needs_the_setting(stage):
    client = stage.client

    def unimplemented(*_):
        raise ExpungeError(Reason.NOT_ALLOWED, "c does not offer this call")

    servicer = client.fleet.servers["c"].servicer
    servicer.Prepare = unimplemented
    refused, allowed = made(client, "old"), made(client, "old, unmasked", masked=False)
    del servicer.Prepare
    assert (
        refused.state == "retired"
        and "c cannot mask" in refused.reason
        and "masked = false" in refused.reason
    )
    assert allowed.state == "serving"


def test_a_lead_cannot_pass_a_refusal_off_as_an_outage(stage, monkeypatch):
    fits, honest = [], Lead.fit

    def twice(self, order, job):
        fits.append(honest(self, order, job))
        with pytest.raises(ExpungeError):
            honest(self, order, replace(job, classes=job.classes[::-1]))
        raise ExpungeError(Reason.UNAVAILABLE, "b cannot be reached")

    monkeypatch.setattr(Lead, "fit", twice)
    model = made(stage.client, "probed")
    assert (model.state, len(fits)) == ("retired", 1) and "refuses the lead, a: its classes" in model.reason
