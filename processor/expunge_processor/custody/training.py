"""Taking the records for a training from a site's own store."""

from collections.abc import Sequence

import numpy as np

from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.releases import ScalesToLabels
from expunge.protocol import wire
from expunge.vocabulary import Action
from expunge_processor.custody.custodian import Custodian


def fill(custodian: Custodian, delivery: pb.Delivery) -> None:
    """Put the records of a delivery's parts into it."""
    if not delivery.parts:
        return
    if delivery.records.labels or delivery.records.steps or delivery.owned:
        raise InputError("a delivery has records or parts, and not both")
    custodian.party.read_order(delivery.order, Action.TRAIN)
    records = _records_of(custodian, delivery.parts)
    delivery.records.CopyFrom(wire.join_records(records))
    delivery.owned.extend(len(each.labels) for each in records)


def draft_settings(custodian: Custodian, request: pb.SettingsRequest) -> pb.DraftedSettings:
    """The settings that a kind drafts from these subjects' labels. No one label decides a value."""
    kind = wire.requested_kind(request.model)
    if not isinstance(kind, ScalesToLabels):
        return pb.DraftedSettings()
    labels = [records.labels[0] for records in _records_of(custodian, request.parts)]
    return pb.DraftedSettings(settings=kind.settings_from(np.array(labels, np.str_)))


def _records_of(custodian: Custodian, leaves: Sequence[pb.Leaf]) -> list[pb.Records]:
    """Exactly these parts' records, in order. Kits and the file are no source for a training."""
    wanted = dict.fromkeys(leaf.pseudonym for leaf in leaves)
    if len(wanted) != len(leaves):
        raise InputError("a subject appears twice among the parts")
    with custodian.working():
        found = custodian.parts.records(part.claim.pseudonym for part in custodian.matching(leaves))
    if missing := len(wanted) - len(found):
        raise ExpungeError(
            Reason.WRONG_STATE,
            f"{custodian.party.name} does not have the records of {missing:,} or more of its subjects, as "
            "they were deleted, damaged or lost in a restore. They must consent again, or be erased",
        )
    return [found[pseudonym] for pseudonym in wanted]
