"""Putting the staged records in place of the enrolled ones. No consent, expiry or privacy budget changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.evidence import escrow
from expunge.runtime.storage.store import Transaction
from expunge_controller.party import ControllerParty
from expunge_controller.schemas import staging
from expunge_controller.subjects import custody, holds
from expunge_controller.subjects.record_store import ESCROW, RAW, STAGED
from expunge_controller.tables import HELD, ModelRow, PartRow, SubjectRow


@dataclass
class Replaced:
    """What `replace_records` did."""

    subjects: int = 0
    missing: int = 0
    """How many have a basis, had records, and now have none."""
    changed: bool = False
    """Whether a model may hold records that are no longer the enrolled ones."""
    were_deleted: bool = False
    """Whether the records that anyone had before had been deleted."""


def replace_records(party: ControllerParty, tx: Transaction, *, same_encoding: bool) -> Replaced:
    """Under another encoding, whoever has no staged records is *left out*: their commitment is empty."""
    waiting, done = staging.enrolled(party), Replaced(changed=not same_encoding)
    held = {*tx.scalars(RAW.pseudonyms), *tx.scalars(custody.HELD_AT_SITES)}
    in_escrow = set(tx.scalars(ESCROW.pseudonyms))
    if not same_encoding:
        leave_everyone_out(tx)
    for page in STAGED.pages(party.store, waiting):
        staged = {pseudonym: pb.NewRecords.FromString(data) for pseudonym, data in page.items()}
        batch = {p: new for p, new in staged.items() if new.replaces == waiting[p]}
        commitments = {pseudonym: staging.commitment_of(new) for pseudonym, new in batch.items()}
        _enrol(party, tx, batch, commitments, in_escrow)
        done.subjects += len(batch)
        done.changed |= any(waiting[p] not in (b"", new) for p, new in commitments.items())
        done.were_deleted |= not held.issuperset(batch)
        for pseudonym in batch:
            del waiting[pseudonym]
    done.missing = 0 if same_encoding else sum(map(bool, waiting.values()))
    return done


def mark_old_encoding(tx: Transaction, models: Iterable[str]) -> None:
    """From now on only a retraining changes these models. What described their columns is out of date."""
    for row in (tx.get_one(ModelRow, name) for name in models):
        row.old_encoding, row.descriptive, row.join_wanted = True, None, False


def leave_everyone_out(tx: Transaction, but_for: Iterable[str] = ()) -> None:
    """Empty every commitment, and destroy the raw records and escrow.

    Those of subjects under a hold (Art. 17(3)) or restricted (Art. 18(2)) stay, `but_for` these.
    """
    spared = {
        *tx.scalars(holds.HELD),
        *tx.scalars(sa.select(SubjectRow.pseudonym).filter_by(restricted=True)),
    }
    for store in (RAW, ESCROW):
        kept = store.get(tx, spared.difference(but_for))
        store.clear(tx)
        store.put(tx, kept)
    tx.execute(sa.update(SubjectRow).where(SubjectRow.commitment.is_not(None)).values(commitment=b""))


def _enrol(
    party: ControllerParty,
    tx: Transaction,
    batch: Mapping[str, pb.NewRecords],
    commitments: Mapping[str, bytes],
    in_escrow: set[str],
) -> None:
    raw, kept = dict[str, bytes](), dict[str, list[escrow.EscrowedPart]]()
    for pseudonym, (subject,) in tx.by_pseudonym(SubjectRow, batch).items():
        subject.commitment, new = commitments[pseudonym], batch[pseudonym]
        if new.custodies:
            custody.replace_parts(tx, pseudonym, parts := staging.parts_of(party, new))
            tx.execute(
                sa.update(PartRow).filter_by(pseudonym=pseudonym).where(custody.LIVE).values(state=HELD)
            )
            kept |= {pseudonym: custody.escrow_of(parts)} if party.config.escrow else {}
            continue
        raw[pseudonym] = new.opening.SerializeToString()
        if party.config.escrow or pseudonym in in_escrow:
            kept[pseudonym] = [party.escrow(new.opening, subject.sequence)]
    RAW.put(tx, raw)
    ESCROW.remove(tx, batch.keys())
    ESCROW.put(tx, {p: escrow.envelope_of(p, parts).SerializeToString() for p, parts in kept.items()})
