"""A subject's rights other than erasure: access (Art. 15) and restriction (Art. 18)."""

from collections.abc import Iterator

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import pseudonym_of
from expunge.evidence.signing import peek, verify
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import Right, Role, parse
from expunge_controller import notices
from expunge_controller.erasure.requests import corrections_of, latest_commitment
from expunge_controller.models.budget import spending
from expunge_controller.models.lineage import Lineage
from expunge_controller.models.states import PENDING, RETIRED
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.subjects import custody
from expunge_controller.subjects.record_store import ESCROW, RAW, STAGED
from expunge_controller.tables import CLOSED, BasisRow, FormerEnrolmentRow, NoticeRow, RequestRow, SubjectRow


def petition(party: ControllerParty, lineage: Lineage, signed: pb.Signed) -> pb.Access:
    """Exercise the right that a subject signed for. An old petition cannot lift a later restriction."""
    asked = verify(signed, pb.Petition, [peek(signed, pb.Petition).public_key])
    pseudonym, right = pseudonym_of(asked.public_key), parse(Right, asked.right)
    with party.store.transaction() as tx:
        subject = subject_row(tx, pseudonym)
        if not (latest := subject.petition_sequence) <= asked.sequence < 2**63:
            raise ExpungeError(Reason.WRONG_STATE, "this petition is older than the subject's latest one")
        subject.petition_sequence = asked.sequence
        return exercise(party, lineage, pseudonym, right if asked.sequence > latest else Right.ACCESS)


def exercise(party: ControllerParty, lineage: Lineage, pseudonym: str, right: Right) -> pb.Access:
    """Set or lift a restriction, if that is the right, and return all that is known of the subject."""
    with party.store.transaction() as tx:
        subject, restricted = subject_row(tx, pseudonym), right is Right.RESTRICT
        if subject.restricted != restricted and right is not Right.ACCESS:
            subject.restricted = restricted
            notices.post(tx, lineage, f"{right}ed", [(pseudonym, ())])
        held = notices.memberships(tx, lineage, [pseudonym])[pseudonym]
        asked = sa.select(RequestRow.request_id).filter_by(pseudonym=pseudonym).order_by(RequestRow.position)
        access = pb.Access(
            request_ids=tx.scalars(asked.filter_by(correction=False)).all(),
            correction_ids=tx.scalars(asked.filter_by(correction=True)).all(),
            correcting=any(row.phase != CLOSED for row, _ in corrections_of(tx, pseudonym)),
            commitment=latest_commitment(tx, subject) or b"",
            restricted=subject.restricted,
            raw_records_held=any(store.having(tx, [pseudonym]) for store in (RAW, STAGED)),
            escrow_held=bool(ESCROW.get(tx, [pseudonym])),
            custodians=custody.summary(tx, pseudonym=pseudonym),
            consents=_consents(tx, subject),
        )
        for row in tx.scalars(sa.select(BasisRow).filter_by(pseudonym=pseudonym)):
            given, expires, ended = map(wire.pack_time, (row.given, row.expires, row.ended))
            named = {"purpose": row.purpose, "basis": row.basis, "notice_version": row.notice_version}
            access.bases.add(**named, given=given, expires=expires, ended=ended)
        sent = tx.scalars(sa.select(NoticeRow).filter_by(pseudonym=pseudonym)).all()
        for name in sorted({*notices.recipients(held), *(custodian.site for custodian in access.custodians)}):
            recipient = access.recipients.add(processor=name, role=Role.PROCESSOR)
            for notice in (notice for notice in sent if notice.recipient == name):
                (recipient.notified if notice.delivered else recipient.pending).append(notice.event)
        if held or access.request_ids or access.escrow_held:
            # It keeps the sums of every sealed model, and decrypts the records of those who are erased.
            access.recipients.add(processor=party.directory.auditor.name, role=Role.AUDITOR)
        _add_models(access, held)
        models = {model.name: model for model, _ in held}.values()
        access.epsilon_spent, access.delta_spent = spending(tx, models, pseudonym=pseudonym)[pseudonym]
        return access


def _add_models(access: pb.Access, held: notices.Memberships) -> None:
    for model, row in held:
        if row.first_version is None or model.status.stage is PENDING or model.spec.replaces:
            continue
        version = model.row.version
        last = version if row.erased_version is None else min(version, row.erased_version - 1)
        present = row.first_version <= last == version and model.status.stage is not RETIRED
        where = {"model": model.name, "processor": model.spec.holder, "relation": model.spec.relation}
        access.models.add(**where, first_version=row.first_version, last_version=last, present=present)


def _consents(tx: Transaction, subject: SubjectRow) -> Iterator[pb.ConsentRecord]:
    former = sa.select(FormerEnrolmentRow).filter_by(pseudonym=subject.pseudonym).order_by("sequence")
    for row in (row for row in (*tx.scalars(former), subject) if row.receipt):
        enrolment = pb.Signed.FromString(row.enrolment) if row.enrolment else None
        yield pb.ConsentRecord(enrolment=enrolment, receipt=pb.Signed.FromString(row.receipt))
