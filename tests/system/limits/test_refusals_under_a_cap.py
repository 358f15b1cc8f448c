"""Oversized and malformed calls get their typed refusal, and leave every service up and unchanged."""

import copy
import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from expunge import limits
from expunge.client.subject import submission
from expunge.errors import ExpungeError
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.runtime.config import CONFIG
from expunge.v1.data_pb2 import Array, Chunk, Empty, Envelope
from expunge.v1.processor_pb2 import Round
from expunge.v1.statements_pb2 import Chain, Order
from expunge_sim.invariants.requests import violations

MEGABYTE = Chunk(data=bytes(limits.MIB)).SerializeToString()


@pytest.fixture
def unchanged(target):
    before = target.state()
    yield target
    assert target.state() == before


def request_of(target, method):
    return copy.deepcopy(target.examples[method].request)


def reordered(target, method, **changes):
    """The example of a call, with its order made a new one and signed again."""
    request = request_of(target, method)
    order = peek(request.order, Order)
    for name in changes:
        order.ClearField(name)
    order.MergeFrom(Order(change_id="new", **changes))
    request.order.CopyFrom(target.signers["controller"].sign(order))
    return request


def test_bytes_that_are_no_message(unchanged):
    rng = random.Random(0)
    for method, example in unchanged.examples.items():
        good = example.request.SerializeToString()
        for garbage in (b"\xff" * 64, b"\0" + rng.randbytes(500), good + b"\x0a\x7f", b"\x7b" * 100_000):
            assert unchanged.send(method, garbage) == "BAD_INPUT", method
            assert unchanged.send_frames(method, [garbage]) == "BAD_INPUT", method


def test_a_message_over_the_limit(unchanged):
    for method in unchanged.examples:
        assert unchanged.send_frames(method, [bytes(limits.MESSAGE_BYTES + 1)]) == "TOO_LARGE", method


@pytest.mark.parametrize("method", ["CreateModel", "Certify"])
def test_a_stream_that_never_ends(unchanged, method):
    assert unchanged.send_frames(method, itertools.repeat(MEGABYTE)) == "TOO_LARGE"


def test_many_such_streams_at_once(unchanged):
    with ThreadPoolExecutor(8) as pool:
        reasons = set(
            pool.map(lambda _: unchanged.send_frames("Apply", itertools.repeat(MEGABYTE)), range(8))
        )
    assert {"TOO_LARGE"} <= reasons <= {"TOO_LARGE", "RATE_LIMITED"}


@pytest.mark.parametrize(("method", "empty"), [("Apply", b"\x1a\0"), ("CheckRecords", b"\x0a\0")])
def test_a_message_of_millions_of_empty_parts(unchanged, method, empty):
    """Each takes two bytes to send, and some thirty times that to hold."""
    assert unchanged.send(method, empty * (40 * limits.MIB)) == "TOO_LARGE"


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        *((wire.pack_array(np.array([1.0, bad])), "BAD_INPUT") for bad in (math.nan, math.inf, -math.inf)),
        (Array(shape=[2**32 - 1] * 4), "TOO_LARGE"),
        (Array(shape=[1] * 1_000, data=bytes(8)), "TOO_LARGE"),
        (Array(shape=[40_000_000, 40_000_000, 0]), "BAD_INPUT"),
        (Array(shape=[40_000, 40_000], data=bytes(8)), "BAD_INPUT"),
    ],
)
def test_impossible_arrays(unchanged, array, reason):
    new = request_of(unchanged, "CreateModel")
    spec = peek(request_of(unchanged, "Train").order, Order).model
    new.spec.name = spec.name = "another"
    for method, request in (("CreateModel", new), ("Train", reordered(unchanged, "Train", model=spec))):
        request.given["start"].CopyFrom(array)
        assert unchanged.send(method, request) == reason


@pytest.mark.parametrize("l2", [math.nan, math.inf, -math.inf, 0])
def test_a_setting_that_is_no_positive_number(unchanged, l2):
    new = request_of(unchanged, "CreateModel")
    new.spec.name, new.spec.settings["l2"] = "another", l2
    assert unchanged.send("CreateModel", new) == "BAD_INPUT"


