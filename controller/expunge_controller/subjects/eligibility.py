"""Whose records may be used for a purpose, and refusing a model that would leave some of them out."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.runtime.storage.reader import Reader
from expunge.runtime.storage.store import Transaction
from expunge.v1 import ModelSpec
from expunge_controller.subjects.custody import HELD_AT_SITES, LIVE
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import (
    RECEIVED,
    BasisRow,
    MemberRow,
    PartRow,
    RecordBlobRow,
    RequestRow,
    SubjectRow,
)

_LEFT_OUT = SubjectRow.commitment.is_not_distinct_from(b"")


def in_force(now: int) -> sa.ColumnElement[bool]:
    """The condition that a legal basis has neither ended nor expired."""
    return BasisRow.ended.is_(None) & (BasisRow.expires.is_(None) | (BasisRow.expires > now))


def enrolled(purpose: str) -> sa.Select[str]:
    """The pseudonym of everyone who ever enrolled for a purpose."""
    return sa.select(BasisRow.pseudonym).filter_by(purpose=purpose).distinct()


def with_any_basis(now: int) -> sa.Select[str]:
    """The pseudonyms of those who have a basis for any purpose, and no restriction."""
    basis = sa.exists().where(BasisRow.pseudonym == SubjectRow.pseudonym, in_force(now))
    return sa.select(SubjectRow.pseudonym).where(basis, ~SubjectRow.restricted)


def eligible(purpose: str, now: int) -> sa.Select[str]:
    """The pseudonyms of those with a basis, records, no restriction and no request still to be decided."""
    basis = sa.exists().where(BasisRow.pseudonym == SubjectRow.pseudonym, BasisRow.purpose == purpose)
    asking = SubjectRow.pseudonym.in_(
        sa.select(RequestRow.pseudonym).filter_by(phase=RECEIVED, correction=False)
    )
    return sa.select(SubjectRow.pseudonym).where(
        basis.where(in_force(now)), ~SubjectRow.restricted, ~asking, ~_LEFT_OUT
    )


def joinable(spec: ModelSpec, now: int) -> sa.Select[str]:
    """The pseudonyms of the eligible subjects who have no custodian outside this model's sites."""
    elsewhere = sa.exists().where(
        PartRow.pseudonym == SubjectRow.pseudonym, LIVE, PartRow.site.not_in(spec.sites)
    )
    return eligible(spec.purpose, now).where(~elsewhere)


def trainable(spec: ModelSpec, now: int) -> sa.Select[str]:
    """The pseudonyms of the eligible subjects whose site, or every custodian, is one of this model's."""
    chosen = SubjectRow.site.in_([*(spec.subjects_of or spec.sites), ""])
    if spec.replaces:
        # Someone of any site may have joined the model since it was trained.
        members = sa.select(MemberRow.pseudonym).filter_by(model=spec.replaces, present=True)
        return joinable(spec, now).where(chosen | SubjectRow.pseudonym.in_(members))
    return joinable(spec, now).where(chosen)


def require_records(reader: Reader, spec: ModelSpec, now: int) -> int:
    """How many are trainable. Unless for a successor, it refuses if anyone's records are missing."""
    everyone, missing = trainable(spec, now), 0
    with reader.now() as reading:
        total = count(tx := reading.tx, everyone)
        if not spec.replaces:
            damaged = [blob for blob in RAW.damaged(tx) if reader.lists_blob(blob)]
            readable = RAW.pseudonyms.where(RecordBlobRow.blob.not_in(damaged))
            absent = SubjectRow.pseudonym.not_in(readable) & SubjectRow.pseudonym.not_in(HELD_AT_SITES)
            missing = count(tx, everyone.where(absent))
    if missing:
        raise ExpungeError(
            Reason.WRONG_STATE,
            f"the raw records of {missing:,} of the {total:,} subjects with a basis for {spec.purpose} "
            f"have been deleted or damaged, so {spec.name} would be trained on only {total - missing:,}. "
            "They must consent again, which sends their records",
        )
    return total


def require_one_site_each(tx: Transaction, spec: ModelSpec, now: int) -> None:
    """Refuse a kind that bounds each subject's share at each site, if anyone has records at several."""
    several = sa.select(PartRow.pseudonym).where(LIVE).group_by(PartRow.pseudonym).having(sa.func.count() > 1)
    if found := count(tx, trainable(spec, now).where(SubjectRow.pseudonym.in_(several))):
        raise ExpungeError(
            Reason.NOT_ALLOWED,
            f"{found:,} subjects have records at more than one site. Each site bounds only its own share of "
            f"a subject, so the ε of a {spec.kind} model would not hold for them. Erase them, and enrol "
            "each from one site",
        )


def require_everyone(tx: Transaction, spec: ModelSpec, now: int) -> None:
    """Refuse to adopt weights while anyone who enrolled for the purpose could never be erased from them."""
    if outside := count(tx, enrolled(spec.purpose).where(BasisRow.pseudonym.not_in(trainable(spec, now)))):
        raise ExpungeError(
            Reason.NOT_ALLOWED,
            f"the given weights may have learnt from {outside:,} of the subjects who enrolled for "
            f"{spec.purpose} but have withdrawn, are restricted or are at another site, "
            "and nothing could take those out",
        )


def count(tx: Transaction, query: sa.Select[str]) -> int:
    """How many rows the query has."""
    return tx.scalar(sa.select(sa.func.count()).select_from(query.subquery())) or 0
