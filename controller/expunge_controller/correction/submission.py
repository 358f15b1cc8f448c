"""Taking a correction in. Whatever can be refused is refused here, before anything is stored."""

import numpy as np
import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.corrections import verify_correction
from expunge.models.cohort import trainable_classes
from expunge.models.correction import corrects_exactly
from expunge.models.kind import Rows
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import Role
from expunge_controller.erasure.requests import Requests, corrections_of, latest_commitment
from expunge_controller.models.budget import check_new_report
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.subjects import consent, custody, outdated, schemas
from expunge_controller.tables import ADMITTED, MemberRow


def submit(
    party: ControllerParty, lineage: Lineage, requests: Requests, made: pb.CorrectionSubmission, role: Role
) -> pb.Request:
    """Store a correction and return its report. One that repeats the subject's latest gets that report.

    A subject signs their own. The controller signs an operator's.
    """
    if role is Role.OPERATOR:
        made.order.public_key = b""
        made.request.CopyFrom(party.signer.sign(made.order))
    elif made.request.signer:
        raise ExpungeError(Reason.BAD_SIGNATURE, "this call takes a request signed by its subject")
    asked = verify_correction(made.request, party.keyring)
    made.parts.sort(key=lambda part: part.custody.signer)
    _check_records(party, made, asked)
    with party.store.transaction() as tx:
        if known := requests.repeated(made.request, asked.request_id):
            return known
        schemas.require_current(tx, party.config, made.schema)
        if (latest := latest_commitment(tx, subject_row(tx, asked.pseudonym))) is None:
            raise ExpungeError(Reason.ALREADY_ERASED, "the subject was erased, so has no records to correct")
        if asked.commitment == latest:
            return requests.view(_repeat(party, tx, made, asked))
        if asked.replaces != latest:
            message = "the subject's records have changed since this correction was made; make it again"
            raise ExpungeError(Reason.RECORDS_MISMATCH, message)
        if (sites := custody.custodians_of(tx, [asked.pseudonym])[asked.pseudonym]) != _sites_in(made):
            where = f"at {' and '.join(sites)}, and each must commit to its own" if sites else "at no site"
            raise InputError(f"the subject's records are {where}", Reason.NOT_ALLOWED)
        for model in () if made.parts else _holding(tx, lineage, asked.pseudonym):
            _check_model_takes(model, made.opening.records)
        check_new_report(tx, party.config.privacy_budget, lineage.all().values(), asked.pseudonym)
        old, kept = old_envelope(made, asked), pb.CorrectionSubmission(opening=made.opening)
        kept.parts.extend(pb.Committed(custody=part.custody, corrected=part.corrected) for part in made.parts)
        return requests.store(made.request, asked, old, submission=kept)


def old_envelope(made: pb.CorrectionSubmission, asked: pb.Correction) -> pb.Envelope | None:
    """The records that are to be replaced, if they all came with the request."""
    ciphertexts = [part.replaced for part in made.parts] or [made.ciphertext]
    return envelopes.of_parts(asked.pseudonym, asked.request_id, ciphertexts) if all(ciphertexts) else None


def new_envelope(party: ControllerParty, made: pb.CorrectionSubmission, asked: pb.Correction) -> pb.Envelope:
    """The corrected records, encrypted to the auditor."""
    if made.parts:
        return envelopes.of_parts(asked.pseudonym, asked.request_id, [part.corrected for part in made.parts])
    return party.encrypt_to_auditor(made.opening, asked.request_id)


def parts_in(party: ControllerParty, made: pb.CorrectionSubmission, asked: pb.Correction) -> custody.Parts:
    """What the subject's custodians signed. Raises unless those parts are the corrected records."""
    signed = pb.Enrollee(custodies=[part.custody for part in made.parts])
    return custody.read_parts(party, signed, asked.pseudonym, asked.commitment)


def _check_records(party: ControllerParty, made: pb.CorrectionSubmission, asked: pb.Correction) -> None:
    ciphertexts = [
        made.ciphertext,
        *(each for part in made.parts for each in (part.replaced, part.corrected)),
    ]
    if max(map(len, ciphertexts)) > limits.ENVELOPE_BYTES:
        raise InputError("an envelope is larger than any subject's records", Reason.TOO_LARGE)
    if not made.parts:
        consent.check_opening(party, pb.Enrollee(opening=made.opening), asked.pseudonym, asked.commitment)
        wire.unpack_encoded(made.opening.records.steps, party.config.layout)
    elif made.HasField("opening") or not all(part.corrected for part in made.parts):
        raise InputError("each custodian encrypts its corrected records, and then there is no opening")
    elif (parts := parts_in(party, made, asked)) and party.config.escrow:
        custody.escrow_of(parts)


def _repeat(
    party: ControllerParty, tx: Transaction, made: pb.CorrectionSubmission, asked: pb.Correction
) -> str:
    """The id of the correction that led to these records. If it has lost any, it gets them back."""
    made_before = [
        row for row, each in corrections_of(tx, asked.pseudonym) if each.commitment == asked.commitment
    ]
    if not made_before:
        raise InputError("these are the records that the subject is enrolled with, so nothing is corrected")
    if (row := made_before[-1]).phase == ADMITTED and not row.envelope:
        blob = tx.put_blob(new_envelope(party, made, asked).SerializeToString())
        row.envelope = blob
    if row.phase == ADMITTED and not made.parts and (old := old_envelope(made, asked)):
        outdated.supply(tx, old)
    return row.request_id


def _sites_in(made: pb.CorrectionSubmission) -> list[str]:
    return [part.custody.signer for part in made.parts]


def _holding(tx: Transaction, lineage: Lineage, pseudonym: str) -> list[TrackedModel]:
    names = tx.scalars(sa.select(MemberRow.model).filter_by(pseudonym=pseudonym, present=True))
    return [model for model in map(lineage.get, names) if not model.status.ending]


def _check_model_takes(model: TrackedModel, records: pb.Records) -> None:
    kind, layout = wire.unpack_kind(model.spec), wire.unpack_layout(model.spec.layout)
    try:
        classes = trainable_classes(kind, layout, set(records.labels))
        if corrects_exactly(kind):
            kind.targets(Rows(np.zeros((len(records.labels), 0)), np.array(records.labels, np.str_)), classes)
    except InputError as error:
        raise InputError(f"{model.name} cannot take the corrected records: {error}", error.reason) from None
