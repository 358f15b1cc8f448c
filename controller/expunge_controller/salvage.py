"""Finding the controller's damaged records at its start, and taking back those that a restore unlisted."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from expunge.evidence import envelopes
from expunge.evidence.commitments import commit_records
from expunge.runtime.storage.store import Transaction
from expunge.v1.data_pb2 import Bundle, Envelope, Opening
from expunge.v1.statements_pb2 import ErasureRequest
from expunge_controller.consent import Controller
from expunge_controller.shelves import ESCROW, RAW, Shelf
from expunge_controller.tables import subjects
from expunge_controller.troubles import note_trouble

_NAMES = {RAW: "raw records", ESCROW: "escrow"}


class Salvage:
    def __init__(self, party: Controller, tx: Transaction) -> None:
        self._party = party
        self._lost = {shelf: shelf.unreadable(tx) for shelf in _NAMES}
        self.wanted: set[str] = set()
        """Subjects who enrolled after the backup, so that only a stray can have their records."""

    def take_records(self, tx: Transaction) -> None:
        """List again what the strays hold of subjects who are still enrolled, and report what stays lost."""
        for blob in self._party.store.read_unlisted():
            with suppress(DecodeError, UnicodeDecodeError):
                items = dict(Bundle.FromString(blob).items)
                rows = tx.rows(subjects, pseudonym=list(items))
                enrolled = {row.pseudonym: row.commitment for row in rows if row.commitment}
                for shelf, lost in self._lost.items():
                    needed = enrolled.keys() & (lost | self.wanted)
                    found = {p: items[p] for p in needed if _belongs(shelf, items[p], enrolled[p])}
                    shelf.put(tx, found)
                    lost.difference_update(found)
        for shelf, name in _NAMES.items():
            lost = self._lost[shelf]
            lost -= {p for p in lost if tx.row(subjects, pseudonym=p, commitment=None)}
            if lost:
                text = (
                    f"it cannot read the {name} of {len(lost):,} subjects, as a file in keys/ or blobs/ is "
                    "missing or damaged. Their kits still erase them, and a new consent replaces it"
                )
                note_trouble(self._party, text, blocking=False)

    def ciphertext_of(self, request: ErasureRequest) -> bytes:
        """The records that came with a request, if a stray has them."""
        for blob in self._party.store.read_unlisted():
            with suppress(DecodeError):
                if (envelope := Envelope.FromString(blob)).context == request.request_id:
                    return envelope.ciphertext
        return b""

    def destroy_unlisted(self) -> None:
        """While records are missing, a stray that cannot be read may be half of them, and is kept."""
        self._party.store.destroy_unlisted(unreadable=not any(self._lost.values()))


def _belongs(shelf: Shelf, item: bytes, commitment: bytes) -> bool:
    with suppress(DecodeError):
        if shelf is ESCROW:
            return Envelope.FromString(item).context == envelopes.ESCROW
        return commit_records(Opening.FromString(item)) == commitment
    return False
