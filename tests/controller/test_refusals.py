"""What is refused changes nothing."""

import numpy as np
import pytest

from expunge.client.subject import submission
from expunge.errors import ExpungeError, Reason
from expunge.protocol import wire
from expunge.v1 import Model, ModelSpec, NewModel
from expunge.v1 import controller_pb2 as pb
from expunge.v1.auditor_pb2 import Envelopes, OpenRequest
from expunge.v1.data_pb2 import Empty, Envelope
from expunge.v1.processor_pb2 import ModelName, Shown
from expunge.v1.statements_pb2 import ErasureRequest, Order
from expunge.vocabulary import Right
from expunge_operator.plan import GrantPlan
from oracles import assert_trained_on, openable, without
from simulations import started, trained


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with trained(tmp_path_factory.mktemp("run"), data={"holdout": 0.1}) as client:
        yield client


@pytest.fixture
def subject(client):
    """Someone who is still in the model, for a test after which nothing may have changed."""

    def everything():
        client.settle()
        bases = client.exercise(chosen, Right.ACCESS).bases
        return list(bases), client.log(), [openable(client.folder.party(name)) for name in client.fleet.names]

    chosen = client.population.members[-1]
    before = everything()
    yield chosen
    assert everything() == before


def made_by(client, kit, pseudonym=None):
    return submission(
        client.folder.directory, kit.signer, pseudonym or kit.pseudonym, client.kits.opening(kit)
    )


def outcome(client, request):
    client.settle()
    return client.request(request.request_id)


def test_another_persons_kit(client, subject):
    other = client.folder.kit(client.population.members[-2])
    with pytest.raises(ExpungeError) as refusal:
        client.submit(made_by(client, other, client.pseudonym(subject)))
    assert refusal.value.reason is Reason.BAD_SIGNATURE


def test_callers_in_the_wrong_role(client, subject):
    order = ErasureRequest(pseudonym=client.pseudonym(subject), ground="unlawful")
    processor = client.fleet.servers["a"].party.peers
    for call in (
        lambda: client.subject.controller.call(lambda s: s.OrderErasure, order),
        lambda: processor.controller.call(lambda s: s.OrderErasure, order),
        lambda: client.customer.controller.call(
            lambda s: s.ChangeModel, pb.ModelChange(model="model", change="retire")
        ),
        lambda: client.customer.processor("a").bulk(lambda s: s.Show, ModelName(model="model"), Shown),
        lambda: client.operator.processor("a").bulk(lambda s: s.Apply, Empty(), Empty),
        lambda: processor.auditor.bulk(lambda s: s.Certify, Empty(), Empty),
    ):
        with pytest.raises(ExpungeError) as refusal:
            call()
        assert refusal.value.reason is Reason.WRONG_ROLE


def test_an_erasures_envelope_cannot_put_its_subject_back(tmp_path):
    with trained(tmp_path, data={"limit": 20}) as client:
        kit = client.folder.kit(client.population.members[0])
        request = outcome(client, client.submit(made := made_by(client, kit)))
        controller = client.fleet.servers["controller"].servicer
        engine, peers = controller.engine, controller.party.peers
        join = Order(change_id="back", action="join", pseudonyms=[kit.pseudonym])
        reused = Envelope(pseudonym=kit.pseudonym, context=request.request_id, ciphertext=made.ciphertext)
        asked = OpenRequest(order=engine.orders.sign(engine.lineage.get("model"), join), envelopes=[reused])
        with pytest.raises(ExpungeError) as refusal:
            peers.auditor.bulk(lambda stub: stub.OpenChange, asked, Envelopes)
        assert refusal.value.reason is Reason.BAD_ENVELOPE


def test_nothing_is_subtracted_twice(client):
    subject = client.population.members[0]
    kit = client.folder.kit(subject)
    made = made_by(client, kit)
    first = outcome(client, client.submit(made))
    assert first.state == "erased"
    assert outcome(client, client.submit(made)) == first
    again = outcome(client, client.submit(made_by(client, kit)))
    assert (again.state, again.reason) == ("refused", "the subject was erased already")
    assert_trained_on(client, "model", without(client, subject))
    assert len(client.log()) == 1

    client.consent([subject])
    client.change_model("model", "join")
    client.settle()
    client.delete_records()
    assert outcome(client, client.submit(made)) == first
    assert_trained_on(client, "model", without(client))


def test_the_controller_refuses_a_given_array_that_the_kind_does_not_declare(tmp_path):
    with started(tmp_path) as stage:
        stage.client.grant(GrantPlan(to="a"))
        spec = ModelSpec(
            name="m", purpose="training", holder="a", relation="trained", kind="exact", audit="q1"
        )
        spec.sites.append("a")
        new = NewModel(spec=spec, given=wire.pack_arrays({"prior": np.ones(3)}))
        with pytest.raises(ExpungeError, match="takes no given array 'prior'"):
            stage.client.operator.controller.bulk(lambda stub: stub.CreateModel, new, Model)
        assert not stage.client.register().models
