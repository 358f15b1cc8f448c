"""Whatever our own parsers are given, they return or raise `ExpungeError`."""

import base64
import copy
import json
import math
import tomllib
from contextlib import suppress
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from expunge.client.kits import Kit
from expunge.errors import ExpungeError, InputError
from expunge.evidence import certificates, dsse, envelopes, merkle
from expunge.evidence.checkpoints import Checkpoint, sign_note
from expunge.evidence.commitments import verify_request
from expunge.evidence.grants import verify_chain
from expunge.evidence.signing import Signer, payload_type
from expunge.features.layout import Block, Layout, Shape
from expunge.models.catalogue import KINDS
from expunge.protocol import wire
from expunge.runtime import transport
from expunge.runtime.keys.identity import load_envelope_key, load_signing_key
from expunge.v1 import data_pb2
from expunge.v1.statements_pb2 import Chain, ErasureRequest, Grant, ModelSpec, Signed
from expunge_sim.scenario import Scenario, built_in
from simulations import trained

fuzz = settings(
    max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
sizes = st.sampled_from([0, 1, 2, 3, 2**16, 2**31, 2**32 - 1])
odd_values = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        2**64,
        10**400,
        0.5,
        math.nan,
        math.inf,
        "",
        "\0",
        "é" * 300,
        "NaN",
        [],
        [[]],
        {},
        {"": 1},
    ]
)


