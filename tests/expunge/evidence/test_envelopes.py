import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence import envelopes
from expunge.v1.data_pb2 import Opening, Records

KEY = X25519PrivateKey.generate()
OPENING = Opening(pseudonym="p", salt=bytes(32), records=Records(steps=b"\1\0", labels=["secret"]))


def sealed(opening=OPENING):
    public_key = KEY.public_key().public_bytes_raw()
    return envelopes.encrypt(opening, context="request", model="m", recipient="r", public_key=public_key)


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


def labelled(labels, steps):
    return Opening(pseudonym="p" * 32, salt=bytes(32), records=Records(steps=bytes(steps), labels=labels))


@pytest.mark.parametrize("rows", [1, 3, 300])
@pytest.mark.parametrize("steps", [2, 100, 16_350])
@pytest.mark.parametrize("lengths", [range(1, 65), range(65, 257)])
def test_the_length_of_an_envelope_does_not_show_its_labels(rows, steps, lengths):
    assert len({len(sealed(labelled(["x" * n] * rows, steps)).ciphertext) for n in lengths}) == 1


def test_padding_keeps_the_largest_subject_within_the_limit():
    opening = labelled(["x"] * 100_000, limits.SUBJECT_BYTES - 300_000)
    assert len((envelope := sealed(opening)).ciphertext) <= limits.ENVELOPE_BYTES
    assert envelopes.decrypt(envelope, model="m", recipient="r", private_key=KEY) == opening
