"""Access (Art. 15) and restriction (Art. 18)."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import pseudonym_of
from expunge.evidence.signing import peek, verify
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.v1 import controller_pb2 as pb
from expunge.v1.statements_pb2 import Petition, Signed
from expunge.vocabulary import ModelState, Right, Role, parse
from expunge_controller.budget import spent_by
from expunge_controller.consent import Controller, subject_row
from expunge_controller.notices import Notices
from expunge_controller.shelves import ESCROW, RAW
from expunge_controller.tables import bases, former_enrolments, notices, requests, subjects


class Rights:
    def __init__(self, party: Controller, notices: Notices) -> None:
        self._party, self._notices = party, notices

    def petition(self, signed: Signed) -> pb.Access:
        """A subject's own request. An old one, replayed, cannot lift a later restriction."""
        petition = verify(signed, Petition, [peek(signed, Petition).public_key])
        pseudonym, right = pseudonym_of(petition.public_key), parse(Right, petition.right)
        with self._party.store.transaction() as tx:
            latest = subject_row(tx, pseudonym).petition_sequence
            if not latest <= petition.sequence < 2**63:
                raise ExpungeError(Reason.WRONG_STATE, "this petition is older than the subject's latest one")
            tx.update(subjects, {"petition_sequence": petition.sequence}, pseudonym=pseudonym)
            return self.exercise(pseudonym, right if petition.sequence > latest else Right.ACCESS)

    def exercise(self, pseudonym: str, right: Right) -> pb.Access:
        with self._party.store.transaction() as tx:
            restricted = right is Right.RESTRICT
            if subject_row(tx, pseudonym).restricted != restricted and right is not Right.ACCESS:
                tx.update(subjects, {"restricted": restricted}, pseudonym=pseudonym)
                self._notices.post(pseudonym, f"{right}ed")
            return self._access(pseudonym)

    def _access(self, pseudonym: str) -> pb.Access:
        with self._party.store.transaction() as tx:
            asked = (
                sa.select(requests.c.request_id).filter_by(pseudonym=pseudonym).order_by(requests.c.position)
            )
            access = pb.Access(
                request_ids=tx.values(asked),
                restricted=subject_row(tx, pseudonym).restricted,
                raw_records_held=bool(RAW.blobs(tx, [pseudonym])),
                escrow_held=bool(ESCROW.blobs(tx, [pseudonym])),
            )
            for row in tx.rows(bases, pseudonym=pseudonym):
                given, expires, ended = map(wire.pack_time, (row.given, row.expires, row.ended))
                named = {"purpose": row.purpose, "basis": row.basis, "notice_version": row.notice_version}
                access.bases.add(**named, given=given, expires=expires, ended=ended)
            sent = tx.rows(notices, pseudonym=pseudonym)
            for name in self._notices.recipients(pseudonym):
                events = {
                    done: [n.event for n in sent if (n.recipient, n.delivered) == (name, done)]
                    for done in (True, False)
                }
                access.recipients.add(
                    processor=name, role=Role.PROCESSOR, notified=events[True], pending=events[False]
                )
            if access.recipients or access.request_ids or access.escrow_held:
                # It keeps the sums of every sealed model, and opens the records of those who are erased.
                access.recipients.add(processor=self._party.directory.auditor.name, role=Role.AUDITOR)
            access.consents.extend(_consents(tx, pseudonym))
            for model, row in (memberships := self._notices.memberships(pseudonym)):
                if row.first_version is None or model.state is ModelState.PENDING:
                    continue
                last = model.row.version if row.present else min(model.row.version, row.erased_version - 1)
                present = (
                    row.first_version <= last == model.row.version and model.state is not ModelState.RETIRED
                )
                where = {"model": model.name, "processor": model.spec.holder, "relation": model.spec.relation}
                access.models.add(
                    **where, first_version=row.first_version, last_version=last, present=present
                )
            models = {model.name: model for model, _ in memberships}
            access.epsilon_spent, access.delta_spent = spent_by(self._party, models, pseudonym)
        return access


def _consents(tx: Transaction, pseudonym: str) -> list[pb.ConsentRecord]:
    rows = [*tx.rows(former_enrolments, pseudonym=pseudonym), subject_row(tx, pseudonym)]
    return [
        pb.ConsentRecord(
            enrolment=Signed.FromString(row.enrolment) if row.enrolment else None,
            receipt=Signed.FromString(row.receipt),
        )
        for row in sorted(rows, key=lambda row: row.sequence)
        if row.receipt
    ]
