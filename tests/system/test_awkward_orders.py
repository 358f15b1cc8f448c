"""Outages and requests in orders that could hide a holder, or hold everyone up."""

from dataclasses import replace

import pytest

from expunge.errors import ExpungeError, Reason
from expunge.runtime.clock import day_of
from expunge.vocabulary import Exemption, Right
from expunge_operator.inputs.population import Population
from expunge_operator.plan import ModelPlan
from oracles import assert_trained_on, without
from simulations import trained, verdicts

IRIS = {"bundled": "iris", "limit": 40}
COPY = {"name": "copy", "source": "model", "relation": "replica", "holder": "b"}
WITH_COPY = {"data": IRIS, "processors": "ab", "models": [{"name": "model"}, COPY]}


def changed(client, model, change):
    client.change_model(model, change)
    client.settle()


def serve_again(client, party, holding):
    client.fleet.servers[party].servicer.holdings._loaded[holding.spec.name] = holding


def held(client, party, model):
    return client.fleet.servers[party].servicer.holdings.get(model)


def test_a_copy_that_was_made_and_never_audited_keeps_the_certificate_back(tmp_path):
    with trained(tmp_path, data=IRIS, processors="ab") as client:
        client.wait_seconds, holder = 0.5, client.fleet.servers["b"].servicer
        apply = holder.Apply

        def copy_and_go_quiet(*call):
            if not holder.holdings.find("copy"):
                apply(*call)
            raise ExpungeError(Reason.UNAVAILABLE, "b does not answer")

        holder.Apply = copy_and_go_quiet
        client.create_model(ModelPlan(**COPY))
        client.settle()
        request = client.erase(client.population.members[0])
        assert held(client, "b", "copy").version.number == 0
        assert (request.state, client.log()) == ("waiting", [])
        assert "copy" in client.fleet.servers["auditor"].servicer.registry.all()
        del holder.Apply
        client.settle()
        assert verdicts(client.request(request.request_id)) == {"model": "verified", "copy": "verified"}


def test_a_rolled_back_replica_is_not_cleared_without_being_compared(tmp_path):
    with trained(tmp_path, **WITH_COPY) as client:
        (first, second), old = client.population.members[:2], held(client, "b", "copy")
        request = client.erase(first)
        serve_again(client, "b", old)
        client.fleet.stop("a")
        assert client.recheck() == ["model"]
        client.fleet.start("a")
        client.settle()
        assert client.request(request.request_id).state == "failed"
        client.fleet.servers["b"].servicer.changes.apply = lambda *order: old.signed
        client.erase(second)
        changed(client, "copy", "reaudit")
        assert [request.state for request in client.requests()] == ["failed", "failed"]
        client.fleet.repair("b")
        changed(client, "copy", "reaudit")
        assert [request.state for request in client.requests()] == ["erased", "erased"]


def test_a_revoked_certificate_is_renewed_after_its_subject_came_back(tmp_path):
    with trained(tmp_path, data=IRIS) as client:
        subject, old = client.population.members[0], held(client, "a", "model")
        client.erase(client.population.members[1])
        request = client.erase(subject)
        client.consent([subject])
        changed(client, "model", "join")
        spans = [
            (m.first_version, m.last_version, m.present)
            for m in client.exercise(subject, Right.ACCESS).models
        ]
        assert spans == [(0, 1, False), (3, 3, True)]
        serve_again(client, "a", old)
        client.recheck()
        client.fleet.repair("a")
        changed(client, "model", "reaudit")
        assert "consented again" in client.request(request.request_id).findings[0].reason
        assert [entry.split()[0] for entry in client.log()].count("revocation") == 2


def test_one_requests_records_serve_another_after_the_first_has_closed(tmp_path):
    models = [{"name": "p", "purpose": "p"}, {"name": "q", "purpose": "q", "holder": "b"}]
    with trained(
        tmp_path, data=IRIS, processors="ab", purposes=[{"name": n} for n in "pq"], models=models
    ) as client:
        subject = client.population.members[0]
        assert client.erase(subject, purposes=["q"], by_controller=True).state == "waiting"
        client.fleet.stop("b")
        assert client.erase(subject, purposes=["p"]).state == "erased"
        client.fleet.start("b")
        client.settle()
        assert [request.state for request in client.requests()] == ["erased", "erased"]
        assert_trained_on(client, "q", without(client, subject))


def test_records_that_cannot_join_hold_nobody_up(tmp_path):
    data = {"bundled": "diabetes", "limit": 40, "late": ["1"]}
    with trained(tmp_path, data=data, models=[{"name": "model", "kind": "ridge"}]) as client:
        table, members = client.population.table, client.population.members
        client.population = Population(
            replace(table, labels=["many", *table.labels[1:]]), client.folder.schema
        )
        client.consent(["1"])
        changed(client, "model", "join")
        assert "a join was refused" in client.model("model").reason
        assert "many" not in client.model("model").reason
        assert verdicts(client.erase(members[0])) == {"model": "verified"}
        assert verdicts(client.erase("1")) == {"model": "not-in-model"}


def test_a_site_that_got_no_records_holds_nobody_up(tmp_path):
    with trained(tmp_path, data=IRIS, processors="ab", keep_records=True) as client:
        client.fleet.stop("b")
        client.create_model(ModelPlan(name="later"))
        client.settle()
        assert client.erase(client.population.members[0]).state == "erased"


def test_holds_restrictions_and_extensions_keep_what_they_are_meant_to(tmp_path):
    data = IRIS | {"late": ["1"]}
    with trained(tmp_path, data=data, keep_records=True) as client:
        under_hold, lost = client.population.members[:2]
        client.hold(under_hold, Exemption.LEGAL_CLAIMS, "a dispute", hold_id="h")
        client.consent(["1"], expires_days=5)
        client.exercise("1", Right.RESTRICT)
        client.delete_records()
        assert client.register().raw_records_held == 2
        assert all(client.exercise(kept, Right.ACCESS).raw_records_held for kept in (under_hold, "1"))
        client.lift("h")
        with pytest.raises(ExpungeError, match="has ended"):
            client.hold(under_hold, Exemption.LEGAL_CLAIMS, "a dispute", hold_id="h")

        for _ in range(2):
            client.erase(lost, by_controller=True)
        due = day_of(client.extend(lost).due.seconds)
        client.advance(32)
        client.settle()
        assert [(request.state, day_of(request.due.seconds)) for request in client.requests()] == [
            ("waiting", due)
        ] * 2
        client.exercise("1", Right.UNRESTRICT)
        client.settle()
        assert client.latest_request("1").ground == "no-longer-necessary"


def test_a_holder_is_not_blamed_when_the_auditors_queries_fall_short(tmp_path, monkeypatch):
    with trained(tmp_path, data=IRIS, models=[{"name": "model", "audit": "q2"}]) as client:
        client.wait_seconds, (first, second) = 0.5, client.population.members[:2]
        earlier = client.erase(first)
        with monkeypatch.context() as patch:
            patch.setattr("expunge_auditor.q2._interpolate", lambda *_: None)
            request = client.erase(second)
            assert (request.state, client.recheck(), len(client.log())) == ("waiting", ["model"], 1)
            assert "the auditor's queries" in request.reason
        client.settle()
        assert [client.request(r.request_id).state for r in (earlier, request)] == ["erased", "erased"]
