"""Signatures, against OpenSSL, which made those of the first release."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge.evidence.signing import Signer, is_valid

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PUBLIC, DATA = KEY.public_key().public_bytes_raw(), b"a statement"
SIGNATURE = KEY.sign(DATA)
NEUTRAL = (1).to_bytes(32, "little")


@pytest.mark.parametrize("key", [KEY, bytes(range(32))])
def test_keys_and_signatures_are_those_of_openssl(key):
    signer = Signer("", key)
    assert (signer.public_key, signer.signature(DATA)) == (PUBLIC, SIGNATURE)
    assert signer.private_key == signer.key.private_bytes_raw() == KEY.private_bytes_raw()
    assert is_valid(PUBLIC, SIGNATURE, DATA)


@pytest.mark.parametrize(
    ("public_key", "signature", "data"),
    [
        (PUBLIC, SIGNATURE, DATA + b"."),
        (PUBLIC, SIGNATURE[::-1], DATA),
        (PUBLIC, SIGNATURE + DATA[:1], DATA[1:]),
        (PUBLIC, SIGNATURE[:-1], SIGNATURE[-1:] + DATA),
        (PUBLIC, b"", b""),
        (PUBLIC + b"\0", SIGNATURE, DATA),
        (PUBLIC[:-1], SIGNATURE, DATA),
        (b"", SIGNATURE, DATA),
        (NEUTRAL, NEUTRAL + bytes(32), DATA),
    ],
)
def test_anything_else_is_not_valid(public_key, signature, data):
    assert not is_valid(public_key, signature, data)
