"""A model's cohort: choosing who it is trained on and who joins later."""

import zlib
from collections.abc import Collection, Iterable

import sqlalchemy as sa
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from expunge import limits
from expunge.errors import InputError
from expunge.models.capabilities import Joinable
from expunge.models.kind import Guarantee, Kind
from expunge.protocol import wire
from expunge.runtime.storage.store import Store, Transaction, batches
from expunge.v1 import Leaf, Opening, Order, Records
from expunge.vocabulary import Action
from expunge_controller.models.budget import check_budget, draws_noise
from expunge_controller.models.lineage import Lineage, TrackedModel, members_of
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, eligibility
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import FormerMemberRow, MemberRow, ModelRow, SubjectRow

# Requests wait for the store while a page of a manifest is read.
_PAGE = 250
_COMMITMENTS = sa.select(SubjectRow.pseudonym, SubjectRow.commitment).where(
    SubjectRow.pseudonym.in_(sa.bindparam("whose"))
)


def choose(
    party: ControllerParty,
    lineage: Lineage,
    model: TrackedModel,
    *,
    everyone: bool,
    leaving_out: Collection[str] = (),
) -> dict[str, str]:
    """Record the eligible subjects as members, before their data moves, and return each one's site.

    Someone with custodians is at the first of those. With `everyone`, it refuses to leave out anyone who ever
    enrolled for the purpose. The model is `in_training` until the caller ends that.
    """
    eligibility.require_records(lineage.reader, model.spec, party.clock.now())
    spec, now, names = model.spec, party.clock.now(), {site: site for site in model.spec.sites}
    query = eligibility.trainable(spec, now).with_only_columns(SubjectRow.pseudonym, SubjectRow.site)
    with lineage.choosing, party.store.transaction() as tx:
        if draws_noise(model):
            eligibility.require_one_site_each(tx, spec, now)
        if everyone:
            eligibility.require_everyone(tx, spec, now)
        sites = {
            pseudonym: names.get(site) or spec.sites[zlib.crc32(pseudonym.encode()) % len(names)]
            for pseudonym, site in tx.execute(query.order_by(SubjectRow.pseudonym))
            if pseudonym not in leaving_out
        }
        sites |= {pseudonym: own[0] for pseudonym, own in custody.custodians_of(tx, sites).items()}
        if everyone and leaving_out:
            raise InputError("given weights may have learnt from those whose records are missing")
        if not sites:
            raise InputError(f"the controller has no records that may be used for {spec.purpose}")
        check_budget(tx, party.config.privacy_budget, lineage.all().values(), model, sites.keys())
        known = set(tx.scalars(sa.select(MemberRow.pseudonym).filter_by(model=model.name)))
        for site in set(sites.values()):
            # Someone may have enrolled again at another site since an earlier attempt.
            again = [pseudonym for pseudonym in known if sites.get(pseudonym) == site]
            update_members(tx, model.name, again, present=True, site=site)
        row = {"model": model.name, "present": True, "fits": 0 if draws_noise(model) else 1}
        new = (row | {"pseudonym": p, "site": site} for p, site in sites.items() if p not in known)
        tx.insert_all(MemberRow, new)
        lineage.in_training.add(model.name)
    return sites


def sites_of_members(party: ControllerParty, model: TrackedModel) -> dict[str, str]:
    """The site that each of a model's members was trained at."""
    query = sa.select(MemberRow.pseudonym, MemberRow.site).filter_by(model=model.name, present=True)
    with party.store.transaction() as tx:
        return dict(tx.execute(query).all())


def takes_joins(kind: Kind) -> bool:
    """Whether subjects can be added to a model of this kind without a retraining."""
    return isinstance(kind, Joinable) and kind.guarantee is Guarantee.EXACT


def plan_join(party: ControllerParty, lineage: Lineage, model: TrackedModel) -> Order | None:
    """Open the next join that the operator asked for, if any. Its subjects are members from now on."""
    if not model.row.join_wanted or model.row.retraining:
        return None
    outside = eligibility.joinable(model.spec, party.clock.now())
    outside = outside.where(SubjectRow.pseudonym.not_in(members_of(model.name)))
    held = SubjectRow.pseudonym.in_(RAW.pseudonyms) | SubjectRow.pseudonym.in_(custody.HELD_AT_SITES)
    query = outside.where(held).limit(limits.CHANGE_SUBJECTS)
    with lineage.choosing, party.store.transaction() as tx:
        if not (pseudonyms := sorted(tx.scalars(query))):
            row, left = tx.get_one(ModelRow, model.name), eligibility.count(tx, outside)
            refusal = f"{left:,} subjects could not join, since their raw records have been deleted"
            row.join_wanted, row.refusal = False, refusal if left else ""
            return None
        make_former(tx, MemberRow.model == model.name, MemberRow.pseudonym.in_(pseudonyms))
        member = {"model": model.name, "site": model.spec.holder, "present": True}
        tx.insert_all(MemberRow, (member | {"pseudonym": pseudonym} for pseudonym in pseudonyms))
        return lineage.open_change(model.name, Action.JOIN, pseudonyms)


def abandon_join(party: ControllerParty, name: str, order: Order, reason: str) -> None:
    """Give a join up, so that records which the model cannot take hold up nobody's erasure."""
    with party.store.transaction() as tx:
        joining = (MemberRow.model == name) & MemberRow.pseudonym.in_(order.pseudonyms)
        tx.execute(sa.delete(MemberRow).where(joining))
        row = tx.get_one(ModelRow, name)
        row.change, row.join_wanted, row.refusal = None, False, f"a join was refused: {reason}"


def make_former(tx: Transaction, *where: sa.ColumnElement[bool]) -> None:
    """Move these memberships among the former ones, since their subjects are in the model again."""
    columns = FormerMemberRow.__table__.c.keys()
    earlier = sa.select(*(MemberRow.__table__.c[name] for name in columns)).where(*where)
    tx.execute(sa.insert(FormerMemberRow).from_select(columns, earlier))
    tx.execute(sa.delete(MemberRow).where(*where))


def update_members(tx: Transaction, name: str, pseudonyms: Iterable[str], **columns: object) -> None:
    """Set these columns for any number of a model's members."""
    update = sa.update(MemberRow).filter_by(model=name).values(columns)
    for batch in batches(pseudonyms):
        tx.execute(update.where(MemberRow.pseudonym.in_(batch)))


def fill_manifest(
    store: Store, cohort: Iterable[str], manifest: RepeatedCompositeFieldContainer[Leaf]
) -> None:
    """Add each subject's commitment, in place and a page at a time, since there may be millions."""
    for batch in batches(sorted(cohort), _PAGE):
        with store.transaction() as tx:
            rows = tx.execute(_COMMITMENTS, {"whose": batch})
        for pseudonym, commitment in sorted(rows):
            manifest.add(pseudonym=pseudonym, commitment=commitment)


def pooled(batch: list[Opening]) -> tuple[Records, list[int]]:
    """The records end to end, and how many each subject owns."""
    parts = [opening.records for opening in batch]
    return wire.join_records(parts), [len(part.labels) for part in parts]
