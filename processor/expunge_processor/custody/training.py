"""Taking the records for a training from a site's own store and, for a successor, its file or escrow."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.releases import ScalesToLabels
from expunge.protocol import wire
from expunge.vocabulary import Action, Lack
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.site_file import opens


def fill(custodian: Custodian, delivery: pb.Delivery) -> None:
    """Put the records of a delivery's parts into it."""
    if not delivery.parts:
        return
    if delivery.records.labels or delivery.records.steps or delivery.owned:
        raise InputError("a delivery has records or parts, and not both")
    spec = custodian.party.read_order(delivery.order, Action.TRAIN).model
    records = _records_of(custodian, spec, delivery.parts, delivery.escrow)
    delivery.records.CopyFrom(wire.join_records(records))
    delivery.owned.extend(len(each.labels) for each in records)


def draft_settings(custodian: Custodian, request: pb.SettingsRequest) -> pb.DraftedSettings:
    """The settings that a kind drafts from these subjects' labels. No one label decides a value."""
    kind = wire.requested_kind(request.model)
    if not isinstance(kind, ScalesToLabels):
        return pb.DraftedSettings()
    found = _records_of(custodian, request.model, request.parts, request.escrow)
    labels = [records.labels[0] for records in found]
    return pb.DraftedSettings(settings=kind.settings_from(np.array(labels, np.str_)))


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


def _records_of(
    custodian: Custodian, spec: pb.ModelSpec, leaves: Sequence[pb.Leaf], escrow: pb.ReleasedEscrow
) -> list[pb.Records]:
    """Exactly these parts' records, in order. Kits stand for the subjects' devices, so they are no source."""
    wanted = dict.fromkeys(leaf.pseudonym for leaf in leaves)
    if len(wanted) != len(leaves):
        raise InputError("a subject appears twice among the parts")
    with custodian.working():
        parts = {part.claim.pseudonym: part for part in custodian.matching(leaves)}
        found = custodian.parts.records(parts)
        if spec.replaces:
            released = custodian.party.read_escrow(escrow)
            found |= {p: o.records for p, o in released.items() if p in parts and opens(parts[p], o.records)}
            found |= _from_file(custodian, [part for p, part in parts.items() if p not in found])[0]
    if missing := len(wanted) - len(found):
        raise ExpungeError(
            Reason.WRONG_STATE,
            f"{custodian.party.name} does not have the records of {missing:,} or more of its subjects, as "
            "they were deleted, damaged or lost in a restore. They must consent again, or be erased",
        )
    return [found[pseudonym] for pseudonym in wanted]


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