@st.composite
def edited(draw, good):
    """Bytes or text with a few slices replaced."""
    filling = st.binary(max_size=6) if isinstance(good, bytes) else st.text("\n\0 —+=A0\ud800", max_size=4)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(good)))
        good = good[:start] + draw(filling) + good[start + draw(st.integers(0, 4)) :]
    return good


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@st.composite
def grafted(draw, good):
    """A JSON or TOML tree with one value replaced or removed."""
    tree = copy.deepcopy(good)
    everywhere = list(places(tree))
    parent, key = everywhere[draw(st.integers(0, len(everywhere) - 1))]
    if draw(st.integers(0, 9)):
        parent[key] = draw(odd_values)
    else:
        del parent[key]
    return tree


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A real certificate, chain, kit and envelope, and the keys that made them."""
    grants = [{"to": "a", "sub_processors": ["b"], "expires_days": 9}, {"from": "a", "to": "b"}]
    plan = {"processors": ("a", "b"), "grants": grants, "models": [{"name": "m", "holder": "b"}]}
    with trained(tmp_path_factory.mktemp("fuzz") / "run", data={"limit": 20}, **plan) as client:
        folder, (first, second, *_) = client.folder, client.population.members
        text = client.erase(first).certificate
    keys = folder.directory.auditor.signing_keys
    return SimpleNamespace(
        folder=folder,
        kit=second,
        kits=client.kits,
        text=text,
        keys=keys,
        verified=certificates.verify(text, keys),
        signers={
            e.name: Signer(e.name, load_signing_key(folder.party(e.name) / "identity" / "signing.key"))
            for e in folder.directory.parties
        },
    )


def signed_as(signer, message_type, payload):
    kind = payload_type(message_type)
    signature = signer.key.sign(dsse.pae(kind, payload))
    return Signed(payload_type=kind, payload=payload, signer=signer.name, signature=signature)


@fuzz
@given(st.lists(sizes, max_size=6), st.lists(st.floats(), max_size=6), st.binary(max_size=1))
def test_arrays(shape, values, rest):
    with suppress(ExpungeError):
        array = wire.unpack_array(data_pb2.Array(shape=shape, data=np.array(values).tobytes() + rest))
        assert array.shape == tuple(shape) and array.ravel().tolist() == values
        assert all(map(math.isfinite, values))


@fuzz
@given(st.lists(st.tuples(st.sampled_from([*Shape, "", "cube"]), sizes), max_size=3), st.data())
def test_layouts_and_records(blocks, data):
    with suppress(ExpungeError):
        assert wire.unpack_layout(data_pb2.Block(shape=shape, size=size) for shape, size in blocks).width
    layout = Layout((Block(Shape.SCALE, 4), Block(Shape.CHOICE, 2), Block(Shape.DENSE, 2)))
    encoded = wire.pack_encoded(layout.synthesise(2, np.random.default_rng(0)))
    good = data_pb2.Records(steps=encoded, labels=["yes", "no"]).SerializeToString()
    with suppress(ExpungeError):
        rows = wire.unpack_rows(wire.decode(data_pb2.Records, data.draw(edited(good))), layout)
        assert len(rows.features) == len(rows.labels) and ((rows.features >= 0) & (rows.features <= 1)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_settings_of_each_kind(kind):
    names = vars(wire.unpack_kind(ModelSpec(kind=kind))).keys() - {"grid"}
    for name in names:
        for value in (math.nan, math.inf, -math.inf):
            with pytest.raises(ExpungeError):
                wire.unpack_kind(ModelSpec(kind=kind, settings={name: value}))
        for value in (-1, 0, 5e-324, 0.5, 1e308):
            with suppress(ExpungeError):
                wire.unpack_kind(ModelSpec(kind=kind, settings={name: value}))


@fuzz
@given(st.data())
def test_notes_and_checkpoints(run, data):
    note = run.verified.note
    with suppress(ExpungeError):
        assert Checkpoint.verify(data.draw(edited(note)), run.keys) == run.verified.checkpoint
    body = data.draw(edited(note.partition("\n\n")[0] + "\n")).replace("\ud800", "")
    with suppress(ExpungeError):
        Checkpoint.verify(
            sign_note(body, run.verified.checkpoint.origin, run.signers["auditor"].key), run.keys
        )


@fuzz
@given(st.data())
def test_a_changed_certificate_is_refused_or_says_the_same(run, data):
    for text in (data.draw(edited(run.text.encode())), json.dumps(data.draw(grafted(json.loads(run.text))))):
        with suppress(ExpungeError):
            assert certificates.verify(text, run.keys).erasure == run.verified.erasure


@fuzz
@given(st.data())
def test_nonsense_that_the_auditor_signed_and_logged(run, data):
    file, key = json.loads(run.text), run.signers["auditor"].key
    payload = json.dumps(data.draw(grafted(json.loads(base64.b64decode(file["payload"]))))).encode()
    signature = dsse.Signature(sig=key.sign(dsse.pae(file["payloadType"], payload)))
    envelope = dsse.Envelope(payload=payload, payloadType=file["payloadType"], signatures=[signature])
    leaf = merkle.leaf_hash(certificates.log_entry("certificate", certificates.digest_of(envelope)).encode())
    log = {"index": 0, "proof": [], "checkpoint": Checkpoint("a.log", 1, leaf).sign(key)}
    with suppress(ExpungeError):
        certificates.verify(json.dumps(envelope.model_dump() | {"log": log}), run.keys)


@fuzz
@given(st.data())
def test_chains(run, data):
    good, keyring = run.verified.erasure.findings[0].chains[0], run.folder.directory.keyring
    grants = verify_chain(good, keyring, now=1)
    with suppress(ExpungeError):
        found = verify_chain(wire.decode(Chain, data.draw(edited(good.SerializeToString()))), keyring, now=1)
        assert found == grants[: len(found)]
    chain = copy.deepcopy(good)
    grant = chain.links[data.draw(st.integers(0, 1))].grant
    grant.CopyFrom(signed_as(run.signers[grant.signer], Grant, data.draw(edited(grant.payload))))
    with suppress(ExpungeError):
        verify_chain(chain, keyring, now=1, proposed=True)


@fuzz
@given(st.data())
def test_requests_and_envelopes(run, data):
    kit, auditor = run.folder.kit(run.kit), run.folder.directory.auditor
    good = ErasureRequest(
        request_id="0" * 32, pseudonym=kit.pseudonym, public_key=kit.signer.public_key, ground="child"
    )
    signed = signed_as(kit.signer, ErasureRequest, data.draw(edited(good.SerializeToString())))
    with suppress(ExpungeError):
        assert verify_request(signed, run.folder.directory.keyring).pseudonym == kit.pseudonym
    opening, bound = data_pb2.Opening(pseudonym=kit.pseudonym), {"model": "", "recipient": auditor.name}
    sealed = envelopes.encrypt(opening, context="c", public_key=auditor.envelope_key, **bound)
    key = load_envelope_key(run.folder.party(auditor.name) / "identity" / "envelope.key")
    with suppress(ExpungeError):
        envelope = wire.decode(data_pb2.Envelope, data.draw(edited(sealed.SerializeToString())))
        assert envelopes.decrypt(envelope, private_key=key, **bound) == opening


@fuzz
@given(st.data())
def test_merkle_proofs(data):
    tree = merkle.Tree(leaves := [merkle.leaf_hash(bytes([n])) for n in range(7)])
    numbers = st.integers(-1, 8) | st.sampled_from([2**63, 2**64 - 1, 10**400])
    first, size = data.draw(numbers), data.draw(numbers)
    nodes = st.sampled_from([b"", *leaves, *tree.inclusion(3), *tree.consistency(3)])
    proof = data.draw(st.sampled_from([tree.inclusion(3), tree.consistency(3)]) | st.lists(nodes, max_size=5))
    with suppress(ExpungeError):
        merkle.verify_inclusion(leaves[3], first, size, proof, tree.root())
        assert (first, proof) == (3, tree.inclusion(3))
    with suppress(ExpungeError):
        merkle.verify_consistency(first, size, proof, merkle.root(leaves[:3]), tree.root())
        assert (first, proof) == (3, tree.consistency(3))


@fuzz
@given(st.data())
def test_kits(run, data):
    good, path = run.folder.kit_path(run.kit).read_bytes(), run.folder.path / "fuzzed.json"
    for text in (data.draw(edited(good)), json.dumps(data.draw(grafted(json.loads(good)))).encode()):
        path.write_bytes(text)
        with suppress(ExpungeError):
            run.kits.opening(Kit.read(path))


@fuzz
@given(st.data())
def test_scenario_files(run, data):
    source = data.draw(st.sampled_from([run.folder.path / "scenario.toml", *built_in().values()]))
    (path := run.folder.path / "fuzzed.toml").write_bytes(data.draw(edited(source.read_bytes())))
    with suppress(ExpungeError):
        Scenario.read(path)
    with suppress(ExpungeError):
        Scenario.parse(data.draw(grafted(tomllib.loads(source.read_text()))), "fuzzed")


@pytest.mark.parametrize("text", ["[" * 100_000, "9" * 100_000, '{"a":' * 100_000], ids=lambda text: text[:5])
def test_deep_nesting_and_endless_numbers(run, text):
    path = run.folder.path / "deep"
    for content, read in (
        (text, Kit.read),
        (text, lambda path: certificates.verify(path.read_bytes(), run.keys)),
        (f"seed = {text}", Scenario.read),
    ):
        path.write_text(content)
        with pytest.raises(ExpungeError):
            read(path)


@fuzz
@given(st.data(), st.sampled_from(grpc.StatusCode))
def test_a_peers_error(data, code):
    [(key, details)] = transport.status_of(InputError("no")).trailing_metadata
    trailers = [(key, data.draw(edited(details)))]
    message = data.draw(st.sampled_from(["no", "x" * 999]))
    error = SimpleNamespace(trailing_metadata=lambda: trailers, code=lambda: code, details=lambda: message)
    assert len(transport.unpack_error(error, "a peer").message) <= 500
