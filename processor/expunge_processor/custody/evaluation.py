"""Measuring a model on a site's held-out subjects, whose records never leave it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from expunge import v1 as pb
from expunge.data.labels import respell
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.drafting.noisy import LEAST_SUBJECTS
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.vocabulary import Role
from expunge_processor.custody.custodian import Custodian
from expunge_processor.holdings import Holdings, predictor_of, predictor_state


def evaluate(custodian: Custodian, task: pb.EvaluationTask) -> pb.Evaluation:
    """Borrow the model's release from its holder, and return only its quality and the counts."""
    party, signed = custodian.party, task.order
    spec = _authorised(party, signed, party.name).model
    with custodian.working():
        records = _records_of(custodian, task.parts)
    if not records:
        message = f"{party.name} has no {LEAST_SUBJECTS} held-out subjects, and a result would not hide fewer"
        raise InputError(message, Reason.NOT_ALLOWED)
    lent = party.peers.processor(spec.holder).bulk(lambda stub: stub.Lend, signed, pb.data_pb2.State)
    kind, pooled = wire.unpack_kind(spec), wire.join_records(records)
    predictor = predictor_of(kind, wire.unpack_state(lent))
    scores = predictor.scores(wire.unpack_encoded(pooled.steps, wire.unpack_layout(spec.layout)))
    labels = np.array(respell(pooled.labels, set(predictor.classes)), np.str_)
    quality = kind.quality(predictor.classes, scores, labels)
    return pb.Evaluation(quality=quality, subjects=len(records), rows=len(labels))


def lend(party: Party, holdings: Holdings, signed: pb.Signed, asker: str) -> pb.data_pb2.State:
    """A holder's side: what a replica would get, for the site that the controller names."""
    order = _authorised(party, signed, asker)
    holding = holdings.get(order.model.name)
    if holding.version.number != order.version:
        raise ExpungeError(Reason.UNAVAILABLE, f"{order.model.name} is not at version {order.version}")
    return wire.pack_state(predictor_state(holding.predictor))


def _authorised(party: Party, signed: pb.Signed, site: str) -> pb.EvaluationOrder:
    order = party.keyring.verify(signed, pb.EvaluationOrder, Role.CONTROLLER)
    if order.site != site:
        raise ExpungeError(
            Reason.NOT_AUTHORISED, f"the order does not let {site} evaluate {order.model.name}"
        )
    party.check_chain(order.chain, site, order.model.purpose)
    return order


def _records_of(custodian: Custodian, leaves: Sequence[pb.Leaf]) -> list[pb.Records]:
    """The records of each group whose members are all listed and at hand.

    A subject's group never changes, so no two results differ by fewer people than a group has.
    """
    _form_groups(custodian, sorted({p.claim.pseudonym for p in custodian.matching(leaves) if not p.group}))
    parts = {part.claim.pseudonym: part for part in custodian.matching(leaves) if part.group}
    found: dict[str, pb.Records | None] = dict(custodian.parts.records(parts))
    found |= {pseudonym: custodian.from_kit(parts[pseudonym]) for pseudonym in parts.keys() - found.keys()}
    if custodian.file.exists:
        found |= custodian.reread([pseudonym for pseudonym, records in found.items() if records is None])
    present = [(parts[pseudonym], records) for pseudonym, records in found.items() if records]
    sizes = Counter(part.group for part, _ in present)
    return [records for part, records in present if sizes[part.group] == part.group_size]


def _form_groups(custodian: Custodian, pseudonyms: Sequence[str]) -> None:
    """Divide these among new groups. If they are too few for one, they wait for others."""
    if count := len(pseudonyms) // LEAST_SUBJECTS:
        first = max(part.group for part in custodian.parts.all()) + 1
        groups = {pseudonym: first + place % count for place, pseudonym in enumerate(pseudonyms)}
        sizes = Counter(groups.values())

        def join(part: pb.KeptPart) -> None:
            part.group = groups[part.claim.pseudonym]
            part.group_size = sizes[part.group]

        custodian.parts.change(pseudonyms, join)
