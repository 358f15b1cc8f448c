"""A custodian's part in a change of schema: encoding its own file again.

The same rows always give the same commitment under the same encoding. Each encoding has its own salt, or
two equal commitments would confirm the operator's guess at a cell.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from expunge import limits
from expunge import v1 as pb
from expunge.errors import InputError, Reason
from expunge.evidence.commitments import commit_records, tagged_hash
from expunge_processor.custody.changed_schemas import require_allowed
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.site_file import digest_of, opening_of, schema_of


def stage(custodian: Custodian, request: pb.EncodeRequest) -> pb.Commitments:
    """Commit to each subject's rows under the proposed schema, and store them beside the enrolled part."""
    site, file, encoding = custodian.party.name, custodian.file, request.encoding
    if not len(set(request.pseudonyms)) == len(request.pseudonyms) <= limits.COMMITTED_SUBJECTS:
        raise InputError(f"one call encodes at most {limits.COMMITTED_SUBJECTS:,} subjects, each once")
    with custodian.working():
        terms = custodian.terms()
        if (request.change_id, digest_of(encoding)) != (terms.proposed_change, terms.proposed_digest):
            message = f"{site} encodes again only with the schema that the controller has as proposed"
            raise InputError(message, Reason.NOT_ALLOWED)
        if request.accept_changes and file.data.subject is None:
            raise InputError(f"{site}'s subjects are row numbers, so a changed row could be someone else's")
        require_allowed(custodian, encoding)
        parts = [part for part in map(custodian.parts.get, request.pseudonyms) if part]
        new = encoded_again(custodian, encoding, parts)
        changed, unknown = _changed(custodian, parts, new)
        for pseudonym in changed:
            # It is a correction, as far as an evaluation goes.
            new[pseudonym].revision = 1
        refused = set() if request.accept_changes else changed | unknown
        staged = {pseudonym: part for pseudonym, part in new.items() if pseudonym not in refused}
        custodian.parts.stage(request.change_id, encoding, staged)
        answers = pb.Commitments()
        for pseudonym in request.pseudonyms:
            if part := staged.get(pseudonym):
                answers.committed.add(
                    custody=custodian.statement(part, part.records if terms.escrow else None)
                )
            elif pseudonym in new:
                refusal = f"their rows in {site}'s file are not those enrolled"
                answers.committed.add(reason=Reason.RECORDS_MISMATCH.name, refusal=refusal)
            elif custodian.parts.get(pseudonym) is None:
                answers.committed.add()
            else:
                answers.committed.add(reason=Reason.NOT_FOUND.name, refusal=f"they are not in {site}'s file")
    custodian.party.journal.record("holds", what="parts under a proposed schema", subjects=len(staged))
    return answers


def encoded_again(
    custodian: Custodian, encoding: pb.Encoding, parts: Sequence[pb.KeptPart]
) -> dict[str, pb.KeptPart]:
    """By pseudonym, each part as the file gives it under this encoding. Those it lacks are left out."""
    rows, found = custodian.file.records([part.id for part in parts], encoding), {}
    form = _form_of(encoding)
    for part in (part for part in parts if part.id in rows):
        records = rows[part.id]
        if records.ByteSize() > limits.SUBJECT_BYTES:
            message = f"one subject's encoded records are over {limits.SUBJECT_BYTES // limits.MIB} MiB"
            raise InputError(message, Reason.TOO_LARGE)
        new = pb.KeptPart(id=part.id, claim=part.claim, rows=len(records.labels))
        new.first_salt, own = part.first_salt or part.salt, custodian.parts.encoding_of(part.claim.pseudonym)
        new.salt = part.salt if _form_of(own) == form else tagged_hash("part salt", new.first_salt, form)
        new.records.CopyFrom(records)
        new.claim.commitment = commit_records(opening_of(new, records))
        found[part.claim.pseudonym] = new
    return found


def _form_of(encoding: pb.Encoding) -> bytes:
    """All that decides which records some rows become."""
    return _form(encoding.schema, tuple(encoding.labels))


@lru_cache(4)
def _form(text: str, labels: tuple[str, ...]) -> bytes:
    schema = schema_of(pb.Encoding(schema=text)).model_copy(update={"expansion": None})
    return json.dumps([schema.digest, sorted({*labels, *(schema.classes or ())})]).encode()


def _changed(
    custodian: Custodian, parts: Sequence[pb.KeptPart], new: dict[str, pb.KeptPart]
) -> tuple[set[str], set[str]]:
    """Those whose rows are not the enrolled ones, and those of whom a lost column leaves that unknown."""
    doubtful = {p for part in parts if (p := part.claim.pseudonym) in new and new[p].claim != part.claim}
    with suppress(InputError):
        return {
            pseudonym for pseudonym, records in custodian.reread(doubtful).items() if records is None
        }, set()
    return set(), doubtful
