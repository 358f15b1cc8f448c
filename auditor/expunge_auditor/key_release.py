"""Releasing the keys of escrow to their readers."""

import hashlib
from contextlib import suppress

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes, escrow
from expunge.evidence.certificates import log_entry
from expunge.evidence.commitments import commit_records, subject_tag
from expunge.runtime.party import Party
from expunge.vocabulary import Role, check_id, check_name
from expunge_auditor import erased_subjects
from expunge_auditor.log import Log
from expunge_auditor.ranking import ranked_model
from expunge_auditor.registry import Registry


def release_keys(party: Party, registry: Registry, log: Log, request: pb.KeyRequest) -> pb.ReleasedKeys:
    """The keys that were wrapped for this reader, but for those of erased subjects. The order is logged."""
    order = party.keyring.verify(request.order, pb.EscrowOrder, Role.CONTROLLER)
    if order.pseudonym:
        # An export is for no model and no purpose.
        spec, entry = order.model, _export_entry(order, request)
    else:
        spec = ranked_model(registry, order).spec if order.ranking_id else _successor(registry, order.model)
        entry = log_entry("escrow", hashlib.sha256((order.ranking_id or spec.name).encode()).hexdigest())
    _check_size(len(request.keys))
    if (reader := party.directory.controller).name != request.reader:
        if request.reader not in spec.sites and not order.pseudonym:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"the reader is not a site of {spec.name}")
        reader = party.directory.named(request.reader, Role.PROCESSOR)
    keys = {}
    for pseudonym, wrapped in request.keys.items():
        with suppress(ExpungeError):
            if wrapped.reader == reader.name:
                keys[pseudonym] = escrow.unwrap(pseudonym, wrapped, party.envelope_key)
    reply = pb.ReleasedKeys(refusals=dict.fromkeys(set(request.keys) - keys.keys(), Reason.BAD_ENVELOPE.name))
    sequences = {pseudonym: request.keys[pseudonym].sequence for pseudonym in keys}
    for pseudonym in erased_subjects.erased(
        party, None if order.pseudonym else spec.purpose, sequences, request.enrolments
    ):
        reply.refusals[pseudonym] = Reason.ALREADY_ERASED.name
        del keys[pseudonym]
    if keys and not request.check_only:
        log.append_once(entry)
        party.journal.record("released", model=spec.name, reader=reader.name, subjects=len(keys))
        reply.keys = escrow.release(keys, reader=reader.name, public_key=reader.envelope_key)
    return reply


def convert(party: Party, request: pb.ConversionRequest) -> pb.Envelopes:
    """Open escrow of the first form, and put it under keys. What cannot be opened is left out.

    Only the controller ever made that form, so it is the reader. The number is one that the subject signed.
    """
    _check_size(len(request.escrow))
    signed, converted = erased_subjects.by_subject(request.enrolments), pb.Envelopes()
    reader, own = party.directory.controller.name, party.directory.auditor.envelope_key
    for envelope in request.escrow:
        if envelope.keys or envelope.other_parts or envelope.context != envelopes.ESCROW:
            raise InputError("only escrow that has no keys is converted")
        with suppress(ExpungeError):
            commitment = commit_records(opening := party.decrypt(envelope, envelopes.ANY_MODEL))
            numbers = [each.sequence for each in signed[envelope.pseudonym] if each.commitment == commitment]
            part = escrow.encrypt(opening, reader=reader, sequence=max(numbers, default=1), auditor_key=own)
            converted.envelopes.append(escrow.envelope_of(envelope.pseudonym, [part]))
    if converted.envelopes:
        party.journal.record("converted", what="escrow", subjects=len(converted.envelopes))
    return converted


def _export_entry(order: pb.EscrowOrder, request: pb.KeyRequest) -> str:
    """The log's entry for an export, which is of one subject and does not show which."""
    if order.HasField("model") or order.ranking_id or request.keys.keys() - {order.pseudonym}:
        raise ExpungeError(Reason.NOT_ALLOWED, "an export reads the escrow of the one subject that it names")
    return log_entry("export", subject_tag(check_id(order.export_id, "export id"), order.pseudonym))


def _successor(registry: Registry, spec: pb.ModelSpec) -> pb.ModelSpec:
    check_name(spec.name)
    if not spec.replaces or registry.get(spec.replaces).spec.purpose != spec.purpose:
        raise ExpungeError(
            Reason.NOT_ALLOWED, "escrow is read only to rank or retrain a model, for its purpose"
        )
    if (known := registry.find(spec.name)) and known.retired:
        raise ExpungeError(Reason.MODEL_RETIRED, f"{spec.name} is retired")
    return spec


def _check_size(subjects: int) -> None:
    if subjects > limits.ESCROW_SUBJECTS:
        raise InputError(f"one call is about at most {limits.ESCROW_SUBJECTS:,} subjects", Reason.TOO_LARGE)
