"""Subjects' raw records and escrow, kept in blobs of one enrolment batch each."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from expunge.errors import ExpungeError
from expunge.runtime.storage.store import Transaction
from expunge.v1.data_pb2 import Bundle
from expunge_controller.tables import shelves


class Shelf:
    def __init__(self, name: str) -> None:
        self._name = name

    def put(self, tx: Transaction, items: Mapping[str, bytes]) -> None:
        self.remove(tx, items.keys())
        if items:
            blob = tx.put_blob(Bundle(items=items).SerializeToString())
            tx.insert(shelves, *({"shelf": self._name, "pseudonym": p, "blob": blob} for p in items))

    def blobs(self, tx: Transaction, pseudonyms: Collection[str] | None = None) -> list[str]:
        if pseudonyms is None:
            return sorted(tx.values(sa.select(shelves.c.blob).filter_by(shelf=self._name).distinct()))
        return sorted({row.blob for row in tx.rows(shelves, shelf=self._name, pseudonym=list(pseudonyms))})

    def read(self, tx: Transaction, blob: str) -> dict[str, bytes]:
        return dict(Bundle.FromString(tx.get_blob(blob)).items)

    def get(self, tx: Transaction, pseudonyms: Collection[str]) -> dict[str, bytes]:
        """Those in a damaged blob are left out."""
        bundles = [self._salvage(tx, blob) for blob in self.blobs(tx, pseudonyms)]
        return {p: bundle[p] for bundle in bundles for p in pseudonyms if p in bundle}

    def remove(self, tx: Transaction, pseudonyms: Collection[str]) -> None:
        """Write the others in each affected blob under a new key, and destroy the old one."""
        for blob in self.blobs(tx, pseudonyms):
            items = self._salvage(tx, blob)
            tx.delete(shelves, shelf=self._name, **({"pseudonym": list(items)} if items else {"blob": blob}))
            tx.drop_blobs(blob)
            self.put(tx, {p: item for p, item in items.items() if p not in pseudonyms})

    def damaged(self, tx: Transaction) -> list[str]:
        """The blobs that cannot be read. It tries every one."""
        found = []
        for blob in self.blobs(tx):
            try:
                tx.get_blob(blob)
            except ExpungeError:
                found.append(blob)
        return found

    def unreadable(self, tx: Transaction) -> set[str]:
        """The subjects whose blob is damaged."""
        damaged = self.damaged(tx)
        return (
            {row.pseudonym for row in tx.rows(shelves, shelf=self._name, blob=damaged)} if damaged else set()
        )

    def _salvage(self, tx: Transaction, blob: str) -> dict[str, bytes]:
        try:
            return self.read(tx, blob)
        except ExpungeError:
            return {}

    def clear(self, tx: Transaction) -> None:
        tx.drop_blobs(*self.blobs(tx))
        tx.delete(shelves, shelf=self._name)

    def pseudonyms(self) -> sa.Select[str]:
        return sa.select(shelves.c.pseudonym).filter_by(shelf=self._name)

    def count(self, tx: Transaction) -> int:
        return int(tx.value(sa.select(sa.func.count()).select_from(shelves).filter_by(shelf=self._name)))


RAW = Shelf("raw")
"""Serialised Openings."""
ESCROW = Shelf("escrow")
"""Serialised Envelopes that only the auditor can open."""
