"""Chains of grants, and erasures that follow the lineage down them."""

import json

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.grants import path_of
from expunge.models.predictor import transfer_set
from expunge.v1.data_pb2 import Empty
from expunge.v1.processor_pb2 import Delivery
from expunge.v1.statements_pb2 import Order
from expunge_operator import actions
from expunge_operator.plan import GrantPlan, ModelPlan
from expunge_sim import harness
from expunge_sim.scenario import Scenario, built_in
from oracles import assert_trained_on, openable, probes, rebuilt_release, without
from simulations import started, trained, verdicts


def journal(client, party):
    return [
        json.loads(line) for line in (client.folder.party(party) / "journal.jsonl").read_text().splitlines()
    ]


def delegate(client, to):
    return client.grant(GrantPlan.model_validate({"from": "a", "to": to}))


def reason_of(call):
    with pytest.raises(ExpungeError) as refusal:
        call()
    return refusal.value.reason


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_each_model_down_the_chain_agrees_with_a_rebuild(tmp_path, audit):
    plan = Scenario.read(built_in()["delegation-chain"])
    plan = plan.model_copy(
        update={"models": tuple(ModelPlan(**m.model_dump() | {"audit": audit}) for m in plan.models)}
    )
    with started(tmp_path, plan, processes=audit == "q1") as stage:
        client, result = stage.client, harness.play(stage)
        assert stage.unmet == []
        encoded, features = probes(client)
        transfer = (layout := client.folder.schema.layout).expand(transfer_set(layout)) / 1024
        transfer = np.column_stack([transfer, np.ones(len(transfer))])

        def rebuilt(subjects):
            weights = rebuilt_release(client, "model", subjects)
            student = (
                Ridge(alpha=0.1, fit_intercept=bool(layout.expansion))
                .fit(transfer, transfer @ weights)
                .predict(features)
            )
            return {"model": features @ weights, "replica": features @ weights, "distilled": student}

        after, before = rebuilt(without(client, "17")), rebuilt(without(client))
        for name in after:
            served = client.predict(name, encoded)[1]
            assert np.abs(served - after[name]).max() < 1e-9 < 1e-4 < np.abs(served - before[name]).max()
        text = (tmp_path / result["requests"][0]["certificate"]).read_text()
        findings = certificates.verify(text, client.folder.directory.auditor.signing_keys).erasure.findings
        assert {f.model: (f.verdict, f.answerable, path_of(f.chains[0])) for f in findings} == {
            "model": ("verified", "vendor", ["vendor", "lab"]),
            "replica": ("verified", "vendor", ["vendor", "lab", "cloud"]),
            "distilled": ("verified", "vendor", ["vendor", "lab", "cloud", "edge"]),
        }
        assert {line["caller"] for line in journal(client, "edge") if line.get("method") == "Apply"} == {
            "cloud"
        }


def test_in_the_diamond_the_host_erases_once_and_bad_grants_move_no_data(tmp_path):
    with started(tmp_path, Scenario.read(built_in()["delegation-diamond"])) as stage:
        client, events = stage.client, stage.events
        actions.set_up(stage)
        events[0].play(stage, 1)
        callers = [line["caller"] for line in journal(client, "host") if line.get("method") == "Apply"]
        assert callers[-2:] == ["east", "west"]
        assert client.model("model").version == 1
        assert_trained_on(client, "model", without(client, "17"))
        for place, event in enumerate(events[1:], 2):
            event.play(stage, place)
        assert stage.unmet == []
        refusals = {"GRANT_CYCLE", "GRANT_WIDENED", "NOT_AUTHORISED", "GRANT_EXPIRED", "GRANT_REVOKED"}
        assert {event.refused for event in events} >= refusals
        assert [line["event"] for line in journal(client, "stranger")] == ["started"]
        assert [openable(client.folder.party(name)) for name in ("east", "host", "auditor")] == [{}] * 3


