"""All that the controller holds on a subject (Art. 15), read for any number of them at once."""

from collections.abc import Collection, Iterable, Iterator

from expunge import v1 as pb
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import Role
from expunge_controller import notices
from expunge_controller.erasure.requests import latest_commitment
from expunge_controller.models.budget import cost_of, spending
from expunge_controller.models.lineage import Lineage
from expunge_controller.models.states import PENDING, RETIRED
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody
from expunge_controller.subjects.record_store import ESCROW, RAW, STAGED
from expunge_controller.tables import (
    CLOSED,
    BasisRow,
    FormerEnrolmentRow,
    NoticeRow,
    PartRow,
    RequestRow,
    SubjectRow,
)


def read_access(
    party: ControllerParty, tx: Transaction, lineage: Lineage, pseudonyms: Collection[str]
) -> dict[str, pb.Access]:
    """By pseudonym, for those of these subjects who have ever enrolled."""
    held, bases = notices.memberships(tx, lineage, pseudonyms), tx.by_pseudonym(BasisRow, pseudonyms)
    asked, sent = tx.by_pseudonym(RequestRow, pseudonyms), tx.by_pseudonym(NoticeRow, pseudonyms)
    former, parts = tx.by_pseudonym(FormerEnrolmentRow, pseudonyms), tx.by_pseudonym(PartRow, pseudonyms)
    raw = RAW.having(tx, pseudonyms) | STAGED.having(tx, pseudonyms)
    escrow, found = ESCROW.get(tx, pseudonyms), dict[str, pb.Access]()
    private = {
        name for name, model in lineage.all().items() if cost_of(model)[0] or model.spec.earlier_epsilon
    }
    for pseudonym, (subject,) in tx.by_pseudonym(SubjectRow, pseudonyms).items():
        own = sorted(asked[pseudonym], key=lambda row: row.position)
        corrections = [row for row in own if row.correction]
        access = found[pseudonym] = pb.Access(
            request_ids=[row.request_id for row in own if not row.correction],
            correction_ids=[row.request_id for row in corrections],
            correcting=any(row.phase != CLOSED for row in corrections),
            commitment=(latest_commitment(tx, subject) if corrections else subject.commitment) or b"",
            restricted=subject.restricted,
            raw_records_held=pseudonym in raw,
            escrow_held=pseudonym in escrow,
            custodians=custody.summary(tx, pseudonym=pseudonym) if parts[pseudonym] else (),
            consents=_consents([*sorted(former[pseudonym], key=lambda row: row.sequence), subject]),
            bases=map(_basis, bases[pseudonym]),
            models=_models(held[pseudonym]),
        )
        _add_recipients(party, access, held[pseudonym], sent[pseudonym])
        models = {model.name: model for model, _ in held[pseudonym] if model.name in private}.values()
        access.epsilon_spent, access.delta_spent = spending(tx, models, pseudonym=pseudonym)[pseudonym]
    return found


def _basis(row: BasisRow) -> pb.Basis:
    given, expires, ended = map(wire.pack_time, (row.given, row.expires, row.ended))
    named = {"purpose": row.purpose, "basis": row.basis, "notice_version": row.notice_version}
    return pb.Basis(**named, given=given, expires=expires, ended=ended, erased=row.erased)


def _add_recipients(
    party: ControllerParty, access: pb.Access, held: notices.Memberships, sent: list[NoticeRow]
) -> None:
    for name in sorted({*notices.recipients(held), *(custodian.site for custodian in access.custodians)}):
        recipient = access.recipients.add(processor=name, role=Role.PROCESSOR)
        for notice in (notice for notice in sent if notice.recipient == name):
            (recipient.notified if notice.delivered else recipient.pending).append(notice.event)
    if held or access.request_ids or access.escrow_held:
        # It keeps the sums of every sealed model, and decrypts the records of those who are erased.
        access.recipients.add(processor=party.directory.auditor.name, role=Role.AUDITOR)


def _models(held: notices.Memberships) -> Iterator[pb.Membership]:
    for model, row in held:
        if row.first_version is None or model.status.stage is PENDING or model.spec.replaces:
            continue
        version = model.row.version
        last = version if row.erased_version is None else min(version, row.erased_version - 1)
        present = row.first_version <= last == version and model.status.stage is not RETIRED
        where = {"model": model.name, "processor": model.spec.holder, "relation": model.spec.relation}
        yield pb.Membership(**where, first_version=row.first_version, last_version=last, present=present)


def _consents(rows: Iterable[FormerEnrolmentRow | SubjectRow]) -> Iterator[pb.ConsentRecord]:
    for row in (row for row in rows if row.receipt):
        enrolment = pb.Signed.FromString(row.enrolment) if row.enrolment else None
        yield pb.ConsentRecord(enrolment=enrolment, receipt=pb.Signed.FromString(row.receipt))
