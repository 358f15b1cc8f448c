"""The append-only log, and the certificates that it lists. An entry is a hash, and names nobody."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence import dsse, merkle
from expunge.evidence.certificates import (
    CertificateFile,
    Inclusion,
    Predicate,
    digest_of,
    log_entry,
    predicate_in,
    tag_of,
)
from expunge.evidence.checkpoints import Checkpoint, log_origin
from expunge.runtime.party import Party
from expunge.runtime.storage.rows import clamp_position
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import UNAUDITED
from expunge_auditor.tables import CertificateRow, EntryRow, RelianceRow

PAGE = 1_000
# The fact that lists the hashes of certificates which are in the log, and which a restore did not bring back.
# Nothing says which models they rely on, so the first failed re-check of any model revokes them.
_UNSEEN = "unseen-certificates"
_SIZE = sa.select(sa.func.coalesce(sa.func.max(EntryRow.position) + 1, 0))
_FROM = sa.select(EntryRow.entry).where(EntryRow.position >= sa.bindparam("start")).order_by("position")
_PAGE = _FROM.limit(PAGE)
_UNREVOKED = sa.select(CertificateRow).filter_by(revoked=None)


class Log:
    """Proofs come from a tree in memory, so ask for none inside a transaction that appends."""

    def __init__(self, party: Party) -> None:
        self._party = party
        self.origin = log_origin(party.credential.authority_key, party.name)
        self._tree = merkle.Tree()

    def size(self) -> int:
        return self._party.store.read(_SIZE)[0]

    def append(self, tx: Transaction, entry: str) -> int:
        """Returns the entry's position."""
        tx.insert_all(EntryRow, [{"position": (position := self.size()), "entry": entry}])
        return position

    def append_once(self, entry: str) -> None:
        """Add an entry, unless the log has it."""
        with self._party.store.transaction() as tx:
            if tx.scalars(sa.select(EntryRow.position).filter_by(entry=entry)).first() is None:
                self.append(tx, entry)

    def add_certificate(self, tx: Transaction, signed: dsse.Envelope, predicate: Predicate) -> CertificateRow:
        """Log and store a new certificate, which has this predicate."""
        position = self.append(tx, log_entry("certificate", digest_of(signed)))
        return _store_certificate(tx, position, signed, predicate)

    def revoke_relying_on(self, tx: Transaction, model: str) -> int:
        """Log a revocation of every certificate that relies on a model. Returns how many were stored."""
        relying = sa.select(RelianceRow.position).filter_by(model=model)
        rows = tx.scalars(_UNREVOKED.where(CertificateRow.position.in_(relying))).all()
        for row in rows:
            row.revoked = self.append(tx, _revocation(_digest(row)))
        for digest in tx.fact(_UNSEEN).split():
            self.append(tx, _revocation(digest))
        tx.set_fact(_UNSEEN, "")
        return len(rows)

    def page(self, start: int) -> Sequence[str]:
        """Up to `PAGE` entries, from this position on."""
        return self._party.store.read(_PAGE, start=clamp_position(start))

    def checkpoint(self, known_size: int) -> pb.Checkpoint:
        """A newly signed checkpoint, with the proof that it extends the log of `known_size` entries."""
        with self._party.store.transaction() as tx:
            return pb.Checkpoint(note=self._sign_latest(tx), consistency=self._tree.consistency(known_size))

    def growth(self, known_size: int) -> pb.LogGrowth:
        """That checkpoint, with the first page of the later entries."""
        checkpoint = self.checkpoint(known_size)
        return pb.LogGrowth(known_size=known_size, checkpoint=checkpoint, entries=self.page(known_size))

    def inclusions(self, positions: Sequence[int]) -> list[Inclusion]:
        """The proof that each of these entries is in the log, under one checkpoint."""
        with self._party.store.transaction() as tx:
            note, tree = self._sign_latest(tx), self._tree
            return [Inclusion(index=p, checkpoint=note, proof=tree.inclusion(p)) for p in positions]

    def catch_up(self, tx: Transaction, history: pb.History) -> bool:
        """Add the entries and certificates that a restore lost. Returns whether there were any.

        Raises `DAMAGED` unless they give the checkpoint that was signed, so no second log is ever begun.
        """
        size = self.size()
        if not history.checkpoint or Checkpoint.peek(history.checkpoint).size <= size:
            return False
        signed = Checkpoint.verify(history.checkpoint, self._party.directory.auditor.signing_keys)
        entries = (*tx.scalars(_FROM, {"start": 0}), *history.entries)
        if merkle.root(merkle.leaf_hash(entry.encode()) for entry in entries) != signed.root:
            raise ExpungeError(
                Reason.DAMAGED,
                f"its log has {size:,} of the {signed.size:,} entries that it signed, "
                "and the controller cannot supply the rest; restore a later backup",
            )
        added = {entry: self.append(tx, entry) for entry in history.entries}
        # A certificate's hash in the log is as good as its signature, and outlasts a stolen key.
        for file in map(CertificateFile.model_validate_json, history.certificates):
            if added.get(log_entry("certificate", digest_of(file))) != file.log.index:
                raise ExpungeError(Reason.BAD_PROOF, "the controller gave a certificate that is not logged")
            stored = _store_certificate(tx, file.log.index, file, predicate_in(file))
            stored.enrolment = min(history.enrolments.get(file.log.index, 0), 2**63 - 1)
        unseen = {entry.split()[1] for entry in added if entry.startswith("certificate ")}
        unseen |= set(tx.fact(_UNSEEN).split())
        for row in tx.scalars(_UNREVOKED).all():
            unseen.discard(digest := _digest(row))
            row.revoked = added.get(_revocation(digest))
        tx.set_fact(_UNSEEN, " ".join(sorted(each for each in unseen if _revocation(each) not in added)))
        return True

    def _sign_latest(self, tx: Transaction) -> str:
        for entry in tx.scalars(_FROM, {"start": len(self._tree)}):
            self._tree.append(merkle.leaf_hash(entry.encode()))
        # The real time, because whoever checks a copy's age has only their own clock.
        latest = Checkpoint(self.origin, len(self._tree), self._tree.root(), int(time.time()))
        return latest.sign(self._party.signer.key)


def _store_certificate(
    tx: Transaction, index: int, signed: dsse.Envelope, predicate: Predicate
) -> CertificateRow:
    tag, text = tag_of(signed), signed.model_dump_json(exclude={"log"})
    tx.add(row := CertificateRow(position=index, request_id=predicate.request_id, tag=tag, envelope=text))
    audited = (finding.model for finding in predicate.findings if finding.verdict not in UNAUDITED)
    tx.insert_all(RelianceRow, ({"model": model, "position": index} for model in audited))
    return row


def _digest(row: CertificateRow) -> str:
    return digest_of(dsse.Envelope.model_validate_json(row.envelope))


def _revocation(digest: str) -> str:
    return log_entry("revocation", digest)
