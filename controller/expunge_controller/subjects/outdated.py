"""Which trained models hold records of a subject other than the enrolled ones, as after a correction.

Each such membership is *outdated*, and keeps the records that would take the subject out of that model.
"""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from expunge.runtime.storage.store import Transaction
from expunge.v1 import Envelope
from expunge_controller.tables import MemberRow, OutdatedRow, SubjectRow

_SAME = (MemberRow.pseudonym == OutdatedRow.pseudonym) & (MemberRow.model == OutdatedRow.model)
_PRESENT = sa.exists().where(_SAME, MemberRow.present)
_SEALED_IN = sa.select(MemberRow.model).where(MemberRow.present, MemberRow.first_version.is_not(None))
_IN_MODEL = sa.select(OutdatedRow).filter_by(model=sa.bindparam("model"))
_NEEDLESS = sa.select(OutdatedRow).where(~_PRESENT | OutdatedRow.model.not_in(sa.bindparam("live")))


def mark(tx: Transaction, old: Envelope | None, pseudonym: str, replaced: bytes, enrolled: bytes) -> None:
    """Note that a subject's commitment has changed. `old` opens the `replaced` one, if it can be had."""
    known = {row.model: row for row in tx.by_pseudonym(OutdatedRow, [pseudonym])[pseudonym]}
    for model in set(tx.scalars(_SEALED_IN.where(MemberRow.pseudonym == pseudonym))) - known.keys():
        blob = tx.put_blob(old.SerializeToString()) if old else None
        tx.add(OutdatedRow(pseudonym=pseudonym, model=model, commitment=replaced, envelope=blob))
    for row in known.values():
        row.refusal = ""
    _remove(tx, [row for row in known.values() if row.commitment == enrolled])


def mark_everyone(tx: Transaction, models: Collection[str]) -> None:
    """Call it before many commitments change, and `unmark_unchanged` afterwards. No old records are kept."""
    members = (
        _SEALED_IN.add_columns(MemberRow.pseudonym, SubjectRow.commitment, sa.literal(""))
        .join(SubjectRow, SubjectRow.pseudonym == MemberRow.pseudonym)
        .where(MemberRow.model.in_(models), SubjectRow.commitment.is_not(None), ~sa.exists().where(_SAME))
    )
    tx.execute(sa.insert(OutdatedRow).from_select(["model", "pseudonym", "commitment", "refusal"], members))


def unmark_unchanged(tx: Transaction) -> None:
    """Undo `mark_everyone` for those whose commitment is what it was."""
    same = (SubjectRow.pseudonym == OutdatedRow.pseudonym) & (SubjectRow.commitment == OutdatedRow.commitment)
    unchanged = sa.delete(OutdatedRow).where(OutdatedRow.envelope.is_(None), sa.exists().where(same))
    tx.execute(unchanged)


def set_held(tx: Transaction, model: str, pseudonym: str, commitment: bytes) -> None:
    """Record under which commitment a model holds a member, as the auditor has it."""
    row = tx.get(OutdatedRow, (pseudonym, model))
    if tx.get_one(SubjectRow, pseudonym).commitment in (commitment, None):
        _remove(tx, [row] if row else [])
    elif row is None:
        tx.add(OutdatedRow(pseudonym=pseudonym, model=model, commitment=commitment, envelope=None))
    elif row.commitment != commitment:
        row.commitment = commitment
        discard_envelope(tx, row)


def supply(tx: Transaction, old: Envelope) -> None:
    """Give a subject's old records to each outdated membership that has none. They are checked when used."""
    for row in tx.scalars(sa.select(OutdatedRow).filter_by(pseudonym=old.pseudonym, envelope=None)):
        row.envelope = tx.put_blob(old.SerializeToString())


def in_model(tx: Transaction, model: str) -> dict[str, OutdatedRow]:
    """By pseudonym."""
    return {row.pseudonym: row for row in tx.scalars(_IN_MODEL, {"model": model})}


def envelopes(tx: Transaction, model: str, pseudonyms: Collection[str]) -> dict[str, Envelope | None]:
    """For those of these subjects who are outdated, the records that the model holds, or None if lost."""
    found: dict[str, Envelope | None] = {}
    for row in (row for pseudonym, row in in_model(tx, model).items() if pseudonym in pseudonyms):
        data = row.envelope and tx.find_blob(row.envelope)
        found[row.pseudonym] = Envelope.FromString(data) if data else None
        if not data:
            discard_envelope(tx, row)
    return found


def discard_envelope(tx: Transaction, row: OutdatedRow) -> None:
    """Destroy old records that cannot be used. The model then has to be retrained or retired."""
    tx.drop_blobs(row.envelope)
    row.envelope = None


def end(tx: Transaction, model: str, pseudonyms: Collection[str] | None = None) -> None:
    """The model now holds the enrolled records of these subjects, or of everyone. Destroy the old ones."""
    if pseudonyms is None:
        # After a change of schema there may be millions.
        tx.execute(sa.delete(OutdatedRow).filter_by(model=model, envelope=None))
    _remove(tx, [row for p, row in in_model(tx, model).items() if pseudonyms is None or p in pseudonyms])


def sweep(tx: Transaction, live: Collection[str]) -> None:
    """Destroy the old records of those who have left a model, and those of a model that is not `live`."""
    _remove(tx, tx.scalars(_NEEDLESS, {"live": list(live)}))


def _remove(tx: Transaction, rows: Iterable[OutdatedRow]) -> None:
    for row in rows:
        tx.drop_blobs(row.envelope)
        tx.delete(row)
