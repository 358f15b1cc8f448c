"""The ways in which the chaos scenario's checks fail, where the controller itself sees nothing wrong."""

from dataclasses import replace

import pytest

from expunge.protocol import wire
from expunge_operator import actions
from expunge_operator.inputs.population import Population
from expunge_sim.invariants.blame import blame
from expunge_sim.invariants.membership import membership_violations
from expunge_sim.invariants.requests import violations
from oracles import query
from simulations import started, trained

MODELS = ["model", "copy"]
SETTING = {
    "processors": ("a", "b"),
    "data": {"limit": 20},
    "models": [
        {"name": "model", "sites": ["a"]},
        {"name": "copy", "relation": "replica", "source": "model", "holder": "b"},
    ],
}


@pytest.fixture
def client(tmp_path):
    with trained(tmp_path / "run", **SETTING) as client:
        yield client


def membership(client):
    return membership_violations(client, client.population.members, MODELS)


def change_answers(monkeypatch, client, holder, change):
    """Have a holder give other scores than its own."""
    server = client.fleet.servers[holder]
    carry_out = server.dispatch

    def dispatch(method, request, caller):
        reply = carry_out(method, request, caller)
        if method == "Predict":
            reply.scores.CopyFrom(wire.pack_array(change(wire.unpack_array(reply.scores))))
        return reply

    monkeypatch.setattr(server, "dispatch", dispatch)


def test_a_person_who_is_enrolled_twice_and_erased_once(tmp_path):
    with started(tmp_path / "run", **SETTING) as stage:
        client, people = stage.client, stage.client.population
        twice = people.members[0]
        renamed = ["again" if subject == twice else subject for subject in people.table.subjects]
        client.population = Population(replace(people.table, subjects=renamed), people.schema)
        client.consent(["again"])
        client.population = people
        actions.set_up(stage)
        assert client.erase(twice).state == "erased"
        whom = "the 19 people of the input who have no standing certificate"
        assert membership(client)[:5] == [
            f"model has 20 subjects, and not {whom}",
            f"the sums of model are not those of a rebuild from {whom}",
            f"the answers of model are not those of a rebuild from {whom}",
            f"copy has 20 subjects, and not {whom}",
            f"the answers of copy are not those of a rebuild from {whom}",
        ]


def test_a_person_in_the_input_who_never_reached_the_model(client):
    members = client.population.members
    left_out = next(subject for subject in client.population.rows if subject not in members)
    assert "the sums of model" in " ".join(membership_violations(client, [*members, left_out], MODELS))


@pytest.mark.parametrize(("holder", "model"), [("a", "model"), ("b", "copy")])
def test_a_model_that_serves_what_it_did_before_the_erasure(client, monkeypatch, holder, model):
    _, before = client.predict(model, client.population.encoded[:200])
    client.erase(client.population.members[0])
    assert membership(client) == violations(client) == []
    change_answers(monkeypatch, client, holder, lambda scores: before)
    for found in (membership(client), violations(client)):
        assert [text.partition(" are not")[0] for text in found] == [f"the answers of {model}"]


def test_a_lost_model(client):
    client.change_model("copy", "retire")
    client.settle()
    assert [text.partition(":")[0] for text in membership(client)] == ["copy is lost"]


def test_a_hidden_copy_of_an_erased_persons_kit(client):
    person = client.population.members[0]
    kit = client.folder.kit_path(person).read_bytes()
    client.erase(person)
    (client.folder.path / "subjects" / ".copy").write_bytes(kit)
    assert membership(client) == [f"subjects/.copy still holds the records of subject {person}"]


def test_a_party_that_was_blamed_and_then_cleared(client, monkeypatch):
    def erasures_done():
        return len(query(client.folder.party("a"), "select * from applied")) - 1

    with monkeypatch.context() as patch:
        change_answers(patch, client, "a", lambda scores: scores + erasures_done())
        assert client.erase(client.population.members[0]).state == "failed"
    client.change_model("model", "reaudit")
    client.settle()
    assert [request.state for request in client.requests()] == ["erased"]
    found = " ".join(blame(client))
    assert "a was blamed for a request" in found and "the holder of model was blamed in an audit" in found
    assert violations(client) == blame(client)


def test_a_revoked_certificate_does_not_stand(client, monkeypatch):
    client.erase(client.population.members[0])
    with monkeypatch.context() as patch:
        change_answers(patch, client, "b", lambda scores: scores + 1)
        client.recheck()
    assert "not the 20 people" in " ".join(membership(client))
    assert "the holder of copy was blamed in a re-check" in " ".join(blame(client))
