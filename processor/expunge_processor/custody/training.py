"""Taking the records for a training from a site's own store and, for a successor, its file or escrow."""

from collections.abc import Sequence

import numpy as np

from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.releases import ScalesToLabels
from expunge.protocol import wire
from expunge.vocabulary import Action
from expunge_processor.custody import sources
from expunge_processor.custody.custodian import Custodian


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


def _records_of(
    custodian: Custodian, spec: pb.ModelSpec, leaves: Sequence[pb.Leaf], escrow: pb.ReleasedEscrow
) -> list[pb.Records]:
    """Exactly these parts' records, in order."""
    wanted = dict.fromkeys(leaf.pseudonym for leaf in leaves)
    if len(wanted) != len(leaves):
        raise InputError("a subject appears twice among the parts")
    found = (
        sources.readable(custodian, leaves, [escrow]) if spec.replaces else sources.held(custodian, leaves)
    )
    if missing := len(wanted) - len(found):
        raise ExpungeError(
            Reason.WRONG_STATE,
            f"{custodian.party.name} does not have the records of {missing:,} or more of its subjects, as "
            "they were deleted, damaged or lost in a restore. They must consent again, or be erased",
        )
    return [found[pseudonym] for pseudonym in wanted]
