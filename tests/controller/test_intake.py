"""Taking in a request, when the transaction that it shares with others has to be repeated."""

from simulations import trained


def test_a_request_whose_commit_is_repeated_is_stored_and_journalled_once(tmp_path, monkeypatch):
    with trained(tmp_path, data={"limit": 20}) as client:
        party, states = client.fleet.servers["controller"].party, []
        shared = party.store.shared
        monkeypatch.setattr(party.store, "shared", lambda work: [shared(work), shared(work)][1])
        monkeypatch.setattr(party.journal, "listener", lambda event, facts: states.append(facts.get("state")))
        assert client.erase(client.population.members[0]).state == "erased"
        assert len(client.requests()) == states.count("waiting") == 1
