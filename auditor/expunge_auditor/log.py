"""The append-only log. An entry is a certificate's hash, which says nothing of whose it is."""

import time

import sqlalchemy as sa

from expunge.evidence import merkle
from expunge.evidence.certificates import Inclusion
from expunge.evidence.checkpoints import Checkpoint, log_origin
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge.v1 import auditor_pb2 as pb
from expunge_auditor.tables import entries, log_size

PAGE = 1_000


class Log:
    """The tree is read from the database, so call its methods outside any transaction that appends."""

    def __init__(self, party: Party) -> None:
        self._party = party
        self.origin = log_origin(party.credential.authority_key, party.name)
        self._tree = merkle.Tree()

    def append(self, tx: Transaction, entry: str) -> int:
        position = log_size(tx)
        tx.insert(entries, {"position": position, "entry": entry})
        return position

    def page(self, start: int) -> list[str]:
        with self._party.store.transaction() as tx:
            return list(tx.values(self._from(min(start, 2**31 - 1)).limit(PAGE)))

    def checkpoint(self, known_size: int) -> pb.Checkpoint:
        with self._party.store.transaction() as tx:
            return pb.Checkpoint(note=self._sign_latest(tx), consistency=self._tree.consistency(known_size))

    def inclusions(self, positions: list[int]) -> list[Inclusion]:
        with self._party.store.transaction() as tx:
            note = self._sign_latest(tx)
            return [Inclusion(index=p, checkpoint=note, proof=self._tree.inclusion(p)) for p in positions]

    def _from(self, start: int) -> sa.Select[str]:
        return sa.select(entries.c.entry).where(entries.c.position >= start).order_by(entries.c.position)

    def _sign_latest(self, tx: Transaction) -> str:
        for entry in tx.values(self._from(len(self._tree))):
            self._tree.append(merkle.leaf_hash(entry.encode()))
        # The real time, because whoever checks a copy's age has only their own clock.
        latest = Checkpoint(self.origin, len(self._tree), self._tree.root(), int(time.time()))
        return latest.sign(self._party.signer.key)
