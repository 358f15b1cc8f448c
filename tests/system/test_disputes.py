"""A dispute that is upheld revokes certificates, and only retirement ends it."""

import json
import stat

import numpy as np
import pytest

from expunge.client import CannotCheck
from expunge.client.saved_answers import read_answer
from expunge.errors import InputError
from expunge.evidence.answers import R
from expunge.privacy.blinding import BLIND
from false_answers import DERIVED, intercept, lie, refusal, withheld
from mishaps import back_up, eventually, restore, troubles
from simulations import trained, verdicts


@pytest.mark.parametrize(("cheat", "audit"), [("two-faced", "q2"), ("lies-about-single-rows", "q1")])
def test_a_proof_outlasts_later_erasures_and_only_retirement_answers_it(tmp_path, cheat, audit):
    plan = {"processors": [{"name": "a", "cheat": cheat}], "models": [{"name": "model", "audit": audit}]}
    with trained(tmp_path, **plan) as client:
        row, people = client.population.encoded[:1], client.population.members
        before = client.predict("model", row)[1]
        assert verdicts(client.erase(people[0])) == {"model": "verified"}
        client.recheck()
        assert np.array_equal(client.predict("model", row, check=False)[1], before)
        path = withheld(client, row).path
        assert (
            stat.S_IMODE(path.stat().st_mode) == 0o600
            and "rows" not in json.loads(path.read_text())["evidence"]
        )
        assert client.erase(people[1]).state == "erased"

        assert [client.as_customer.dispute(path).revoked for _ in range(2)] == [2, 0]
        client.settle()
        assert [request.state for request in client.requests()] == ["failed"] * 2
        assert "customer has proved" in client.model("model").failure
        assert isinstance(refusal(client.predict, "model", row), CannotCheck)
        assert "retire the model" in str(refusal(client.change_model, "model", "reaudit"))

        client.change_model("model", "retire")
        client.settle()
        assert client.as_customer.dispute(path).retired
        client.settle()
        assert [verdicts(request) for request in client.requests()] == [{"model": "retired"}] * 2


def test_an_old_version_under_its_old_number_is_a_proof(tmp_path):
    with trained(tmp_path, processors=[{"name": "a", "cheat": "rolls-back"}], recheck_seconds=3600) as client:
        client.as_customer.check_share, row = 1, client.population.encoded[:1]
        client.predict("model", row)
        client.erase(client.population.members[0])
        saved = withheld(client, row).answer
        assert "from version 0" in saved.failure and not saved.evidence.vectors
        assert client.as_customer.dispute(saved).revoked == 1


def test_following_its_source_does_not_clear_a_disputed_replica(tmp_path):
    with trained(tmp_path, models=[{"name": "model"}, DERIVED[0]]) as client:
        lie(client, lambda scores, _: scores.__imul__(-1), "replica")
        client.as_customer.dispute(withheld(client, client.population.encoded[:1], "replica").answer)
        del client.fleet.servers["a"].dispatch
        request = client.erase(client.population.members[0])
        assert (request.state, request.certificate) == ("failed", "")
        client.change_model("replica", "retire")
        client.settle()
        assert verdicts(client.request(request.request_id)) == {"model": "verified", "replica": "retired"}


def test_a_dispute_that_revoked_nothing_outlasts_the_auditors_restore(tmp_path):
    with trained(tmp_path / "run", data={"limit": 24}) as client:
        backup = back_up(client, "auditor", tmp_path / "backup")
        lie(client, lambda scores, _: scores.__imul__(-1))
        assert not client.as_customer.dispute(withheld(client, client.population.encoded[:1]).answer).revoked
        del client.fleet.servers["a"].dispatch
        client.settle()
        restore(client, "auditor", backup)
        eventually(lambda: "auditor" in troubles(client))
        assert client.erase(client.population.members[0]).certificate == ""
        assert "customer has proved" in client.model("model").failure


@pytest.mark.parametrize("kind", ["exact", "gaussian-bayes"])
def test_without_a_proof_a_dispute_needs_leave_to_show_the_records(tmp_path, kind):
    with trained(tmp_path, models=[{"name": "model", "kind": kind}]) as client:
        customer, row = client.as_customer, client.population.encoded[:1]
        if kind == "exact":
            lie(client, lambda _, errors: errors.__setitem__(R, BLIND))
            saved = read_answer(withheld(client, row).path)
        else:
            lie(client, lambda scores, _: scores.__imul__(-1))
            [saved] = customer.answers("a", "model", row, keep=True).kept
        disputes = intercept(client, "auditor", "Dispute")
        with pytest.raises(InputError, match="--show-records"):
            customer.dispute(saved)
        assert not disputes
        assert "signed scores" in customer.dispute(saved, show_records=True).finding
