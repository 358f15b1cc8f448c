"""Salted hashes that fix a subject's records, a model's members and a model's state."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from expunge import limits
from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.evidence import merkle
from expunge.evidence.signing import Keyring, peek, verify
from expunge.models.kind import State
from expunge.protocol.wire import join_records
from expunge.v1 import Correction, ErasureRequest, Leaf, Opening, Part, Records, Signed
from expunge.vocabulary import Ground, Role, check_id, parse

Asked = TypeVar("Asked", ErasureRequest, Correction)

SALT_BYTES = 32
MISMATCH = "the records are not those that the subject enrolled"


@cache
def _after_tag(tag: str) -> "hashlib._Hash":
    name = f"expunge/v1/{tag}".encode()
    return hashlib.sha256(len(name).to_bytes(8) + name)


def tagged_hash(tag: str, *fields: bytes | memoryview) -> bytes:
    """SHA-256 over "expunge/v1/<tag>" and the fields, each after its length in eight bytes, big-endian."""
    hasher = _after_tag(tag).copy()
    for field in fields:
        hasher.update((len(field) if isinstance(field, bytes) else field.nbytes).to_bytes(8))
        hasher.update(field)
    return hasher.digest()


def pseudonym_of(public_key: bytes) -> str:
    """A subject's name among the parties. Anyone can tell from it whose signature counts."""
    return tagged_hash("pseudonym", public_key)[:16].hex()


def commit_records(opening: Opening) -> bytes:
    """The salted hash of a subject's records, which stands for them in a manifest."""
    if opening.parts:
        return commit_parts(map(commit_records, _parts_of(opening)))
    labels = (label.encode() for label in opening.records.labels)
    return tagged_hash("records", opening.salt, opening.pseudonym.encode(), opening.records.steps, *labels)


def commit_parts(commitments: Iterable[bytes]) -> bytes:
    """A subject's commitment, from that of their records at each site. One part's stands as it is."""
    parts = sorted(commitments)
    return parts[0] if len(parts) == 1 else tagged_hash("parts", *parts)


def merge_parts(parts: Sequence[Opening]) -> Opening:
    """One opening of `commit_parts`, from the opening of each part. Raises `RECORDS_MISMATCH`."""
    if len(parts) == 1:
        return parts[0]
    if len({part.pseudonym for part in parts}) != 1 or any(part.parts for part in parts):
        raise ExpungeError(Reason.RECORDS_MISMATCH, "these are not the parts of one subject's records")
    return Opening(
        pseudonym=parts[0].pseudonym,
        records=join_records([part.records for part in parts]),
        parts=[Part(salt=part.salt, rows=len(part.records.labels)) for part in parts],
    )


def _parts_of(opening: Opening) -> Iterator[Opening]:
    """Every byte of the records must fall in a part, or the commitment would not fix it."""
    steps, labels, rows = opening.records.steps, opening.records.labels, [p.rows for p in opening.parts]
    if len(rows) < 2 or not all(rows) or sum(rows) != len(labels) or len(steps) % len(labels):
        raise ExpungeError(Reason.RECORDS_MISMATCH, "the records do not divide into their parts")
    size = len(steps) // len(labels)
    for part, (start, end) in zip(opening.parts, pairwise(accumulate(rows, initial=0)), strict=True):
        records = Records(steps=steps[start * size : end * size], labels=labels[start:end])
        yield Opening(pseudonym=opening.pseudonym, salt=part.salt, records=records)


def leaf_of(opening: Opening) -> Leaf:
    return Leaf(pseudonym=opening.pseudonym, commitment=commit_records(opening))


def check_member(opening: Opening, commitments: Mapping[str, bytes | None]) -> None:
    """Raises unless these are the records of a subject who is in a model. None marks someone erased."""
    if opening.pseudonym not in commitments:
        raise ExpungeError(Reason.NOT_FOUND, "a subject is not in the manifest")
    if commitments[opening.pseudonym] is None:
        raise ExpungeError(Reason.ALREADY_ERASED, "a subject was erased already")
    if commitments[opening.pseudonym] != commit_records(opening):
        raise ExpungeError(Reason.RECORDS_MISMATCH, MISMATCH)


def manifest_root(leaves: Iterable[Leaf]) -> bytes:
    """The Merkle root of a manifest, which is the list of a model's members."""
    return merkle.root(merkle.leaf_hash(leaf.pseudonym.encode() + leaf.commitment) for leaf in leaves)


def extend_manifest(root: bytes, joined: Iterable[Leaf]) -> bytes:
    """The manifest's root once these subjects have joined."""
    return tagged_hash("manifest", root, manifest_root(joined))


def commit_state(salt: bytes, state: State) -> bytes:
    """A state's hash. It is salted, since a bare one would confirm a guess at who was erased."""
    fields: list[bytes | memoryview] = [salt, tagged_hash("classes", *(c.encode() for c in state.classes))]
    for name, array in sorted(state.arrays.items()):
        shape = b"".join(size.to_bytes(8) for size in array.shape)
        fields += [name.encode(), shape, np.ascontiguousarray(array, dtype="<f8").data]
    return tagged_hash("state", *fields)


def commit_draws(draws: Floats) -> bytes:
    """The hash of a release's draws."""
    return tagged_hash("draws", np.ascontiguousarray(draws, dtype="<f8").data)


def salt_from(draws: Floats) -> bytes | None:
    """A salt for the state that an erasure leaves, from its release's secret draws, unless all are zero.

    The auditor chose the draws, so it can hash its own state while the holder does.
    """
    return tagged_hash("salt", np.ascontiguousarray(draws, dtype="<f8").data) if draws.any() else None


def subject_tag(request_id: str, pseudonym: str) -> str:
    """How a certificate names its subject. Two certificates of one subject cannot be linked by it."""
    return tagged_hash("subject", request_id.encode(), pseudonym.encode()).hex()


def verify_request(signed: Signed, keyring: Keyring) -> ErasureRequest:
    """An erasure request signed by the controller, or by the subject that it names."""
    parse(Ground, (request := verify_asked(signed, ErasureRequest, keyring)).ground)
    return request


def verify_asked(signed: Signed, message_type: type[Asked], keyring: Keyring) -> Asked:
    """The checks that an erasure request and a correction share."""
    if signed.ByteSize() > limits.STATEMENT_BYTES:
        raise ExpungeError(Reason.TOO_LARGE, f"a request is at most {limits.STATEMENT_BYTES:,} bytes")
    if signed.signer:
        request = keyring.verify(signed, message_type, Role.CONTROLLER)
    else:
        request = verify(signed, message_type, [peek(signed, message_type).public_key])
        if request.pseudonym != pseudonym_of(request.public_key):
            raise ExpungeError(
                Reason.BAD_SIGNATURE, "the request is signed by someone other than its subject"
            )
    check_id(request.request_id, "request id")
    check_id(request.pseudonym, "pseudonym")
    return request
