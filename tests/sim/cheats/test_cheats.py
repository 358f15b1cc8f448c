"""Dishonest parties are never certified."""

import pytest

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.v1.data_pb2 import Empty
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim.bench.audit import EXPECTED, SETUPS, try_cheat, verdict_on_erasing
from expunge_sim.bench.leads import CURIOUS
from expunge_sim.cheats import CHEATS, OF_CORRECTIONS, OF_CUSTODY, OF_RETRAINING
from oracles import assert_trained_on, without
from simulations import started, trained, verdicts


def test_the_benchmark_tries_every_cheat():
    assert {*EXPECTED, *CURIOUS, *OF_CORRECTIONS, *OF_CUSTODY, *OF_RETRAINING} >= {
        cheat for cheats in CHEATS.values() for cheat in cheats
    }


@pytest.mark.parametrize("cheat", EXPECTED)
def test_no_cheat_is_certified(cheat):
    tallies = try_cheat(cheat, trials=1, seed=0)
    assert set(tallies) <= set(SETUPS)
    assert tallies
    assert all(tally == {EXPECTED[cheat]: 1} for tally in tallies.values()), tallies


def test_a_trial_erasure_is_undone_and_would_pass_an_honest_holder(tmp_path):
    with trained(tmp_path, processors=[{"name": "a", "cheat": "partial-step"}]) as client:
        first, second = client.population.members[:2]
        assert [verdict_on_erasing(client, "model", subject) for subject in (first, second)] == ["failed"] * 2
        client.fleet.servers["a"].servicer.honest_first = 99
        assert verdict_on_erasing(client, "model", first) == "verified"


@pytest.mark.parametrize(
    ("cheat", "kind", "cause"),
    [("stops-early", "logistic", "not converged"), ("false-hessian", "logistic", "the hessian shown")],
)
def test_a_refused_seal_names_its_cause_and_the_model_is_destroyed(tmp_path, cheat, kind, cause):
    with started(tmp_path, processors=[{"name": "a", "cheat": cheat}], models=[], keep_records=True) as stage:
        actions.set_up(stage)
        client = stage.client
        client.create_model(ModelPlan(name="model", kind=kind))
        client.settle()
        assert client.model("model").state == "retired"
        assert cause in client.model("model").reason
        assert verdicts(client.erase(client.population.members[0])) == {"model": "retired"}


def test_a_failure_holds_up_later_requests_until_the_repair(tmp_path):
    with trained(
        tmp_path,
        processors=[{"name": "a", "cheat": "partial-step"}],
        models=[{"name": "model", "audit": "q2"}],
    ) as client:
        first, second = client.population.members[:2]
        failed = client.erase(first)
        assert (failed.state, failed.certificate, failed.findings[0].relative_error) == (
            "failed",
            "",
            pytest.approx(0.01),
        )
        assert "failed an earlier audit" in client.erase(second).reason
        client.change_model("model", "reaudit")
        client.settle()
        assert [request.state for request in client.requests()] == ["failed", "failed"]
        assert client.log() == []

        client.fleet.repair("a")
        client.change_model("model", "reaudit")
        client.settle()
        assert [request.state for request in client.requests()] == ["erased", "erased"]
        assert_trained_on(client, "model", without(client, first, second))


@pytest.mark.parametrize("remedy", ["reaudit", "retire"])
def test_a_rollback_revokes_the_certificate_and_a_remedy_earns_a_new_one(tmp_path, remedy):
    with trained(tmp_path, processors=[{"name": "a", "cheat": "rolls-back"}]) as client:
        request = client.erase(client.population.members[0])
        digest = certificates.verify(request.certificate, client.folder.directory.auditor.signing_keys).digest
        client.recheck()
        client.settle()
        revoked = client.request(request.request_id)
        assert (revoked.state, revoked.certificate, verdicts(revoked)) == ("failed", "", {"model": "failed"})
        assert client.log() == [f"certificate {digest}", f"revocation {digest}"]

        client.fleet.repair("a")
        client.change_model("model", remedy)
        client.settle()
        renewed = client.request(request.request_id)
        assert (renewed.state, verdicts(renewed)) == (
            "erased",
            {"model": "retired" if remedy == "retire" else "verified"},
        )
        assert len(client.log()) == 3


def test_the_controller_and_the_processors_each_notice_a_rewritten_log(tmp_path):
    with trained(tmp_path, auditor={"name": "auditor", "cheat": "rewrites-log"}) as client:
        first, second = client.population.members[:2]
        assert client.erase(first).state == "erased"
        assert client.operator.processor("a").call(lambda s: s.CheckLog, Empty()).size == 1
        request = client.erase(second)
        assert (request.state, request.certificate) == ("failed", "")
        assert "rewritten" in client.register().log_alarm
        with pytest.raises(ExpungeError) as refusal:
            client.operator.processor("a").call(lambda s: s.CheckLog, Empty())
        assert refusal.value.reason is Reason.LOG_REWRITTEN
