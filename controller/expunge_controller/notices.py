"""Art. 19: telling each recipient of a subject's data about an erasure, correction or restriction."""

import secrets
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from expunge.errors import ExpungeError
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Notice, Notices
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.tables import (
    DELETED,
    ENDING,
    HELD,
    FormerMemberRow,
    MemberRow,
    MembershipRow,
    NoticeRow,
)

BATCH = 500
_WAITING = sa.select(NoticeRow.recipient).filter_by(delivered=False).distinct()
_NEXT = sa.select(NoticeRow).filter_by(recipient=sa.bindparam("to"), delivered=False).limit(BATCH)
_DELIVERED = sa.update(NoticeRow).where(NoticeRow.notice_id.in_(sa.bindparam("ids"))).values(delivered=True)
# Each model made from one subject's records, with each of their memberships of its trained model.
Memberships = list[tuple[TrackedModel, MembershipRow]]


def memberships(tx: Transaction, lineage: Lineage, pseudonyms: Collection[str]) -> dict[str, Memberships]:
    """By pseudonym, past memberships included."""
    former, latest = tx.by_pseudonym(FormerMemberRow, pseudonyms), tx.by_pseudonym(MemberRow, pseudonyms)
    models, found = lineage.all().values(), dict[str, Memberships]()
    for pseudonym in pseudonyms:
        rows: list[FormerMemberRow | MemberRow] = [*former[pseudonym], *latest[pseudonym]]
        found[pseudonym] = [(model, row) for model in models for row in rows if row.model == model.root]
    return found


def recipients(held: Memberships, purposes: Collection[str] = ()) -> list[str]:
    """The sites that got a subject's records, and the holders of models made from them."""
    chosen = [(model, row) for model, row in held if not purposes or model.spec.purpose in purposes]
    return sorted({name for model, row in chosen for name in (model.spec.holder, row.site)})


def post(tx: Transaction, lineage: Lineage, event: str, about: Sequence[tuple[str, Collection[str]]]) -> None:
    """Queue the notices about each pseudonym and its purposes. No purposes means all."""
    held = memberships(tx, lineage, {pseudonym for pseudonym, _ in about})
    custodians = custodians_of(tx, held, HELD, DELETED, ENDING)
    rows = (
        {"notice_id": secrets.token_hex(16), "pseudonym": pseudonym, "recipient": name, "event": event}
        for pseudonym, purposes in about
        for name in sorted({*recipients(held[pseudonym], purposes), *custodians[pseudonym]})
    )
    tx.insert_all(NoticeRow, rows)


def waiting(party: ControllerParty) -> Sequence[str]:
    """The recipients who have notices that are not delivered."""
    return party.store.read(_WAITING)


def deliver(party: ControllerParty, recipient: str) -> bool:
    """Send a recipient one batch. Returns whether more can go now; one that is down gets its own later."""
    if not (rows := party.store.read(_NEXT, to=recipient)):
        return False
    batch = [Notice(notice_id=row.notice_id, pseudonym=row.pseudonym, event=row.event) for row in rows]
    try:
        signed = Notices(notices=map(party.signer.sign, batch))
        party.peers.processor(recipient).call(lambda stub: stub.Notify, signed)
    except ExpungeError:
        return False
    with party.store.transaction() as tx:
        tx.execute(_DELIVERED, {"ids": [row.notice_id for row in rows]})
    return len(rows) == BATCH
