"""Enrolment, and who may be processed for which purpose."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import SALT_BYTES, commit_records, pseudonym_of
from expunge.evidence.signing import peek, verify
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge.v1.controller_pb2 import Enrollee
from expunge.v1.data_pb2 import Envelope, Opening
from expunge.v1.statements_pb2 import Consent, Enrolment, ErasureRequest, Receipt, Signed
from expunge.vocabulary import Basis, Role
from expunge_controller.config import ControllerConfig, Purpose
from expunge_controller.private_terms import check_enrollee
from expunge_controller.shelves import ESCROW, RAW
from expunge_controller.tables import bases, former_enrolments, requests, subjects

Controller = Party[ControllerConfig]


def in_force(now: int) -> sa.ColumnElement[bool]:
    return bases.c.ended.is_(None) & (bases.c.expires.is_(None) | (bases.c.expires > now))


def eligible(purpose: str, now: int) -> sa.Select[str, str, bytes]:
    """Pseudonym, site and commitment of each subject whose records may be used for a purpose now."""
    has_basis = sa.exists().where(
        bases.c.pseudonym == subjects.c.pseudonym, bases.c.purpose == purpose, in_force(now)
    )
    asking = sa.select(requests.c.pseudonym).filter_by(phase="received")
    query = sa.select(subjects.c.pseudonym, subjects.c.site, subjects.c.commitment)
    return query.where(has_basis, ~subjects.c.restricted, subjects.c.pseudonym.not_in(asking))


def purpose_named(party: Controller, name: str) -> Purpose:
    for purpose in party.config.purposes:
        if purpose.name == name:
            return purpose
    known = ", ".join(purpose.name for purpose in party.config.purposes)
    raise InputError(f"there is no purpose called {name[:64]!r}; choose from {known}", Reason.NOT_FOUND)


def subject_row(tx: Transaction, pseudonym: str) -> Any:
    if row := tx.row(subjects, pseudonym=pseudonym):
        return row
    raise ExpungeError(Reason.NOT_FOUND, "no subject is enrolled under this pseudonym")


def seal_to_auditor(party: Controller, opening: Opening, context: str) -> Envelope:
    auditor = party.directory.auditor
    return envelopes.encrypt(
        opening,
        context=context,
        model=envelopes.ANY_MODEL,
        recipient=auditor.name,
        public_key=auditor.envelope_key,
    )


class Consents:
    def __init__(self, party: Controller) -> None:
        self._party = party
        self._layout = party.config.layout

    def enrol(self, enrollees: Sequence[Enrollee]) -> list[Signed]:
        """Record consent and keep the records. A repeated enrolment gets its first receipt."""
        now = self._party.clock.now()
        enrolments = {enrollee.opening.pseudonym: self._check(enrollee) for enrollee in enrollees}
        if len(enrolments) != len(enrollees):
            raise InputError("a subject appears twice in one batch")
        wire.unpack_encoded(b"".join(enrollee.opening.records.steps for enrollee in enrollees), self._layout)
        receipts, fresh, subject_rows, basis_rows = [], [], [], []
        with self._party.store.transaction() as tx:
            known = {row.pseudonym: row for row in tx.rows(subjects, pseudonym=list(enrolments))}
            for enrollee, (pseudonym, enrolment) in zip(enrollees, enrolments.items(), strict=True):
                before = known.get(pseudonym)
                if before and before.receipt and before.sequence == enrolment.sequence:
                    receipts.append(_first_receipt(before, enrolment))
                    continue
                if before:
                    self._clear_for_return(tx, before, enrolment)
                consents = [self._terms(consent, now) for consent in enrolment.consents]
                receipts.append(self._receipt(pseudonym, enrolment, consents, now))
                fresh.append(enrollee.opening)
                basis_rows += [
                    row for consent in consents for row in self._basis_rows(pseudonym, consent, now)
                ]
                subject_rows.append(
                    {
                        "pseudonym": pseudonym,
                        "site": enrollee.site,
                        "commitment": enrolment.commitment,
                        "sequence": enrolment.sequence,
                        "receipt": receipts[-1].SerializeToString(),
                        "enrolment": enrollee.enrolment.SerializeToString(),
                        "petition_sequence": before.petition_sequence if before else 0,
                        "restricted": bool(before and before.restricted),
                    }
                )
            tx.insert(subjects, *subject_rows)
            tx.insert(bases, *basis_rows)
            self._shelve(tx, fresh)
        self._party.journal.record("holds", what="records", subjects=len(fresh))
        return receipts

    def _check(self, enrollee: Enrollee) -> Enrolment:
        enrolment = verify(enrollee.enrolment, Enrolment, [peek(enrollee.enrolment, Enrolment).public_key])
        opening, records = enrollee.opening, enrollee.opening.records
        if (
            opening.pseudonym != pseudonym_of(enrolment.public_key)
            or commit_records(opening) != enrolment.commitment
        ):
            raise ExpungeError(
                Reason.RECORDS_MISMATCH, "the records are not those that the subject signed for"
            )
        if opening.ByteSize() > limits.SUBJECT_BYTES + 128:
            message = f"one subject's encoded records are over {limits.SUBJECT_BYTES // limits.MIB} MiB"
            raise InputError(message, Reason.TOO_LARGE)
        if not records.labels or len(records.steps) != 2 * self._layout.width * len(records.labels):
            raise InputError(
                f"a subject needs records of {self._layout.width} features, and a label for each"
            )
        if not all(
            0 < len(label.encode()) <= limits.LABEL_BYTES and "\0" not in label for label in records.labels
        ):
            raise InputError(f"a label is 1 to {limits.LABEL_BYTES} bytes of text")
        purposes = [consent.purpose for consent in enrolment.consents]
        if (
            len(opening.salt) != SALT_BYTES
            or not 0 < len(set(purposes)) == len(purposes)
            or enrolment.sequence >> 63
        ):
            raise InputError(
                f"an enrolment has a {SALT_BYTES}-byte salt, a sequence number and distinct purposes"
            )
        check_enrollee(self._party.config, enrollee)
        if enrollee.site:
            self._party.directory.named(enrollee.site, Role.PROCESSOR)
        return enrolment

    def _clear_for_return(self, tx: Transaction, before: Any, enrolment: Enrolment) -> None:
        if enrolment.sequence < before.sequence:
            raise ExpungeError(Reason.WRONG_STATE, "this enrolment is older than the subject's latest one")
        if before.commitment not in (None, enrolment.commitment):
            raise ExpungeError(
                Reason.RECORDS_MISMATCH, "the subject is enrolled with other records; erase those first"
            )
        purposes = {consent.purpose for consent in enrolment.consents}
        query = (
            sa.select(requests.c.signed)
            .filter_by(pseudonym=before.pseudonym)
            .where(requests.c.phase != "closed")
        )
        for data in tx.values(query):
            if purposes & set(peek(Signed.FromString(data), ErasureRequest).purposes or purposes):
                raise ExpungeError(Reason.WRONG_STATE, "an erasure for this purpose is still under way")
        if before.receipt:
            tx.insert(former_enrolments, {c.name: getattr(before, c.name) for c in former_enrolments.c})
        tx.delete(subjects, pseudonym=before.pseudonym)
        tx.delete(bases, pseudonym=before.pseudonym, purpose=list(purposes))

    def _terms(self, consent: Consent, now: int) -> Consent:
        purpose = purpose_named(self._party, consent.purpose)
        if consent.notice_version != purpose.notice_version:
            raise InputError(f"the notice for {purpose.name} is now at version {purpose.notice_version}")
        ends = [end for end in (wire.unpack_time(consent.expires), retention_end(purpose, now)) if end]
        if ends and min(ends) <= now:
            raise InputError("this consent has already expired")
        expires = wire.pack_time(min(ends, default=None))
        return Consent(
            purpose=purpose.name, notice_version=purpose.notice_version, expires=expires, bases=purpose.bases
        )

    def _basis_rows(self, pseudonym: str, consent: Consent, now: int) -> list[dict[str, Any]]:
        retention = retention_end(purpose_named(self._party, consent.purpose), now)
        row = {
            "pseudonym": pseudonym,
            "purpose": consent.purpose,
            "notice_version": consent.notice_version,
            "given": now,
        }
        return [
            row
            | {
                "basis": basis,
                "expires": wire.unpack_time(consent.expires) if basis == Basis.CONSENT else retention,
            }
            for basis in dict.fromkeys(consent.bases)
        ]

    def _receipt(self, pseudonym: str, enrolment: Enrolment, consents: list[Consent], now: int) -> Signed:
        receipt = Receipt(
            pseudonym=pseudonym,
            commitment=enrolment.commitment,
            consents=consents,
            enrolled=wire.pack_time(now),
            escrow=self._party.config.escrow,
        )
        return self._party.signer.sign(receipt)

    def _shelve(self, tx: Transaction, openings: list[Opening]) -> None:
        RAW.put(tx, {opening.pseudonym: opening.SerializeToString() for opening in openings})
        if self._party.config.escrow:
            sealed = (seal_to_auditor(self._party, opening, envelopes.ESCROW) for opening in openings)
            ESCROW.put(tx, {envelope.pseudonym: envelope.SerializeToString() for envelope in sealed})


def _first_receipt(before: Any, enrolment: Enrolment) -> Signed:
    """The answer to a repeated enrolment. Other terms under its number would be dropped unseen."""
    signed = Signed.FromString(before.receipt)
    receipt = peek(signed, Receipt)
    purposes = [{consent.purpose for consent in terms.consents} for terms in (receipt, enrolment)]
    if receipt.commitment != enrolment.commitment or purposes[0] != purposes[1]:
        raise ExpungeError(
            Reason.WRONG_STATE, "the subject's latest enrolment has this number, and other terms"
        )
    return signed


def retention_end(purpose: Purpose, now: int) -> int | None:
    return now + purpose.retention_days * DAY if purpose.retention_days else None
