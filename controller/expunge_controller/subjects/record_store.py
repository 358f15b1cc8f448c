"""Where the controller keeps subjects' records: in blobs of one enrolment batch each."""

from collections.abc import Collection, Iterator, Mapping

import sqlalchemy as sa

from expunge.runtime.storage.store import Store, Transaction, batches
from expunge.v1 import Bundle
from expunge_controller.tables import RecordBlobRow

_AMONG = RecordBlobRow.pseudonym.in_(sa.bindparam("whose"))


class RecordStore:
    """One item of bytes for each subject, by pseudonym. The `title` is for messages."""

    def __init__(self, name: str, title: str) -> None:
        self._name, self.title = name, title
        self.pseudonyms = sa.select(RecordBlobRow.pseudonym).filter_by(store=name)
        self._among = self.pseudonyms.add_columns(RecordBlobRow.blob).where(_AMONG)

    def put(self, tx: Transaction, items: Mapping[str, bytes]) -> None:
        """Store these in one new blob, in place of whatever their subjects had."""
        self.remove(tx, items.keys())
        if items:
            blob = tx.put_blob(Bundle(items=items).SerializeToString())
            tx.insert_all(RecordBlobRow, ({"store": self._name, "pseudonym": p, "blob": blob} for p in items))

    def blobs(self, tx: Transaction) -> list[str]:
        """The ids of all its blobs."""
        return sorted(tx.scalars(self.pseudonyms.with_only_columns(RecordBlobRow.blob).distinct()))

    def having(self, tx: Transaction, pseudonyms: Collection[str]) -> dict[str, str]:
        """Those of these subjects who have an item, each with the id of its blob."""
        pages = (tx.execute(self._among, {"whose": batch}) for batch in batches(pseudonyms))
        return {pseudonym: blob for page in pages for pseudonym, blob in page}

    def get(self, tx: Transaction, pseudonyms: Collection[str]) -> dict[str, bytes]:
        """These subjects' items. Those in a damaged blob are left out."""
        blobs = set(self.having(tx, pseudonyms).values())
        bundles = [Bundle.FromString(tx.find_blob(blob) or b"").items for blob in blobs]
        return {p: bundle[p] for bundle in bundles for p in pseudonyms if p in bundle}

    def pages(self, store: Store, pseudonyms: Collection[str]) -> Iterator[dict[str, bytes]]:
        """The same, a blob at a time, each in its own transaction. A blob may be rewritten meanwhile."""
        left, done, waiting = set(pseudonyms), set[str](), list[str]()
        while left:
            with store.transaction() as tx:
                if not waiting or not tx.has_blob(waiting[-1]):
                    waiting = [blob for blob in self.blobs(tx) if blob not in done]
                if not waiting:
                    return
                done.add(blob := waiting.pop())
                items = Bundle.FromString(tx.find_blob(blob) or b"").items
            if page := {pseudonym: items[pseudonym] for pseudonym in sorted(left.intersection(items))}:
                left.difference_update(page)
                yield page

    def remove(self, tx: Transaction, pseudonyms: Collection[str]) -> None:
        """Write the others in each affected blob under a new key, and destroy the old one."""
        for blob in set(self.having(tx, pseudonyms).values()):
            items = dict(Bundle.FromString(tx.find_blob(blob) or b"").items)
            inside = RecordBlobRow.pseudonym.in_(items) if items else RecordBlobRow.blob == blob
            tx.execute(sa.delete(RecordBlobRow).filter_by(store=self._name).where(inside))
            tx.drop_blobs(blob)
            self.put(tx, {p: item for p, item in items.items() if p not in pseudonyms})

    def clear(self, tx: Transaction) -> None:
        """Destroy everyone's item."""
        tx.drop_blobs(*self.blobs(tx))
        tx.execute(sa.delete(RecordBlobRow).filter_by(store=self._name))

    def damaged(self, tx: Transaction) -> list[str]:
        """The blobs that cannot be read. It tries every one."""
        return [blob for blob in self.blobs(tx) if tx.find_blob(blob) is None]


# Serialised Openings, and serialised Envelopes whose keys only the auditor can unwrap.
RAW, ESCROW = RecordStore("raw", "raw records"), RecordStore("escrow", "escrow")
# Serialised NewRecords, for a schema that is proposed.
STAGED = RecordStore("staged", "records under a proposed schema")
