"""Enrolment: checking what a subject signed, recording their legal bases, and keeping their records."""

from collections.abc import Iterator, Mapping, Sequence

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import escrow
from expunge.evidence.commitments import SALT_BYTES, commit_records, pseudonym_of
from expunge.evidence.signing import peek, verify
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Consent, Enrollee, Enrolment, ErasureRequest, Receipt, Signed
from expunge.vocabulary import HELD_AND_LEFT_OUT, Basis, Role
from expunge_controller.config import ControllerConfig, Purpose
from expunge_controller.party import ControllerParty
from expunge_controller.private_terms import check_enrollee
from expunge_controller.subjects import custody, holds, schemas
from expunge_controller.subjects.record_store import ESCROW, RAW
from expunge_controller.tables import CLOSED, BasisRow, FormerEnrolmentRow, RequestRow, SubjectRow

# The receipt and the rows of bases for some consents, with their subject still to be filled in.
_Recorded = tuple[Receipt, list[dict[str, object]]]


def enrol(party: ControllerParty, enrollees: Sequence[Enrollee], schema: str = "") -> list[Signed]:
    """Enrol all or none, and return their signed receipts. A repeated enrolment gets its first receipt.

    `schema` is the digest of the one that their records are encoded by.
    """
    with party.store.transaction() as tx:
        schemas.require_current(tx, party.config, schema)
    config, now, layout = party.config, party.clock.now(), party.config.layout
    enrolments, parts = dict[str, Enrolment](), dict[str, custody.Parts]()
    for enrollee in enrollees:
        enrolment = _verify(enrollee.enrolment)
        enrolments[pseudonym := pseudonym_of(enrolment.public_key)] = enrolment
        if enrollee.custodies:
            parts[pseudonym] = custody.read_parts(party, enrollee, pseudonym, enrolment.commitment)
        else:
            _check_opening(party, layout.width, enrollee, pseudonym, enrolment.commitment)
    if len(enrolments) != len(enrollees):
        raise InputError("a subject appears twice in one batch")
    wire.unpack_encoded(b"".join(enrollee.opening.records.steps for enrollee in enrollees), layout)
    receipts, fresh, subjects, bases = [], [], [], list[Mapping[str, object]]()
    recorded = dict[tuple[bytes, ...], _Recorded]()
    with party.store.transaction() as tx:
        # The schema may have been changed meanwhile.
        schemas.require_current(tx, party.config, schema)
        known = {p: row for p, (row,) in tx.by_pseudonym(SubjectRow, enrolments).items()}
        repeats = {p for p, row in known.items() if row.receipt and row.sequence == enrolments[p].sequence}
        parts = {p: own for p, own in parts.items() if p not in repeats}
        custody.record_parts(tx, parts)
        _replace_earlier(tx, {p: row for p, row in known.items() if p not in repeats}, enrolments)
        for enrollee, (pseudonym, enrolment) in zip(enrollees, enrolments.items(), strict=True):
            if (before := known.get(pseudonym)) and pseudonym in repeats:
                receipts.append(_first_receipt(before, enrolment))
                continue
            # Most subjects of a batch sign the same consents.
            if (asked := tuple(map(Consent.SerializeToString, enrolment.consents))) not in recorded:
                recorded[asked] = _recorded(config, enrolment.consents, now)
            receipt, rows = recorded[asked]
            receipt.pseudonym, receipt.commitment = pseudonym, enrolment.commitment
            receipts.append(party.signer.sign(receipt))
            fresh += [] if enrollee.custodies else [enrollee.opening]
            bases += [row | {"pseudonym": pseudonym} for row in rows]
            subject = {
                "pseudonym": pseudonym,
                "site": enrollee.site or (before.site if before else ""),
                "commitment": enrolment.commitment,
                "sequence": enrolment.sequence,
                "receipt": receipts[-1].SerializeToString(),
                "enrolment": enrollee.enrolment.SerializeToString(),
                "petition_sequence": before.petition_sequence if before else 0,
                "restricted": bool(before and before.restricted),
            }
            subjects.append(subject)
        tx.insert_all(SubjectRow, subjects)
        tx.insert_all(BasisRow, bases)
        RAW.put(tx, {opening.pseudonym: opening.SerializeToString() for opening in fresh})
        if config.escrow:
            kept = {o.pseudonym: [party.escrow(o, enrolments[o.pseudonym].sequence)] for o in fresh}
            kept |= {pseudonym: custody.escrow_of(own) for pseudonym, own in parts.items()}
            ESCROW.put(tx, {p: escrow.envelope_of(p, own).SerializeToString() for p, own in kept.items()})
    if parts:
        party.journal.record("holds", what="commitments", subjects=len(parts))
    if fresh or not any(enrollee.custodies for enrollee in enrollees):
        party.journal.record("holds", what="records", subjects=len(fresh))
    return receipts


def basis_rows(pseudonym: str, purpose: Purpose, consent: Consent, now: int) -> Iterator[dict[str, object]]:
    """A row for each of the purpose's bases. Only consent itself can expire before the retention period."""
    row = {"pseudonym": pseudonym, "purpose": purpose.name, "notice_version": consent.notice_version}
    for basis in dict.fromkeys(purpose.bases):
        chosen = wire.unpack_time(consent.expires) if basis == Basis.CONSENT else None
        yield {**row, "basis": basis, "given": now, "expires": chosen or _retention_end(purpose, now)}


