"""Opening subjects' envelopes, and checking them against the manifests."""

from collections.abc import Sequence

from expunge.errors import ExpungeError
from expunge.evidence import envelopes
from expunge.evidence.commitments import MISMATCH, commit_records
from expunge.runtime.party import Party
from expunge.v1.auditor_pb2 import RecordChecks
from expunge.v1.data_pb2 import Envelope, Opening
from expunge_auditor.registry import Registry
from expunge_auditor.tables import members


def unseal(party: Party, envelope: Envelope) -> Opening:
    return envelopes.decrypt(
        envelope, model=envelopes.ANY_MODEL, recipient=party.name, private_key=party.envelope_key
    )


def check_records(party: Party, registry: Registry, sealed: Sequence[Envelope]) -> RecordChecks:
    """Whether each envelope can be used to erase its subject from every model that holds them."""
    checks, live = RecordChecks(), [name for name, record in registry.all().items() if not record.retired]
    for envelope in sealed:
        try:
            commitment = commit_records(unseal(party, envelope))
        except ExpungeError as error:
            commitment, refusal = b"", error.message
        else:
            with party.store.transaction() as tx:
                rows = tx.rows(members, pseudonym=envelope.pseudonym)
            refusal = MISMATCH * any(
                row.commitment not in (None, commitment) for row in rows if row.model in live
            )
        checks.refusals.append(refusal)
        checks.commitments.append(commitment)
    return checks
