"""Where a custodian finds a part's records again: in its store, in its own file, or in released escrow.

Kits stand for the subjects' devices, so they are no source. Whatever is read is checked against the part's
commitment, and is never stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.errors import InputError, Reason
from expunge.vocabulary import Lack
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.site_file import opens


def held(custodian: Custodian, leaves: Sequence[pb.Leaf]) -> dict[str, pb.Records]:
    """By pseudonym, the records that its store still has of these parts."""
    with custodian.working():
        return custodian.parts.records(part.claim.pseudonym for part in custodian.matching(leaves))


def readable(
    custodian: Custodian, leaves: Sequence[pb.Leaf], escrow: Iterable[pb.ReleasedEscrow]
) -> dict[str, pb.Records]:
    """The same from every source. Escrow of a part that it does not know is passed over."""
    with custodian.working():
        parts = {part.claim.pseudonym: part for part in custodian.matching(leaves)}
        found = custodian.parts.records(parts)
        for released in map(custodian.party.read_escrow, escrow):
            found |= {p: o.records for p, o in released.items() if p in parts and opens(parts[p], o.records)}
        return found | _from_file(custodian, [part for p, part in parts.items() if p not in found])[0]


def find_lacks(custodian: Custodian, request: pb.LackRequest) -> pb.Lacks:
    """Which of these parts it could train a successor on only from escrow, or not at all."""
    if len(request.parts) > limits.ESCROW_SUBJECTS:
        raise InputError(f"one call is about at most {limits.ESCROW_SUBJECTS:,} parts", Reason.TOO_LARGE)
    with custodian.working():
        parts = {part.claim.pseudonym: part for part in custodian.matching(request.parts)}
        deleted = parts.keys() - custodian.parts.records(parts).keys()
        found, lack = _from_file(custodian, [parts[pseudonym] for pseudonym in deleted])
    unknown = {leaf.pseudonym: Lack.NO_PART for leaf in request.parts if leaf.pseudonym not in parts}
    return pb.Lacks(causes=unknown | dict.fromkeys(deleted - found.keys(), lack))


def _from_file(custodian: Custodian, parts: Sequence[pb.KeptPart]) -> tuple[dict[str, pb.Records], Lack]:
    """By pseudonym, the rows that open these parts' commitments, and why it has no others.

    The rows stay at the site, so the file need not be a `system_of_record`.
    """
    if not custodian.file.exists:
        return {}, Lack.NO_FILE
    groups, found = defaultdict[bytes, list[pb.KeptPart]](list), dict[str, pb.Records]()
    for part in parts:
        groups[custodian.parts.encoding_of(part.claim.pseudonym).SerializeToString()].append(part)
    try:
        for encoding, own in groups.items():
            found |= custodian.file.find_all(own, pb.Encoding.FromString(encoding))
    except InputError:
        return found, Lack.UNREADABLE
    return found, Lack.CHANGED
