import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from expunge.errors import ExpungeError, Reason
from expunge.evidence import envelopes
from expunge.v1.data_pb2 import Opening, Records

KEY = X25519PrivateKey.generate()
OPENING = Opening(pseudonym="p", salt=bytes(32), records=Records(steps=b"\1\0", labels=["secret"]))


def sealed():
    public_key = KEY.public_key().public_bytes_raw()
    return envelopes.encrypt(OPENING, context="request", model="m", recipient="r", public_key=public_key)


def test_only_its_recipient_reads_an_envelope():
    assert b"secret" not in sealed().ciphertext
    assert envelopes.decrypt(sealed(), model="m", recipient="r", private_key=KEY) == OPENING


@pytest.mark.parametrize(
    "changed", ["context", "pseudonym", "model", "recipient", "private_key", "ciphertext"]
)
def test_an_envelope_is_bound_to_everything_that_it_names(changed):
    envelope, given = sealed(), {"model": "m", "recipient": "r", "private_key": KEY}
    if changed in given:
        given[changed] = X25519PrivateKey.generate() if changed == "private_key" else "other"
    else:
        setattr(envelope, changed, getattr(envelope, changed)[:-1])
    with pytest.raises(ExpungeError) as refusal:
        envelopes.decrypt(envelope, **given)
    assert refusal.value.reason is Reason.BAD_ENVELOPE
