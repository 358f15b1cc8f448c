"""Who can open escrow, and with what."""

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes, escrow
from expunge.evidence.commitments import merge_parts

AUDITOR, NORTH, SOUTH = (X25519PrivateKey.generate() for _ in range(3))
WHO = "a" * 32


def public(key):
    return key.public_key().public_bytes_raw()


def opening(label="yes"):
    return pb.Opening(pseudonym=WHO, salt=bytes(32), records=pb.Records(steps=b"\1\0" * 9, labels=[label]))


def escrowed(label="yes", reader="north"):
    return escrow.encrypt(opening(label), reader=reader, sequence=7, auditor_key=public(AUDITOR))


def released(part, ciphertext=None):
    keys = escrow.release(
        {WHO: escrow.unwrap(WHO, part.key, AUDITOR)}, reader="north", public_key=public(NORTH)
    )
    return pb.ReleasedEscrow(keys=keys, ciphertexts={WHO: ciphertext or part.ciphertext})


def test_a_released_key_opens_its_part_for_its_reader_alone():
    part = escrowed()
    assert escrow.read(released(part), reader="north", private_key=NORTH) == {WHO: opening()}
    assert escrow.read(released(part, escrowed().ciphertext), reader="north", private_key=NORTH) == {}
    with pytest.raises(ExpungeError, match="another party's"):
        escrow.read(released(part), reader="north", private_key=SOUTH)


@pytest.mark.parametrize("change", [{"reader": "controller"}, {"sequence": 8}, {"ciphertext": b"x" * 80}])
def test_nothing_in_a_wrap_can_be_changed(change):
    (wrapped := escrowed().key).MergeFrom(pb.WrappedKey(**change))
    with pytest.raises(ExpungeError) as refused:
        escrow.unwrap(WHO, wrapped, AUDITOR)
    assert refused.value.reason is Reason.BAD_ENVELOPE


def test_a_key_is_not_unwrapped_under_another_pseudonym():
    with pytest.raises(ExpungeError, match="another subject"):
        escrow.unwrap("b" * 32, escrowed().key, AUDITOR)


def test_the_auditor_opens_every_part_to_erase_but_not_under_the_name_of_a_change():
    envelope = escrow.envelope_of(WHO, [escrowed("yes"), escrowed("no", "south")])
    assert escrow.decrypt(envelope, AUDITOR) == merge_parts([opening("yes"), opening("no")])
    envelope.context = "a join"
    with pytest.raises(ExpungeError, match="only escrow"):
        escrow.decrypt(envelope, AUDITOR)


def test_its_length_does_not_show_the_label():
    assert len(escrowed("no").ciphertext) == len(escrowed("a much longer label").ciphertext)


def test_nobody_can_be_made_to_write_the_first_form():
    with pytest.raises(InputError, match="called escrow"):
        envelopes.encrypt(opening(), context="escrow", model="", recipient="a", public_key=public(AUDITOR))
