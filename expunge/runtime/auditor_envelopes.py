"""Encrypting a subject's records to the auditor that a directory names."""

from expunge.evidence import envelopes
from expunge.runtime.config import Directory
from expunge.v1 import Envelope, Opening


def encrypt_to_auditor(directory: Directory, opening: Opening, context: str) -> Envelope:
    """The records, for the auditor alone and for one `context`: a request or a change."""
    name, key = directory.auditor.name, directory.auditor.envelope_key
    return envelopes.encrypt(
        opening, context=context, model=envelopes.ANY_MODEL, recipient=name, public_key=key
    )
