"""Escrow: each part's opening under a key of its own, and that key wrapped to the auditor.

The wrap names the part's *reader*, the party that put it in escrow. The auditor can therefore give the key
back to that party, and to no other, without ever having the records.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import tagged_hash
from expunge.evidence.envelopes import ESCROW, SUITE, joined, padded
from expunge.protocol.messages import decode
from expunge.v1 import Bundle, Envelope, Opening, ReleasedEscrow, WrappedKey

# Each key encrypts once.
_NONCE = bytes(12)


class EscrowedPart(NamedTuple):
    """One part's opening, encrypted, and the key to it."""

    key: WrappedKey
    ciphertext: bytes


def encrypt(opening: Opening, *, reader: str, sequence: int, auditor_key: bytes) -> EscrowedPart:
    """Put a part in escrow, for the enrolment with this `sequence` number."""
    key, wrapped = AESGCM.generate_key(256), WrappedKey(reader=reader, sequence=sequence)
    auditor = X25519PublicKey.from_public_bytes(auditor_key)
    wrapped.ciphertext = SUITE.encrypt(key, auditor, info=_wrap_info(opening.pseudonym, wrapped))
    return EscrowedPart(wrapped, AESGCM(key).encrypt(_NONCE, padded(opening), _binding(opening.pseudonym)))


def envelope_of(pseudonym: str, parts: Sequence[EscrowedPart]) -> Envelope:
    """A subject's escrow, as the controller keeps it and hands it over for their erasure."""
    first, *others = (part.ciphertext for part in parts)
    keys = [part.key for part in parts]
    return Envelope(pseudonym=pseudonym, context=ESCROW, ciphertext=first, other_parts=others, keys=keys)


def parts_of(envelope: Envelope) -> list[EscrowedPart]:
    """What `envelope_of` was given. Escrow in its first form has none."""
    return list(map(EscrowedPart, envelope.keys, (envelope.ciphertext, *envelope.other_parts)))


def unwrap(pseudonym: str, wrapped: WrappedKey, auditor_key: X25519PrivateKey) -> bytes:
    """The key. Raises `BAD_ENVELOPE` unless it was wrapped for this subject, reader and sequence number."""
    try:
        return SUITE.decrypt(wrapped.ciphertext, auditor_key, info=_wrap_info(pseudonym, wrapped))
    except (InvalidTag, ValueError):
        message = "the escrow's key is damaged, or is for another subject, reader or auditor"
        raise ExpungeError(Reason.BAD_ENVELOPE, message) from None


def decrypt(envelope: Envelope, auditor_key: X25519PrivateKey) -> Opening:
    """All of one subject's escrow, as the auditor opens it to erase them. Raises `BAD_ENVELOPE`."""
    pseudonym = envelope.pseudonym
    if envelope.context != ESCROW or len(envelope.keys) != 1 + len(envelope.other_parts):
        raise ExpungeError(Reason.BAD_ENVELOPE, "only escrow has keys, and it has one for each part")
    keyed = ((unwrap(pseudonym, part.key, auditor_key), part.ciphertext) for part in parts_of(envelope))
    return joined(pseudonym, [_decrypt_part(pseudonym, key, ciphertext) for key, ciphertext in keyed])


def release(keys: Mapping[str, bytes], *, reader: str, public_key: bytes) -> bytes:
    """Unwrapped keys, by pseudonym, encrypted to their reader."""
    recipient = X25519PublicKey.from_public_bytes(public_key)
    return SUITE.encrypt(Bundle(items=keys).SerializeToString(), recipient, info=_release_info(reader))


def read(released: ReleasedEscrow, *, reader: str, private_key: X25519PrivateKey) -> dict[str, Opening]:
    """By pseudonym, each part that its key opens. The caller checks them against their commitments."""
    if not released.ciphertexts:
        return {}
    try:
        keys = decode(Bundle, SUITE.decrypt(released.keys, private_key, info=_release_info(reader))).items
    except (InvalidTag, ValueError):
        raise ExpungeError(Reason.BAD_ENVELOPE, "the released keys are damaged, or another party's") from None
    found = {}
    for pseudonym, ciphertext in released.ciphertexts.items():
        with suppress(ExpungeError):
            part = _decrypt_part(pseudonym, keys.get(pseudonym, b""), ciphertext)
            found[pseudonym] = joined(pseudonym, [part])
    return found


def _decrypt_part(pseudonym: str, key: bytes, ciphertext: bytes) -> Opening:
    try:
        return decode(Opening, AESGCM(key).decrypt(_NONCE, ciphertext, _binding(pseudonym)))
    except (InvalidTag, ValueError):
        raise ExpungeError(Reason.BAD_ENVELOPE, "the escrow is damaged, or is another subject's") from None


def _binding(pseudonym: str) -> bytes:
    return tagged_hash("escrow", pseudonym.encode())


def _wrap_info(pseudonym: str, wrapped: WrappedKey) -> bytes:
    return tagged_hash(
        "escrow key", pseudonym.encode(), wrapped.reader.encode(), wrapped.sequence.to_bytes(8)
    )


def _release_info(reader: str) -> bytes:
    return tagged_hash("released keys", reader.encode())
