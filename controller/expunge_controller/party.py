"""The controller's runtime (its settings, keys, store and peers), and look-ups that all its parts share."""

from expunge.errors import ExpungeError, Reason
from expunge.evidence import envelopes
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Envelope, Opening
from expunge_controller.config import ControllerConfig
from expunge_controller.tables import SubjectRow

ControllerParty = Party[ControllerConfig]


def subject_row(tx: Transaction, pseudonym: str) -> SubjectRow:
    """Raises `NOT_FOUND` for someone who never enrolled."""
    if row := tx.get(SubjectRow, pseudonym):
        return row
    raise ExpungeError(Reason.NOT_FOUND, "no subject is enrolled under this pseudonym")


def encrypt_to_auditor(party: ControllerParty, opening: Opening, context: str) -> Envelope:
    """A subject's records, for the auditor alone and for one `context`: a request, a change or escrow."""
    name, key = party.directory.auditor.name, party.directory.auditor.envelope_key
    return envelopes.encrypt(
        opening, context=context, model=envelopes.ANY_MODEL, recipient=name, public_key=key
    )
