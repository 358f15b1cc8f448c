"""Checking the records that come with a request, which the controller cannot read."""

from collections.abc import Sequence

from expunge.errors import ExpungeError
from expunge.evidence import envelopes
from expunge.evidence.commitments import MISMATCH, commit_records
from expunge.runtime.party import Party
from expunge.v1 import Envelope, RecordChecks
from expunge_auditor.registry import Registry


def check_records(party: Party, registry: Registry, encrypted: Sequence[Envelope]) -> RecordChecks:
    """Whether each envelope can be used to erase its subject from every model that holds them."""
    live = {name for name, model in registry.all().items() if not model.retired}
    checks, members = RecordChecks(), registry.memberships(envelope.pseudonym for envelope in encrypted)
    for envelope in encrypted:
        try:
            commitment = commit_records(party.decrypt(envelope, envelopes.ANY_MODEL))
        except ExpungeError as error:
            commitment, refusal = b"", error.message
        else:
            held = {row.commitment for row in members.get(envelope.pseudonym, ()) if row.model in live}
            refusal = MISMATCH if held - {None, commitment} else ""
        checks.refusals.append(refusal)
        checks.commitments.append(commitment)
    return checks
