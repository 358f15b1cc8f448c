"""What one party finds of its subjects in a ranking. Only the auditor reads it, and tells only the order."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import tagged_hash
from expunge.evidence.envelopes import SUITE
from expunge.protocol import wire
from expunge.v1 import Array


def encrypt(harms: Floats, ranking_id: str, auditor_key: bytes) -> bytes:
    """One number a subject, for the auditor alone and for this ranking."""
    data, auditor = wire.pack_array(harms).SerializeToString(), X25519PublicKey.from_public_bytes(auditor_key)
    return SUITE.encrypt(data, auditor, info=tagged_hash("harms", ranking_id.encode()))


def decrypt(ciphertext: bytes, ranking_id: str, auditor_key: X25519PrivateKey) -> Floats:
    """What `encrypt` was given. Raises `BAD_ENVELOPE` if it was changed, or is for another ranking."""
    try:
        data = SUITE.decrypt(ciphertext, auditor_key, info=tagged_hash("harms", ranking_id.encode()))
    except (InvalidTag, ValueError):
        raise ExpungeError(Reason.BAD_ENVELOPE, "some harms are damaged, or of another ranking") from None
    return wire.unpack_array(wire.decode(Array, data))
