"""Independent work runs independently, and nothing is lost by that."""

import threading
from contextlib import contextmanager
from unittest import mock

from corrections import SETTINGS, ask, outsiders
from custodians import custodians
from expunge.errors import ExpungeError, Reason
from expunge.v1 import Awaited
from expunge.vocabulary import Right
from expunge_controller import awaiting, engine, lineage_work
from expunge_operator.plan import ModelPlan
from mishaps import assert_nobody_is_blamed, eventually, troubles
from oracles import assert_trained_on, without
from simulations import trained, verdicts

KEEPING = SETTINGS | {"models": [], "keep_records": True}
DOWN = ExpungeError(Reason.UNAVAILABLE, "it is down")
ONE_COLUMN = {"columns": [{"type": "number", "name": "worst radius", "low": 10, "high": 25}]}


def engine_of(client):
    return client.fleet.servers["controller"].servicer.engine


@contextmanager
def held(owner, name):
    """Calls of a method wait until the block ends. Yields what waits until one has come."""
    arrived, released, method = threading.Event(), threading.Event(), getattr(owner, name)

    def wait(*arguments):
        arrived.set()
        released.wait()
        return method(*arguments)

    with mock.patch.object(owner, name, wait):
        try:
            yield lambda: eventually(arrived.is_set)
        finally:
            released.set()


def held_call(client, party, method):
    return held(client.fleet.servers[party].servicer, method)


def swept(client):
    """Wait until the controller has reviewed every request, but for no worker."""
    eventually(lambda: engine_of(client).settle(10, lambda task: False))


def certified(client, request_id):
    eventually(lambda: client.request(request_id, wait=True).certificate)
    return client.request(request_id)


def is_settled(client, model):
    """Whether a command that waits for this model would end within a second."""
    return awaiting.settle(engine_of(client), Awaited(only=True, models=[model]), 1).settled


def test_a_request_ends_while_any_call_to_a_processor_that_it_does_not_concern_is_held(tmp_path):
    with custodians(tmp_path, both=False, recheck_seconds=3600) as sites:
        client, north, south = sites.client, *(iter([row[0] for row in own]) for own in sites.rows.values())
        sites.enrol()
        for site in sites.rows:
            sites.train(site, holder=site, sites=[site])
        for method in ("SupplyRecords", "Apply", "DestroyRecords", "Notify", "Train"):
            with held_call(client, "south", method) as arrival:
                if method == "Train":
                    client.retrain("south")
                waiting = sites.ask(next(south))
                arrival()
                request = certified(client, sites.ask(next(north)))
                assert verdicts(request) == {"north": "verified", "south": "not-in-model"}
                assert not engine_of(client).settle(0.01)
                if method != "Notify":
                    swept(client)
                    assert client.request(waiting).reason == "the request is being carried out"
            assert sites.outcome(waiting).state == "erased"

        # A lineage that nobody has asked to leave is not even looked at.
        work = engine_of(client)._models
        with mock.patch.object(work, "step", wraps=work.step) as step:
            assert sites.erase(next(north)).state == "erased"
        assert {call.args[0].name for call in step.call_args_list} == {"north"}


def test_a_request_ends_while_a_processor_that_only_gets_its_notice_is_held(tmp_path):
    models = [{"name": "model", "holder": "a", "sites": ["a", "b"]}]
    with trained(tmp_path, **SETTINGS | {"models": models}) as client:
        with held_call(client, "b", "Notify") as arrival:
            for subject in client.population.members[:6]:
                certified(client, client.request_erasure(subject).request_id)
            arrival()
            # Nor does a change of schema wait for it.
            with mock.patch.object(engine, "_PAUSE_SECONDS", 30), engine_of(client)._paused():
                assert not engine_of(client).settle(0.01)
        assert_nobody_is_blamed(client)


def test_nobody_is_cleared_or_corrected_while_their_records_are_being_trained_on(tmp_path):
    with trained(tmp_path, **KEEPING) as client:
        ann, bob = client.population.members[:2]
        with held_call(client, "a", "Deliver") as arrival:
            client.create_model(ModelPlan(name="model"))
            arrival()
            asked = [client.request_erasure(ann), ask(client, bob, outsiders(client)[0])]
            swept(client)
            rows = [each.row for each in engine_of(client).requests.with_ids(r.request_id for r in asked)]
            assert [row.phase for row in rows] == ["admitted", "received"]
        client.settle()
        assert [client.request(each.request_id).state for each in asked] == ["erased", "rectified"]
        assert_trained_on(client, "model", without(client, ann))
        assert_nobody_is_blamed(client)


def test_a_second_request_that_replaces_the_records_of_a_change_under_way_does_no_harm(tmp_path):
    with trained(tmp_path, **SETTINGS) as client:
        ann = client.population.members[0]
        with held(engine_of(client).changes, "_erase") as arrival:
            asked = [client.request_erasure(ann)]
            arrival()
            asked.append(client.request_erasure(ann))
            swept(client)
        assert troubles(client) == {}
        assert {client.request(each.request_id).state for each in asked} == {"erased"}


