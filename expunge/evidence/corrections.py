"""Signed corrections (Art. 16), each of which puts one commitment of a subject in place of another."""

from collections.abc import Iterable, Sequence

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_records, verify_asked, verify_request
from expunge.evidence.signing import Keyring, payload_type
from expunge.v1 import Correction, ErasureRequest, Leaf, Opening, Order, Signed

_COMMITMENT_BYTES = 32
# How the auditor's refusal ends, when a model has none of the commitments that it would take.
UNCORRECTED = "may still hold the records before the correction"


def is_correction(signed: Signed) -> bool:
    """Whether a signed request is for a correction, and not for an erasure."""
    return signed.payload_type == payload_type(Correction)


def verify_correction(signed: Signed, keyring: Keyring) -> Correction:
    """A correction signed by the controller, or by the subject that it names. Only theirs keeps a key."""
    correction = verify_asked(signed, Correction, keyring)
    if not len(correction.replaces) == len(correction.commitment) == _COMMITMENT_BYTES:
        raise InputError(f"a correction names two commitments, of {_COMMITMENT_BYTES} bytes each")
    if signed.signer:
        correction.public_key = b""
    return correction


def verify_either(signed: Signed, keyring: Keyring) -> Correction | ErasureRequest:
    """A properly signed request, for a correction or for an erasure."""
    return verify_correction(signed, keyring) if is_correction(signed) else verify_request(signed, keyring)


def entering(order: Order) -> list[Leaf]:
    """The leaves that a `rectify` order puts in the manifest."""
    pairs = zip(order.pseudonyms, order.commitments, strict=False)
    return [Leaf(pseudonym=pseudonym, commitment=commitment) for pseudonym, commitment in pairs]


def split(order: Order, openings: Sequence[Opening]) -> tuple[Sequence[Opening], Sequence[Opening]]:
    """An order's own records, and any new ones of a correction. Raises unless it names exactly those."""
    own, new = openings[: len(order.pseudonyms)], openings[len(order.pseudonyms) :]
    if list(map(commit_records, new)) != list(order.commitments):
        raise ExpungeError(Reason.RECORDS_MISMATCH, "the corrected records are not those of the order")
    return own, new


def commitments_since(first: Correction, later: Iterable[Correction]) -> set[bytes]:
    """The commitments that show a correction to be done: its own, and those of the later ones in turn.

    The one that it replaces never does. If the subject asked, nor does any from the controller's first
    correction on, which could have the old records under a new salt.
    """
    found = [first.commitment]
    for correction in later:
        if (correction.pseudonym, correction.replaces) != (first.pseudonym, found[-1]):
            raise ExpungeError(Reason.BAD_PROOF, "a later correction does not follow from this one")
        if first.public_key and not correction.public_key:
            break
        found.append(correction.commitment)
    return set(found) - {first.replaces}
