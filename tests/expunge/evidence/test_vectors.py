"""The public test vectors of RFC 6962, DSSE and signed notes."""

import json
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from expunge.errors import ExpungeError
from expunge.evidence import checkpoints, dsse, merkle
from real_data import require


def vectors(name):
    return json.loads(require(f"vectors/{name}.json").read_text())


def refused(check, *arguments):
    try:
        check(*arguments)
    except ExpungeError:
        return True
    return False


def test_roots():
    given = vectors("rfc6962_roots")
    leaves = [merkle.leaf_hash(bytes.fromhex(leaf)) for leaf in given["leaves_hex"]]
    for size, root in enumerate(given["roots_hex_by_size"]):
        assert merkle.root(leaves[:size]).hex() == merkle.Tree(leaves[:size]).root().hex() == root


def test_inclusion_proofs():
    cases = vectors("rfc6962_inclusion")
    assert len(cases) == 98
    for case in cases:
        leaf, root, proof = (
            b64decode(case["leafHash"]),
            b64decode(case["root"]),
            list(map(b64decode, case["proof"] or ())),
        )
        assert (
            refused(merkle.verify_inclusion, leaf, case["leafIdx"], case["treeSize"], proof, root)
            == case["wantErr"]
        ), case


def test_consistency_proofs():
    cases = vectors("rfc6962_consistency")
    assert len(cases) == 98
    for case in cases:
        roots, proof = (
            (b64decode(case[key]) for key in ("root1", "root2")),
            list(map(b64decode, case["proof"] or ())),
        )
        assert (
            refused(merkle.verify_consistency, case["size1"], case["size2"], proof, *roots) == case["wantErr"]
        ), case


def test_dsse():
    given = vectors("dsse")
    envelope = dsse.Envelope.model_validate_json(json.dumps(given["envelope"]))
    assert envelope.signed_bytes == given["pae"].encode()
    assert json.loads(envelope.model_dump_json()) == given["envelope"]
    x, y = (int(given["key_decimal"][name]) for name in "XY")
    raw = envelope.signatures[0].sig
    signature = utils.encode_dss_signature(int.from_bytes(raw[:32]), int.from_bytes(raw[32:]))
    key = ec.EllipticCurvePublicNumbers(x, y, ec.SECP256R1()).public_key()
    key.verify(signature, envelope.signed_bytes, ec.ECDSA(hashes.SHA256()))


def test_signed_note():
    given = vectors("signed_note")["signed_note"]
    name, key_id, encoded = given["vkey"].split("+", 2)
    key = b64decode(encoded)[1:]
    assert checkpoints.key_id(name, key).hex() == key_id
    assert checkpoints.open_note(given["note"], name, [key]) == "This is an example message.\n"
    assert refused(checkpoints.open_note, given["note"].replace("This", "That"), name, [key])
    assert refused(checkpoints.open_note, given["note"], "example.com/bar", [key])


def test_checkpoint():
    text, signatures = checkpoints.split_note(vectors("signed_note")["checkpoint_parse_only"]["note"])
    checkpoint = checkpoints.Checkpoint.parse(text)
    assert (checkpoint.origin, checkpoint.size) == (signatures[0][0], 20852163)
    assert checkpoint.root == b64decode("CsUYapGGPo4dkMgIAUqom/Xajj7h2fB2MPA3j2jxq2I=")
    with pytest.raises(ExpungeError):
        checkpoints.Checkpoint.parse(text.replace("\n208", "\n0208"))
