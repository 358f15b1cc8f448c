"""What the registry records when a successor replaces its model, and so begins a new generation."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from expunge.protocol import specs
from expunge.v1 import Member
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.registry import Registry
from expunge_auditor.tables import AuditedMemberRow

_ADOPTED_BEFORE = "adopted-before:"


def take_members(registry: Registry, model: AuditedModel, successor: str, verdict: str) -> None:
    """Make a successor's members the model's, and forget the successor.

    All who are not in it, or are in it with other records, get the verdict.
    """
    row, new = AuditedMemberRow, aliased(AuditedMemberRow)
    own = sa.update(row).filter_by(model=model.name)
    same = sa.select(new.commitment).where(new.model == successor, new.pseudonym == row.pseudonym)
    known = sa.select(new.pseudonym).where(new.model == model.name)
    with registry.transaction() as tx:
        leaving = own.where(
            row.commitment.is_not(None), ~same.where(new.commitment == row.commitment).exists()
        )
        tx.execute(leaving.values(verdict=verdict, version=model.number, relative_error=None))
        tx.execute(own.values(commitment=same.scalar_subquery()))
        joining = sa.update(row).where(row.model == successor, row.pseudonym.not_in(known))
        tx.execute(joining.values(model=model.name))
        registry.forget(successor, keeping=model.snapshot)


def add_former_members(
    registry: Registry, model: AuditedModel, members: Iterable[Member], verdict: str
) -> None:
    """Store those of these who have no row as having left with this verdict, in the model's version."""
    query = sa.select(AuditedMemberRow.pseudonym).filter_by(model=model.name)
    with registry.transaction() as tx:
        known = set(tx.scalars(query))
        rows = (
            {"model": model.name, "pseudonym": member.pseudonym, "commitment": None}
            | {"verdict": verdict, "version": model.number}
            for member in members
            if member.pseudonym not in known
        )
        tx.insert_all(AuditedMemberRow, rows)


def end_adoption(registry: Registry, before: AuditedModel, number: int) -> None:
    """Remember the version in which a model was retrained, if it rested on given arrays until then."""
    if before.adopted:
        with registry.transaction() as tx:
            tx.set_fact(f"{_ADOPTED_BEFORE}{before.name}", str(number))


def may_be_adopted(registry: Registry, model: AuditedModel) -> bool:
    """Whether it may rest on given arrays. A derived model keeps those until it follows a retraining."""
    if model.adopted:
        return True
    if model.trained or not (model.spec.generation and model.version) or model.retired:
        return False
    with registry.transaction() as tx:
        return model.number < int(tx.fact(f"{_ADOPTED_BEFORE}{registry.lineage(model)[0].name}") or 0)


def pass_on_spec(registry: Registry, source: AuditedModel) -> None:
    """Bring all that derives from a retrained model, and is not retired, into its generation."""
    for model in registry.all().values():
        if model.spec.source == source.name and not model.retired:
            follower = model.with_spec(specs.derived_from(source.spec, model.spec), source.last_verified)
            follower.resolution = source.resolution
            follower.last_verified.ClearField("drift")
            registry.save(follower)
            pass_on_spec(registry, follower)
