"""The controller's runtime (its settings, keys, store and peers), and look-ups that all its parts share."""

from expunge.errors import ExpungeError, Reason
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge_controller.config import ControllerConfig
from expunge_controller.tables import SubjectRow

ControllerParty = Party[ControllerConfig]


def subject_row(tx: Transaction, pseudonym: str) -> SubjectRow:
    """Raises `NOT_FOUND` for someone who never enrolled."""
    if row := tx.get(SubjectRow, pseudonym):
        return row
    raise ExpungeError(Reason.NOT_FOUND, "no subject is enrolled under this pseudonym")
