"""No model is silently trained on fewer people than have a basis for it."""

import pytest

from expunge.errors import ExpungeError
from expunge.v1 import Awaited
from expunge_controller.models import drafted_settings
from expunge_controller.subjects.record_store import RAW, RecordStore
from expunge_operator.plan import ModelPlan
from simulations import trained

DATA = {"limit": 20, "late": ["1", "2"]}


def test_training_after_deletion_is_refused_until_everyone_has_sent_their_records_again(tmp_path):
    with trained(tmp_path, data=DATA) as client:
        client.consent(["1", "2"])
        with pytest.raises(ExpungeError, match=r"records of 18 of the 20 subjects .* deleted.* only 2"):
            client.create_model(ModelPlan(name="second"))
        assert [model.spec.name for model in client.register().models] == ["model"]

        client.consent(client.population.members)
        client.create_model(ModelPlan(name="second"))
        client.settle()
        assert (client.model("second").state, client.model("second").subjects) == ("serving", 20)


def test_an_order_that_a_deletion_overtakes_is_refused_and_uses_up_no_name(tmp_path, monkeypatch):
    with trained(tmp_path, data=DATA, models=[], keep_records=True) as client:

        def draft(*arguments):
            client.delete_records()
            return {}

        monkeypatch.setattr(drafted_settings, "draft", draft)
        with pytest.raises(ExpungeError, match="deleted while m was being ordered"):
            client.create_model(ModelPlan(name="m"))
        assert not client.register().models


def test_a_pending_model_does_not_go_on_without_records_that_have_gone(tmp_path):
    with trained(tmp_path, data=DATA, models=[], keep_records=True) as client:
        client.fleet.stop("a")
        client.create_model(ModelPlan(name="m"))
        with client.fleet.servers["controller"].party.store.transaction() as tx:
            RAW.remove(tx, [client.pseudonym(client.population.members[0])])
        client.fleet.start("a")
        client.settle()
        assert client.model("m").state == "retired"
        assert "records of 1 of the 18 subjects" in client.model("m").reason


def test_a_pending_model_waits_for_damaged_records(tmp_path, monkeypatch):
    with trained(tmp_path, data=DATA, models=[], keep_records=True) as client:
        with monkeypatch.context() as patch:
            patch.setattr(RecordStore, "pages", lambda self, store, pseudonyms: ())
            client.create_model(ModelPlan(name="m"))
            client.operator.controller.call(lambda stub: stub.Settle, Awaited())
            assert client.model("m").state == "pending"
            assert "cannot find the raw records of 18 subjects" in client.model("m").reason
        client.settle()
        assert (client.model("m").state, client.model("m").subjects) == ("serving", 18)


def test_a_join_says_how_many_it_had_to_leave_out(tmp_path):
    with trained(tmp_path, data=DATA) as client:
        client.consent(["1"])
        client.delete_records()
        client.consent(["2"])
        client.change_model("model", "join")
        client.settle()
        assert client.model("model").subjects == 19
        assert "could not join" in client.model("model").reason