@pytest.mark.parametrize("name", ["legal-hold", "retention-expiry", "lost-kit", "repair"])
def test_a_built_in_scenario_goes_as_it_expects(tmp_path, name):
    with started(tmp_path, Scenario.read(built_in()[name])) as stage:
        result = harness.play(stage)
        assert stage.unmet == []
        assert {request["state"] for request in result["requests"]} == {"erased"}


def test_a_general_authorisation_waits_for_its_notice_and_can_be_objected_to(tmp_path):
    with trained(tmp_path, processors="abc", grants=[{"to": "a", "notice_days": 14}]) as client:
        assert (
            reason_of(lambda: delegate(client, "b"))
            is reason_of(lambda: delegate(client, "c"))
            is Reason.NOTICE_PERIOD
        )
        copy = ModelPlan(name="copy", source="model", relation="replica", holder="b")
        assert reason_of(lambda: client.create_model(copy)) is Reason.NOT_AUTHORISED
        client.revoke("a>c")
        client.advance(14)
        assert reason_of(lambda: delegate(client, "c")) is Reason.GRANT_REVOKED
        delegate(client, "b")
        states = {g.grant.holder: (g.state, g.authorisation) for g in client.register().grants}
        assert states == {"a": ("active", ""), "b": ("active", "general"), "c": ("revoked", "")}


def test_revoking_a_grant_destroys_what_its_subtree_holds_and_no_more(tmp_path):
    grants = [{"to": "a", "sub_processors": ["b", "c"]}, {"from": "a", "to": "b"}, {"from": "b", "to": "c"}]
    models = [
        {"name": "model"},
        *({"name": n, "source": "model", "relation": "replica", "holder": n} for n in "bc"),
    ]
    with trained(tmp_path, processors="abc", grants=grants, models=models) as client:
        controller = client.fleet.servers["controller"]
        [chain], spec = controller.servicer.engine.grants.chains("c", "training"), client.model("model").spec
        client.revoke("a>b")
        client.settle()
        assert [bool(openable(client.folder.party(name))) for name in "abc"] == [True, False, False]
        assert verdicts(client.erase(client.population.members[0])) == {
            "model": "verified",
            "b": "retired",
            "c": "retired",
        }
        # A site checks the chain for itself, whatever the controller sends it.
        spec.sites[:] = ["c"]
        delivery = Delivery(
            order=controller.party.signer.sign(Order(action="train", model=spec)), chain=chain
        )
        site = controller.party.peers.processor("c")
        assert reason_of(lambda: site.bulk(lambda s: s.Deliver, delivery, Empty)) is Reason.GRANT_REVOKED


def test_a_replica_that_is_down_delays_the_certificate_and_not_the_erasure(tmp_path):
    models = [
        {"name": "model"},
        {"name": "copy", "source": "model", "relation": "replica", "holder": "b"},
        {"name": "tuned", "source": "model", "relation": "other", "holder": "a"},
    ]
    with trained(tmp_path, processors="ab", models=models) as client:
        client.fleet.stop("b")
        erased = client.population.members[:2]
        for subject in erased:
            request = client.erase(subject)
            assert (request.state, verdicts(request)) == (
                "waiting",
                {"model": "verified", "tuned": "retired"},
            )
        assert_trained_on(client, "model", without(client, *erased))
        assert client.log() == []
        client.fleet.start("b")
        client.settle()
        assert [verdicts(request)["copy"] for request in client.requests()] == ["verified"] * 2


def test_a_holder_cannot_be_given_more_chains_than_an_order_can_carry(tmp_path):
    with started(tmp_path) as stage:
        for number in range(limits.HOLDER_CHAINS):
            stage.client.grant(GrantPlan(to="a", id=str(number)))
        assert reason_of(lambda: stage.client.grant(GrantPlan(to="a", id="more"))) is Reason.TOO_LARGE
        stage.client.revoke("0")
        assert stage.client.grant(GrantPlan(to="a", id="more")).holder == "a"