def test_too_many_features_or_rows(unchanged):
    spec = peek(request_of(unchanged, "Train").order, Order).model
    spec.name, spec.layout[0].size = "another", 2**32 - 1
    for method in ("Deliver", "Train"):
        assert unchanged.send(method, reordered(unchanged, method, model=spec)) == "TOO_LARGE"
    query = request_of(unchanged, "Predict")
    query.steps = wire.pack_encoded(unchanged.client.population.encoded[[0] * (limits.PREDICTION_ROWS + 1)])
    assert unchanged.send("Predict", query) == "TOO_LARGE"


@pytest.mark.parametrize("ciphertext", [b"", bytes(31), bytes(48), b"\xff" * 500], ids=len)
@pytest.mark.parametrize("method", ["Apply", "OpenChange"])
def test_malformed_envelopes(unchanged, method, ciphertext):
    member = unchanged.client.pseudonym(unchanged.client.population.members[-1])
    request = reordered(unchanged, method, pseudonyms=[member])
    request.ClearField("envelopes")
    request.envelopes.append(Envelope(pseudonym=member, context="new", ciphertext=ciphertext))
    assert unchanged.send(method, request) == "BAD_ENVELOPE"


@pytest.mark.parametrize("links", [limits.CHAIN_DEPTH + 1, 5_000])
@pytest.mark.parametrize("method", ["AcceptGrant", "AuthoriseGrant"])
def test_a_chain_that_is_too_deep(unchanged, method, links):
    assert (
        unchanged.send(method, Chain(links=[request_of(unchanged, method).links[0]] * links)) == "TOO_LARGE"
    )


@pytest.mark.parametrize("method", ["AcceptGrant", "AuthoriseGrant"])
def test_a_chain_too_large_for_the_orders_that_would_carry_it(unchanged, method):
    chain = request_of(unchanged, method)
    chain.links[0].authorisation.payload = bytes(limits.MIB)
    assert unchanged.send(method, chain) == "TOO_LARGE"


def test_a_request_too_large_to_list_or_to_pass_on(unchanged):
    client = unchanged.client
    kit, directory = client.folder.kit(client.population.members[-2]), client.folder.directory
    wordy = submission(directory, kit.signer, kit.pseudonym, None, purposes=["training"] * 100_000)
    assert unchanged.send("RequestErasure", wordy) == "TOO_LARGE"
    heavy = submission(directory, kit.signer, kit.pseudonym, None)
    heavy.ciphertext = bytes(3 * limits.MIB)
    assert unchanged.send("RequestErasure", heavy) == "TOO_LARGE"


def test_a_late_delivery_brings_no_records_back(unchanged):
    delivery, sent = reordered(unchanged, "Deliver"), request_of(unchanged, "Exchange")
    delivery.last, sent.change_id = True, "new"
    # A site that is not prepared answers only if the model is not masked.
    order = peek(delivery.order, Order)
    order.model.masked = False
    delivery.order.CopyFrom(unchanged.signers["controller"].sign(order))
    site = unchanged.examples["Deliver"].party
    as_controller, as_lead = (unchanged.peers[name].processor(site) for name in ("controller", "lab"))
    assert unchanged.send("Deliver", delivery) is None
    assert as_lead.bulk(lambda stub: stub.Exchange, sent, Round).message
    as_controller.call(lambda stub: stub.Release, request_of(unchanged, "Release"))
    assert unchanged.send("Deliver", delivery) == "UNAVAILABLE"
    with pytest.raises(ExpungeError, match="holds no records"):
        as_lead.bulk(lambda stub: stub.Exchange, sent, Round)


def test_the_services_still_erase(target):
    client = target.client
    assert {name: client.fleet.pid(name) for name in target.pids} == target.pids
    assert client.erase(client.population.members[-1]).state == "erased"
    assert violations(client) == []


def test_too_many_calls_a_second_hold_up_only_their_caller(target):
    client = target.client
    config = client.folder.party("lab") / CONFIG
    usual = config.read_text()
    config.write_text(usual.replace(f"calls_per_second = {limits.CALLS_PER_SECOND}", "calls_per_second = 1"))
    client.fleet.stop("lab")
    client.fleet.start("lab")
    config.write_text(usual)
    client.predict("model", client.population.encoded[:1], check=False)
    before = target.state()
    with pytest.raises(ExpungeError) as refusal:
        for _ in range(100):
            client.customer.predict("lab", "model", client.population.encoded[:1])
    assert refusal.value.reason.name == "RATE_LIMITED"
    assert client.operator.processor("lab").call(lambda stub: stub.CheckLog, Empty()).size == len(
        client.log()
    )
    assert target.state() == before