def _verify(signed: Signed) -> Enrolment:
    enrolment = verify(signed, Enrolment, [peek(signed, Enrolment).public_key])
    if not 0 < len(_purposes(enrolment)) == len(enrolment.consents) or enrolment.sequence >> 63:
        raise InputError("an enrolment has a sequence number and distinct purposes")
    return enrolment


def check_opening(party: ControllerParty, enrollee: Enrollee, pseudonym: str, commitment: bytes) -> None:
    """Raises unless these are records that the controller can take, and that the subject signed for."""
    _check_opening(party, party.config.layout.width, enrollee, pseudonym, commitment)


def _check_opening(
    party: ControllerParty, width: int, enrollee: Enrollee, pseudonym: str, commitment: bytes
) -> None:
    opening = enrollee.opening
    records, labels = opening.records, opening.records.labels[:]
    if opening.pseudonym != pseudonym or commit_records(opening) != commitment:
        raise ExpungeError(Reason.RECORDS_MISMATCH, "the records are not those that the subject signed for")
    if opening.ByteSize() > limits.SUBJECT_BYTES + 128:
        message = f"one subject's encoded records are over {limits.SUBJECT_BYTES // limits.MIB} MiB"
        raise InputError(message, Reason.TOO_LARGE)
    if not labels or len(records.steps) != 2 * width * len(labels):
        raise InputError(f"a subject needs records of {width} features, and a label for each")
    if not all(0 < len(label.encode()) <= limits.LABEL_BYTES and "\0" not in label for label in labels):
        raise InputError(f"a label is 1 to {limits.LABEL_BYTES} bytes of text")
    if len(opening.salt) != SALT_BYTES or opening.parts:
        raise InputError(f"an enrolment's records have one {SALT_BYTES}-byte salt")
    check_enrollee(party.config, enrollee)
    if enrollee.site:
        party.directory.named(enrollee.site, Role.PROCESSOR)


def _replace_earlier(tx: Transaction, known: Mapping[str, SubjectRow], new: Mapping[str, Enrolment]) -> None:
    """Make way for those who enrol again, or refuse them. Their earlier signed statements are kept."""
    for p, row in known.items():
        if new[p].sequence < row.sequence:
            raise ExpungeError(Reason.WRONG_STATE, "this enrolment is older than the subject's latest one")
        if row.commitment and row.commitment != new[p].commitment:
            message = "the subject is enrolled with other records; only a correction changes those"
            raise ExpungeError(Reason.RECORDS_MISMATCH, message)
    left_out = {p for p, row in known.items() if row.commitment == b""}
    if left_out and left_out.intersection(tx.scalars(holds.HELD)):
        raise ExpungeError(Reason.WRONG_STATE, HELD_AND_LEFT_OUT)
    asking = sa.select(RequestRow).where(RequestRow.pseudonym.in_(known), RequestRow.phase != CLOSED)
    for request in tx.scalars(asking.filter_by(correction=False)):
        purposes = _purposes(new[request.pseudonym])
        if purposes & set(peek(Signed.FromString(request.signed), ErasureRequest).purposes or purposes):
            raise ExpungeError(Reason.WRONG_STATE, "an erasure for this purpose is still under way")
    columns = FormerEnrolmentRow.__table__.c.keys()
    former = ({name: getattr(row, name) for name in columns} for row in known.values() if row.receipt)
    tx.insert_all(FormerEnrolmentRow, former)
    tx.execute(sa.delete(SubjectRow).where(SubjectRow.pseudonym.in_(known)))
    for purpose in {purpose for p in known for purpose in _purposes(new[p])}:
        renewing = [p for p in known if purpose in _purposes(new[p])]
        tx.execute(sa.delete(BasisRow).filter_by(purpose=purpose).where(BasisRow.pseudonym.in_(renewing)))


def _recorded(config: ControllerConfig, given: Sequence[Consent], now: int) -> _Recorded:
    consents = [_terms(config, consent, now) for consent in given]
    rows = [row for each in consents for row in basis_rows("", config.purpose(each.purpose), each, now)]
    return Receipt(consents=consents, enrolled=wire.pack_time(now), escrow=config.escrow), rows


def _terms(config: ControllerConfig, consent: Consent, now: int) -> Consent:
    """The consent as the controller records it: with the purpose's bases, and within its retention period."""
    purpose = config.purpose(consent.purpose)
    if consent.notice_version != purpose.notice_version:
        raise InputError(f"the notice for {purpose.name} is now at version {purpose.notice_version}")
    ends = [end for end in (wire.unpack_time(consent.expires), _retention_end(purpose, now)) if end]
    if ends and min(ends) <= now:
        raise InputError("this consent has already expired")
    expires = wire.pack_time(min(ends, default=None))
    return Consent(
        purpose=purpose.name, notice_version=purpose.notice_version, expires=expires, bases=purpose.bases
    )


def _first_receipt(before: SubjectRow, enrolment: Enrolment) -> Signed:
    """The answer to a repeated enrolment. Other terms under its number would be dropped unseen."""
    receipt = peek(signed := Signed.FromString(before.receipt), Receipt)
    if receipt.commitment != enrolment.commitment or _purposes(receipt) != _purposes(enrolment):
        message = "the subject's latest enrolment has this number, and other terms"
        raise ExpungeError(Reason.WRONG_STATE, message)
    return signed


def _purposes(terms: Enrolment | Receipt) -> set[str]:
    return {consent.purpose for consent in terms.consents}


def _retention_end(purpose: Purpose, now: int) -> int | None:
    return now + purpose.retention_days * DAY if purpose.retention_days else None
