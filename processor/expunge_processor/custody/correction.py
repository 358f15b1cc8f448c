"""A custodian's part in a correction: committing to a subject's changed rows, and giving up the old ones.

The new part is stored beside the enrolled one, and takes its place once the controller has enrolled it.
"""

import secrets
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import SALT_BYTES
from expunge.evidence.corrections import verify_correction
from expunge.vocabulary import check_id
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.erasure import enrolled_opening
from expunge_processor.custody.site_file import corrected_part, opening_of, opens, row_number


def commit(custodian: Custodian, request: pb.CorrectRequest) -> pb.Committed:
    """Commit to the rows that the file now has for a subject. The same rows get the same commitment."""
    party, pseudonym = custodian.party, check_id(request.pseudonym, "pseudonym")
    context = check_id(request.request_id, "request id")
    with custodian.working():
        if (part := custodian.parts.get(pseudonym)) is None:
            raise ExpungeError(Reason.NOT_FOUND, f"{party.name} is not the subject's custodian")
        records, answer = _rows_in_file(custodian, part), pb.Committed()
        with suppress(InputError):
            answer.replaced = party.encrypt_to_auditor(enrolled_opening(custodian, part), context).ciphertext

        def propose(kept: pb.KeptPart) -> None:
            if not (kept.corrections and opens(kept.corrections[-1], records)):
                kept.corrections.append(corrected_part(kept, secrets.token_bytes(SALT_BYTES), records))
            kept.corrections[-1].request_ids.append(context)
            kept.revision += 1

        if part.corrections or not opens(part, records):
            custodian.parts.change([pseudonym], propose)
        part = custodian.parts.get(pseudonym) or part
        new = [part, *part.corrections][-1]
        stated = pb.KeptPart(claim=new.claim, rows=new.rows, salt=new.salt)
        if part.HasField("records"):
            stated.records.SetInParent()
        answer.corrected = party.encrypt_to_auditor(opening_of(new, records), context).ciphertext
        answer.custody.CopyFrom(custodian.statement(stated, records if custodian.terms().escrow else None))
        return answer


def confirm(custodian: Custodian, signed: Sequence[pb.Signed]) -> list[pb.Signed]:
    """For each enrolled correction, sign that nothing is stored of the records which it replaced."""
    party, asked = custodian.party, [verify_correction(each, custodian.party.keyring) for each in signed]
    # To start work, a custodian learns which corrections are enrolled, and destroys what they replace.
    with custodian.working():
        custodian.exports.destroy(each.pseudonym for each in asked)
        parts = filter(None, (custodian.parts.get(each.pseudonym) for each in asked))
        waiting = {request_id for part in parts for new in part.corrections for request_id in new.request_ids}
    if any(each.request_id in waiting for each in asked):
        raise ExpungeError(Reason.UNAVAILABLE, "the controller has not enrolled this correction")
    destroyed = ["the records before the correction, and their salt"]
    return [party.signer.sign(pb.Destruction(scope=each.request_id, destroyed=destroyed)) for each in asked]


def _rows_in_file(custodian: Custodian, part: pb.KeptPart) -> pb.Records:
    file, site, pseudonym = custodian.file, custodian.party.name, part.claim.pseudonym
    if (records := file.records([part.id], custodian.parts.encoding_of(pseudonym)).get(part.id)) is None:
        raise InputError(f"{site}'s file {file.path.name} has no rows of the subject", Reason.NOT_FOUND)
    if records.ByteSize() > limits.SUBJECT_BYTES:
        message = f"one subject's encoded records are over {limits.SUBJECT_BYTES // limits.MIB} MiB"
        raise InputError(message, Reason.TOO_LARGE)
    if file.data.subject is None and not opens(part, records):
        others = [each for each in custodian.parts.all() if each.claim.pseudonym != pseudonym]
        taken = any(opens(other, records) for other in others) and _has_moved(custodian, others)
        if taken or _neighbour_has_moved(custodian, part, others):
            raise InputError(
                f"rows of {site}'s file {file.path.name} have moved, so its row numbers no longer say who "
                "is who. Put them back, and change only the cells that are wrong",
                Reason.RECORDS_MISMATCH,
            )
    return records


def _neighbour_has_moved(custodian: Custodian, part: pb.KeptPart, others: list[pb.KeptPart]) -> bool:
    """The row may then be that of someone who has no part, such as an erased person."""
    ordered = sorted(others, key=row_number)
    place = bisect(ordered, row_number(part), key=row_number)
    return any(
        _has_moved(custodian, [each])
        and custodian.file.find(each, custodian.parts.encoding_of(each.claim.pseudonym)) is not None
        for each in ordered[max(place - 1, 0) : place + 1]
    )


def _has_moved(custodian: Custodian, parts: list[pb.KeptPart]) -> bool:
    return None in custodian.reread(part.claim.pseudonym for part in parts).values()
