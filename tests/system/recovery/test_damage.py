"""One file of a party's is damaged. The harm stays there, is named, and is blamed on nobody else."""

import threading

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from expunge.errors import InputError
from expunge.runtime.keys.identity import save_key
from expunge.v1.controller_pb2 import RequestId
from expunge.vocabulary import Exemption
from mishaps import (
    MODELS,
    SMALL,
    assert_certified,
    assert_nobody_is_blamed,
    assert_serves,
    eventually,
    spoil,
    troubles,
)
from oracles import assert_trained_on, openable, query, without
from simulations import trained, verdicts


def damage(client, party, sql, *values, folder="blobs"):
    """Spoil the blob that a query names, while its party is stopped."""
    client.fleet.stop(party)
    home = client.folder.party(party)
    spoil(home / folder / query(home, sql, *values)[0][0])
    client.fleet.start(party)


@pytest.mark.parametrize("folder", ["keys", "blobs"])
def test_under_q1_a_damaged_model_or_snapshot_is_mended(tmp_path, folder):
    with trained(
        tmp_path,
        models=[*MODELS, {"name": "logistic", "kind": "logistic", "settings": {"drift_budget": 100}}],
        **SMALL,
    ) as client:
        requests = [client.erase(client.population.members[0])]
        for model in ("model", "logistic"):
            damage(client, "a", "select blob from holdings where model = ?", model, folder=folder)
            eventually(lambda: client.recheck() == [] and not troubles(client)["a"].blocking)
            damage(client, "auditor", "select snapshot from models where name = ?", model, folder=folder)
            eventually(lambda: client.recheck() == [])
        damage(client, "b", "select blob from holdings", folder=folder)
        assert_serves(client, without(client, client.population.members[0]))
        assert_nobody_is_blamed(client)
        assert_certified(client, requests)
        assert {party: t.blocking for party, t in troubles(client).items()} == dict.fromkeys(
            ("a", "auditor", "b"), False
        )
        assert set(verdicts(client.erase(client.population.members[1])).values()) == {"verified"}
        assert_trained_on(client, "model", client.population.members[2:])


@pytest.mark.parametrize(
    ("party", "sql"),
    [
        ("a", "select blob from holdings where model = 'lost'"),
        ("auditor", "select snapshot from models where name = 'lost'"),
    ],
)
def test_a_model_that_cannot_be_mended_holds_up_only_its_own_purpose_and_can_be_retired(tmp_path, party, sql):
    models = [{"name": "lost", "audit": "q2", "purpose": "other"}, {"name": "model"}]
    with trained(
        tmp_path, models=models, purposes=[{"name": "training"}, {"name": "other"}], **SMALL
    ) as client:
        first, second, third = client.population.members[:3]
        earlier = client.erase(first)
        damage(client, party, sql, folder="keys")
        client.wait_seconds = 1
        assert eventually(client.recheck) == ["lost"]
        assert eventually(lambda: troubles(client).get(party)).blocking
        waiting = client.erase(second)
        assert (waiting.state, client.erase(third, purposes=["training"]).state) == ("waiting", "erased")
        assert_nobody_is_blamed(client)

        client.change_model("lost", "retire")
        client.settle()
        assert verdicts(client.request(waiting.request_id)) == {"lost": "retired", "model": "verified"}
        assert_certified(client, [earlier])
        assert len(list((client.folder.party(party) / "keys").iterdir())) == 1
        eventually(lambda: not troubles(client)[party].blocking)


def test_one_bad_snapshot_does_not_end_the_checks_of_other_models(tmp_path):
    processors = [{"name": "a"}, {"name": "b", "cheat": "rolls-back"}]
    models = [{"name": "first", "audit": "q2"}, {"name": "second", "holder": "b"}]
    with trained(tmp_path, models=models, **SMALL | {"processors": processors}) as client:
        client.erase(client.population.members[0])
        damage(client, "auditor", "select snapshot from models where name = 'first'")
        client.wait_seconds = 2
        assert eventually(client.recheck) == ["first"]
        client.settle()
        assert [bool(model.failure) for model in client.register().models] == [False, True]


@pytest.mark.parametrize("down", ["auditor", "a"], ids=["before admission", "in an open change"])
def test_one_bad_envelope_holds_up_only_its_own_request(tmp_path, down):
    with trained(tmp_path, **SMALL) as client:
        unlucky, other = client.population.members[:2]
        client.fleet.stop(down)
        bad, good = (client.request_erasure(subject) for subject in (unlucky, other))
        client.settle()
        damage(client, "controller", "select envelope from requests where request_id = ?", bad.request_id)
        client.fleet.start()
        client.settle()
        assert [client.request(r.request_id).state for r in (bad, good)] == ["waiting", "erased"]
        assert bad.request_id in troubles(client)["controller"].text
        assert client.erase(unlucky).state == client.request(bad.request_id).state == "erased"
        assert_trained_on(client, "model", without(client, unlucky, other))
        assert_nobody_is_blamed(client)


def test_damaged_escrow_and_a_damaged_reason_stop_no_erasure(tmp_path):
    with trained(tmp_path, escrow=True, **SMALL) as client:
        held, subject = client.population.members[:2]
        client.hold(held, Exemption.LEGAL_CLAIMS, "a claim")
        damage(client, "controller", "select blob from shelves")
        damage(client, "controller", "select reason from holds")
        assert (client.erase(subject).state, client.erase(held).state) == ("erased", "refused")
        named = " ".join(trouble.text for trouble in client.register().troubles)
        assert "escrow of 24 subjects" in named and "the hold itself stands" in named
        assert not any(b"escrow" in data for data in openable(client.folder.party("controller")).values())


def test_a_party_whose_key_is_not_its_own_does_not_start(tmp_path):
    with trained(tmp_path, **SMALL) as client:
        client.fleet.stop("auditor")
        (key := client.folder.party("auditor") / "identity" / "envelope.key").unlink()
        save_key(key, X25519PrivateKey.generate())
        with pytest.raises(InputError, match=r"envelope\.key is not the key"):
            client.fleet.start("auditor")


def test_calls_that_wait_for_a_request_do_not_freeze_the_controller(tmp_path):
    with trained(tmp_path, **SMALL) as client:
        waiting = client.erase(client.population.members[0], by_controller=True)
        requests = client.fleet.servers["controller"].servicer.engine.requests
        view, arrived, release = requests.view, threading.Semaphore(0), threading.Event()

        def view_once_released(request_id, wait=0):
            if wait:
                arrived.release()
                release.wait()
            return view(request_id)

        requests.view = view_once_released
        asked = RequestId(request_id=waiting.request_id, wait=True)
        calls = [client.subject.controller.stub.GetRequest.future(asked) for _ in range(100)]
        try:
            assert all(arrived.acquire(timeout=30) for _ in calls)
            assert client.erase(client.population.members[1]).state == "erased"
        finally:
            release.set()
        assert {call.result().state for call in calls} == {"waiting"}
