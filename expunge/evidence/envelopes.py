"""A subject's records, encrypted with HPKE for one request, one model and one recipient."""

from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import merge_parts, tagged_hash
from expunge.protocol.messages import decode
from expunge.v1 import Envelope, Opening, Order
from expunge.vocabulary import Action

ESCROW = "escrow"
# An envelope to the auditor serves for every model that holds its subject.
ANY_MODEL = ""

# Labels of up to so many bytes all take the same room in an envelope, and so do all longer ones.
_SHORT_LABEL = 64

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def _info(context: str, model: str, recipient: str, pseudonym: str) -> bytes:
    return tagged_hash("envelope", *(text.encode() for text in (context, model, recipient, pseudonym)))


def padded(opening: Opening) -> bytes:
    """Serialised to a length that follows from the number of records and of features."""
    data, records = opening.SerializeToString(), opening.records
    short = all(len(label.encode()) <= _SHORT_LABEL for label in records.labels)
    labels = len(records.labels) * (3 + (_SHORT_LABEL if short else limits.LABEL_BYTES))
    size = min(len(records.steps) + labels + 48 * len(opening.parts) + 128, limits.SUBJECT_BYTES + 512)
    size = max(size, len(data) + 32)
    # A field's header grows with its length, so a second, short field makes up the exact size.
    data += Opening(padding=bytes(size - len(data) - 16)).SerializeToString()
    return data + Opening(padding=bytes(size - len(data) - 2)).SerializeToString()


def encrypt(opening: Opening, *, context: str, model: str, recipient: str, public_key: bytes) -> Envelope:
    """The opening for this recipient alone, padded so that the length does not show its labels."""
    if context == ESCROW:
        # It would pass for the first form of escrow, whose key the auditor gives to the controller.
        raise InputError(f"no request or change may be called {ESCROW}")
    info = _info(context, model, recipient, opening.pseudonym)
    key = X25519PublicKey.from_public_bytes(public_key)
    ciphertext = SUITE.encrypt(padded(opening), key, info=info)
    return Envelope(pseudonym=opening.pseudonym, context=context, ciphertext=ciphertext)


def of_parts(pseudonym: str, context: str, ciphertexts: Sequence[bytes]) -> Envelope:
    """One envelope for a subject whose parts were each encrypted under this context."""
    return Envelope(
        pseudonym=pseudonym, context=context, ciphertext=ciphertexts[0], other_parts=ciphertexts[1:]
    )


def decrypt(envelope: Envelope, *, model: str, recipient: str, private_key: X25519PrivateKey) -> Opening:
    """Its parts as one opening. Raises `BAD_ENVELOPE` if it was changed, or is for another recipient."""
    info = _info(envelope.context, model, recipient, envelope.pseudonym)
    ciphertexts = (envelope.ciphertext, *envelope.other_parts)
    try:
        parts = [decode(Opening, SUITE.decrypt(each, private_key, info=info)) for each in ciphertexts]
    except (InvalidTag, ValueError):
        message = "the envelope is damaged, or is for another request, subject, model or recipient"
        raise ExpungeError(Reason.BAD_ENVELOPE, message) from None
    return joined(envelope.pseudonym, parts)


def joined(pseudonym: str, parts: Sequence[Opening]) -> Opening:
    """Decrypted parts as one opening, without padding. Raises `RECORDS_MISMATCH` if they are another's."""
    if (opening := merge_parts(parts)).pseudonym != pseudonym:
        raise ExpungeError(Reason.RECORDS_MISMATCH, "the envelope holds another subject's records")
    opening.ClearField("padding")
    return opening


def encrypt_to_self(data: bytes, context: str, private_key: X25519PrivateKey) -> bytes:
    """Something for another party to keep and hand back. Sign it first, since anyone could encrypt so."""
    return SUITE.encrypt(data, private_key.public_key(), info=tagged_hash("own", context.encode()))


def decrypt_own(ciphertext: bytes, context: str, private_key: X25519PrivateKey) -> bytes:
    """What `encrypt_to_self` was given. Raises `BAD_ENVELOPE` if it was changed, or is another party's."""
    try:
        return SUITE.decrypt(ciphertext, private_key, info=tagged_hash("own", context.encode()))
    except (InvalidTag, ValueError):
        raise ExpungeError(Reason.BAD_ENVELOPE, f"the {context} are damaged, or another party's") from None


def check_order(order: Order, encrypted: Sequence[Envelope], *, context: str | None = None) -> None:
    """Refuse an order unless it comes with one envelope for each of its subjects, in their order.

    A `rectify` order comes with all the old records in that way, and then all the new.
    """
    pseudonyms, sets = list(order.pseudonyms), 2 if order.action == Action.RECTIFY else 1
    if not 0 < len(set(pseudonyms)) == len(pseudonyms) <= limits.CHANGE_SUBJECTS:
        raise InputError(f"an order names 1 to {limits.CHANGE_SUBJECTS} subjects, each once")
    other_context = any(context not in (None, envelope.context) for envelope in encrypted)
    if other_context or [envelope.pseudonym for envelope in encrypted] != pseudonyms * sets:
        raise ExpungeError(Reason.BAD_ENVELOPE, "the envelopes are not those of this order")