def test_a_certificate_that_is_asked_for_while_a_replica_catches_up_has_not_failed(tmp_path):
    with trained(tmp_path, **SETTINGS) as client:
        ann, bob = client.population.members[:2]
        with mock.patch.object(engine_of(client).closing, "certify", return_value=False):
            correction = ask(client, ann, outsiders(client)[0]).request_id
            eventually(lambda: engine_of(client).requests.any_in("cleared"))
            with held_call(client, "b", "Apply") as arrival:
                client.request_erasure(bob)
                arrival()
                type(closing := engine_of(client).closing).certify(closing)
                request = client.request(correction)
                assert request.state == "waiting" and "copy at b may still hold" in request.reason
                client.fleet.servers["b"].dispatch = mock.Mock(side_effect=DOWN)
            client.request_erasure(client.population.members[2])
            eventually(lambda: client.model("copy").reason)
            type(closing).certify(closing)
            assert client.request(correction).state == "waiting"
            del client.fleet.servers["b"].dispatch
        client.settle()
        assert client.request(correction).state == "rectified"


def test_two_private_models_that_are_trained_at_once_cannot_overspend(tmp_path):
    settings = KEEPING | {"data": {"limit": 10}, "privacy_budget": {"epsilon": 3, "delta": 1e-4}}

    def order(name, epsilon, site):
        plan = {"kind": "private-moments", "settings": {"epsilon": epsilon}, "holder": site}
        client.create_model(ModelPlan(name=name, sites=["a", "b"], **plan))

    with trained(tmp_path, schema=ONE_COLUMN, **settings) as client:
        order("first", 1.2, "a")
        client.settle()
        with held_call(client, "a", "Prepare") as arrival:
            client.retrain("first")
            arrival()
            order("second", 1.2, "b")
            eventually(lambda: "second" in engine_of(client).lineage.in_training)
        client.settle()
        assert client.exercise(client.population.members[0], Right.ACCESS).epsilon_spent == 2.4
        assert ["overspend" in client.model(name).reason for name in ("first", "second")].count(True) == 1


def test_a_private_model_waits_only_until_an_earlier_one_is_charged_and_so_does_its_command(tmp_path):
    def order(name, site):
        plan = {"kind": "private-moments", "settings": {"epsilon": 0.5}, "holder": site, "sites": [site]}
        client.create_model(ModelPlan(name=name, **plan))

    with trained(tmp_path, schema=ONE_COLUMN, **KEEPING | {"data": {"limit": 10}}) as client:
        with held_call(client, "a", "Train") as fitting:
            with held_call(client, "a", "Deliver") as delivering:
                order("first", "a")
                delivering()
                order("second", "b")
                assert not is_settled(client, "second") and client.model("second").state == "pending"
            fitting()
            eventually(lambda: client.model("second").state == "serving")
        assert_nobody_is_blamed(client)

        # Nor does a command end because the engine is stopping.
        engine_of(client)._workers.stopping = True
        order("third", "a")
        assert not is_settled(client, "third")


def test_no_request_waits_for_the_turn_of_a_retraining_that_the_operator_ordered(tmp_path, monkeypatch):
    monkeypatch.setattr(lineage_work, "TRAININGS", 1)
    models = [
        {"name": "long", "holder": "a", "sites": ["a"]},
        {"name": "next", "holder": "b", "sites": ["b"]},
        {"name": "tree", "holder": "b", "sites": ["b"], "kind": "sklearn.tree:DecisionTreeClassifier"},
    ]
    with trained(tmp_path, **KEEPING | {"models": models}) as client:
        ann = next(subject for subject, site in client.population.sites.items() if site == "b")
        with held_call(client, "a", "Train") as arrival:
            client.retrain("long")
            arrival()
            client.retrain("next")
            request = certified(client, client.request_erasure(ann).request_id)
            assert verdicts(request) == {"long": "not-in-model", "next": "verified", "tree": "retrained"}
            assert client.model("next").retraining and not is_settled(client, "next")
        client.wait_for(models=["next"])
        assert client.model("next").spec.generation == 1
        assert_nobody_is_blamed(client)


def test_a_silent_source_takes_none_of_the_turns_of_its_replicas_holder(tmp_path, monkeypatch):
    monkeypatch.setattr(lineage_work, "HOLDER_ORDERS", 1)
    models = [{"name": site, "holder": site, "sites": [site]} for site in "ab"]
    with trained(tmp_path, **SETTINGS | {"models": models}) as client:
        ann = next(subject for subject, site in client.population.sites.items() if site == "b")
        with held_call(client, "a", "Copy") as arrival:
            client.create_model(ModelPlan(name="copy", holder="b", source="a", relation="replica"))
            arrival()
            assert verdicts(certified(client, client.request_erasure(ann).request_id))["b"] == "verified"


def test_a_request_needs_no_sweep_beside_a_held_model_of_its_subject_for_another_purpose(
    tmp_path, monkeypatch
):
    models = [{"name": name, "holder": name, "purpose": name} for name in "ab"]
    with trained(
        tmp_path, purposes=[{"name": "a"}, {"name": "b"}], **SETTINGS | {"models": models}
    ) as client:
        ann, bob = client.population.members[:2]
        with held_call(client, "a", "Apply") as arrival:
            client.request_erasure(bob, purposes=["a"])
            arrival()
            monkeypatch.setattr(engine, "TICK_SECONDS", 3600)
            swept(client)
            # The only admitted requests are of members of the held model.
            request = certified(client, client.request_erasure(ann, purposes=["b"]).request_id)
            assert verdicts(request) == {"b": "verified"}
