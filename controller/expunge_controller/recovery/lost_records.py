"""Finding the controller's damaged records at its start, and taking back those that a restore unlisted."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from expunge.evidence import envelopes
from expunge.evidence.commitments import commit_records
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Bundle, Envelope, Opening
from expunge_controller.incidents import record_incident
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.record_store import ESCROW, RAW, RecordStore
from expunge_controller.tables import RecordBlobRow, SubjectRow


def unreadable(tx: Transaction) -> dict[RecordStore, set[str]]:
    """The subjects whose blob is damaged, in each store."""
    damaged = {store: RecordBlobRow.blob.in_(store.damaged(tx)) for store in (RAW, ESCROW)}
    return {store: set(tx.scalars(store.pseudonyms.where(damaged[store]))) for store in damaged}


def take_records(party: ControllerParty, lost: dict[RecordStore, set[str]], new: set[str]) -> bool:
    """Look in the unlisted blobs for the `lost` records, and for those of subjects `new` since the backup.

    Only subjects who are still enrolled get theirs back. Returns whether none of them stays lost.
    """
    with party.store.transaction() as tx:
        for blob in party.store.read_unlisted():
            with suppress(DecodeError, UnicodeDecodeError):
                items = dict(Bundle.FromString(blob).items)
                enrolled = _commitments(tx, set(items))
                for store in lost:
                    needed = enrolled.keys() & (lost[store] | new)
                    found = {p: items[p] for p in needed if _belongs(store, items[p], enrolled[p])}
                    store.put(tx, found)
                    lost[store].difference_update(found)
        missing = {store.title: len(_commitments(tx, lost[store])) for store in lost}
    for title in (title for title in missing if missing[title]):
        text = (
            f"it cannot read the {title} of {missing[title]:,} subjects, as a file in keys/ or blobs/ is "
            "missing or damaged. Their kits still erase them, and a new consent replaces it"
        )
        record_incident(party, text)
    return not any(missing.values())


def ciphertext_of(party: ControllerParty, request_id: str) -> bytes:
    """The encrypted records that came with a request, if an unlisted blob has them."""
    for blob in party.store.read_unlisted():
        with suppress(DecodeError):
            if (envelope := Envelope.FromString(blob)).context == request_id:
                return envelope.ciphertext
    return b""


def _commitments(tx: Transaction, pseudonyms: set[str]) -> dict[str, bytes]:
    """The commitments of those of them who are still enrolled."""
    subjects = tx.by_pseudonym(SubjectRow, pseudonyms)
    return {pseudonym: row.commitment for pseudonym, (row,) in subjects.items() if row.commitment}


def _belongs(store: RecordStore, item: bytes, commitment: bytes) -> bool:
    with suppress(DecodeError):
        if store is ESCROW:
            return Envelope.FromString(item).context == envelopes.ESCROW
        return commit_records(Opening.FromString(item)) == commitment
    return False
