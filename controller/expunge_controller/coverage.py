"""Refusing a model that would leave out people who belong in it."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.v1.statements_pb2 import ModelSpec
from expunge_controller.consent import Controller, eligible
from expunge_controller.shelves import RAW
from expunge_controller.tables import bases, shelves, subjects


def entitled(party: Controller, spec: ModelSpec) -> sa.Select[str, str]:
    """Pseudonym and site of everyone whom this model may be trained on now."""
    query = eligible(spec.purpose, party.clock.now()).with_only_columns(subjects.c.pseudonym, subjects.c.site)
    return query.where(subjects.c.site.in_([*spec.sites, ""]))


def require_records(party: Controller, spec: ModelSpec) -> None:
    """Refuse to train unless the controller has the raw records of everyone whom it may train on."""
    everyone = entitled(party, spec)
    with party.store.transaction() as tx:
        readable = RAW.pseudonyms().where(shelves.c.blob.not_in(RAW.damaged(tx)))
    if missing := count(party, everyone.where(subjects.c.pseudonym.not_in(readable))):
        total = count(party, everyone)
        raise ExpungeError(
            Reason.WRONG_STATE,
            f"the raw records of {missing:,} of the {total:,} subjects with a basis for {spec.purpose} "
            f"have been deleted or damaged, so {spec.name} would be trained on only {total - missing:,}. "
            "They must consent again, which sends their records",
        )


def require_everyone(party: Controller, spec: ModelSpec) -> None:
    """Refuse to adopt weights while anyone who enrolled for the purpose could never be erased from them."""
    inside = entitled(party, spec).with_only_columns(subjects.c.pseudonym)
    enrolled = sa.select(bases.c.pseudonym).filter_by(purpose=spec.purpose).distinct()
    if outside := count(party, enrolled.where(bases.c.pseudonym.not_in(inside))):
        raise ExpungeError(
            Reason.NOT_ALLOWED,
            f"the given weights may have learnt from {outside:,} of the subjects who enrolled for "
            f"{spec.purpose} but have withdrawn, are restricted or are at another site, "
            "and nothing could take those out",
        )


def count(party: Controller, query: sa.SelectBase) -> int:
    """How many rows the query has."""
    with party.store.transaction() as tx:
        return int(tx.value(sa.select(sa.func.count()).select_from(query.subquery())))
