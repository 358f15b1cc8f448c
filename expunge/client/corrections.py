"""Making a request for a correction (Art. 16), from a subject's kit or their custodians' parts."""

import secrets
from collections.abc import Sequence

from expunge import v1 as pb
from expunge.client.connection import Connection
from expunge.evidence.commitments import commit_parts, commit_records
from expunge.evidence.signing import Signer, peek
from expunge.runtime.auditor_envelopes import encrypt_to_auditor
from expunge.runtime.config import Directory


def of_records(
    directory: Directory, enrolled: bytes, new: pb.Opening, old: pb.Opening | None
) -> pb.CorrectionSubmission:
    """An unsigned request to replace the `enrolled` commitment. Only the auditor can read the old records."""
    asked = pb.Correction(
        request_id=secrets.token_hex(16),
        pseudonym=new.pseudonym,
        replaces=enrolled,
        commitment=commit_records(new),
    )
    made = pb.CorrectionSubmission(order=asked, opening=new)
    if old is not None:
        made.ciphertext = encrypt_to_auditor(directory, old, asked.request_id).ciphertext
    return made


def of_parts(
    request_id: str, pseudonym: str, enrolled: bytes, parts: Sequence[pb.Committed]
) -> pb.CorrectionSubmission:
    """The same, from each custodian's answer to a `Binding` with this request id."""
    commitment = commit_parts(peek(part.custody, pb.Custody).commitment for part in parts)
    asked = pb.Correction(
        request_id=request_id, pseudonym=pseudonym, replaces=enrolled, commitment=commitment
    )
    return pb.CorrectionSubmission(order=asked, parts=parts)


def signed_by(signer: Signer, made: pb.CorrectionSubmission) -> pb.CorrectionSubmission:
    """Turn an unsigned request, which only an operator may send, into the subject's own."""
    made.order.public_key = signer.public_key
    made.request.CopyFrom(signer.sign(made.order))
    made.ClearField("order")
    return made


def send(client: Connection, made: pb.CorrectionSubmission) -> pb.Request:
    """Submit a request, and return once the controller has recorded it."""
    return client.retry(lambda: client.peers.controller.bulk(lambda s: s.RequestCorrection, made, pb.Request))
