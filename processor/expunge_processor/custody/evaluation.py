"""Measuring a model on a site's held-out subjects, whose records never leave it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from expunge import v1 as pb
from expunge.data.labels import respell
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import tagged_hash
from expunge.features.drafting.noisy import LEAST_SUBJECTS
from expunge.models.measurement import measure
from expunge.protocol import wire
from expunge.protocol.evaluations import pack_evaluation
from expunge.runtime.party import Party
from expunge.vocabulary import Role
from expunge_processor.custody.custodian import Custodian
from expunge_processor.holdings import Holdings, predictor_of, predictor_state


def evaluate(custodian: Custodian, task: pb.EvaluationTask) -> pb.Evaluation:
    """Borrow the model's release from its holder, and return only coarse figures of how it does.

    Subjects count in groups that never change, and a group counts only if all its members do. So no two
    results differ by fewer people than a group has. Once a group has dropped out the figures have noise
    too, since all its members may have had one label. Someone whose records were corrected counts as gone,
    or two results would differ by their correction.
    """
    party = custodian.party
    spec = _authorised(party, task.order, party.name).model
    kind, layout = wire.unpack_kind(spec), wire.unpack_layout(spec.layout)
    # Before the site's turn is taken, so that its erasures never wait for this model's holder.
    lent = party.peers.processor(spec.holder).bulk(lambda stub: stub.Lend, task.order, pb.data_pb2.State)
    with custodian.working():
        parts = {part.claim.pseudonym: part for part in custodian.matching(task.parts) if not part.revision}
        found = _records_of(custodian, parts)
        sizes = Counter(parts[pseudonym].group for pseudonym in found)
        new = _new_groups(custodian, sorted(pseudonym for pseudonym in found if not parts[pseudonym].group))
        counted = sorted(p for p in found if p in new or sizes[parts[p].group] == parts[p].group_size)
        if not counted:
            message = (
                f"{party.name} has no {LEAST_SUBJECTS} held-out subjects, and a result would not hide fewer"
            )
            raise InputError(message, Reason.NOT_ALLOWED)
        predictor, records = predictor_of(kind, layout, wire.unpack_state(lent)), [found[p] for p in counted]
        answers = predictor.scored(wire.unpack_encoded(wire.join_records(records).steps, layout))
        spelled = iter(respell([label for each in records for label in each.labels], set(predictor.classes)))
        labels = [[next(spelled) for _ in each.labels] for each in records]
        measured = measure(kind, answers, np.concatenate(labels), len(records))
        # Only the site has the salts. They fix the noise for as long as the same subjects count.
        key = tagged_hash("evaluation", *(parts[pseudonym].salt for pseudonym in counted))
        if _last_group(custodian) > len({parts[p].group for p in counted if p not in new}):
            measured = measured.with_noise(key, spec.name)
        custodian.parts.change(new, lambda part: part.MergeFrom(new[part.claim.pseudonym]))
    return pack_evaluation(measured.coarse(key, Counter(label for own in labels for label in set(own))))


def lend(party: Party, holdings: Holdings, signed: pb.Signed, asker: str) -> pb.data_pb2.State:
    """A holder's side: what a replica would get, for the site that the controller names."""
    order = _authorised(party, signed, asker)
    holding = holdings.get(order.model.name)
    if holding.version.number < order.version:
        raise ExpungeError(Reason.UNAVAILABLE, f"{order.model.name} is behind version {order.version}")
    return wire.pack_state(predictor_state(holding.predictor))


def _authorised(party: Party, signed: pb.Signed, site: str) -> pb.EvaluationOrder:
    order = party.keyring.verify(signed, pb.EvaluationOrder, Role.CONTROLLER)
    if order.site != site:
        raise ExpungeError(
            Reason.NOT_AUTHORISED, f"the order does not let {site} evaluate {order.model.name}"
        )
    party.check_chain(order.chain, site, order.model.purpose)
    return order


def _records_of(custodian: Custodian, parts: Mapping[str, pb.KeptPart]) -> dict[str, pb.Records]:
    """Those that the store, a kit or the file still has."""
    found: dict[str, pb.Records | None] = dict(custodian.parts.records(parts))
    found |= {pseudonym: custodian.from_kit(parts[pseudonym]) for pseudonym in parts.keys() - found.keys()}
    if custodian.file.exists:
        found |= custodian.reread([pseudonym for pseudonym, records in found.items() if records is None])
    return {pseudonym: records for pseudonym, records in found.items() if records}


def _last_group(custodian: Custodian) -> int:
    return max((part.group for part in custodian.parts.all()), default=0)


def _new_groups(custodian: Custodian, pseudonyms: Sequence[str]) -> dict[str, pb.KeptPart]:
    """Each one's group and its size, as fields of a part. If they are too few for a group, they get none."""
    count, first = len(pseudonyms) // LEAST_SUBJECTS, _last_group(custodian) + 1
    groups = enumerate((pseudonyms[start::count] for start in range(count)), first)
    return {p: pb.KeptPart(group=number, group_size=len(group)) for number, group in groups for p in group}
