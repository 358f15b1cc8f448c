"""Ranking a model's subjects by their harm. Each is scored by the party that may read their records."""

import secrets
from collections.abc import Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import harms
from expunge.features.drafting.noisy import LEAST_SUBJECTS
from expunge.models.capabilities import Rankable, require
from expunge.models.kind import State
from expunge.models.ranking import OwnRecords
from expunge.protocol import wire
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.storage.store import batches
from expunge_controller.grants import Grants
from expunge_controller.models.lineage import TrackedModel, members_of
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, escrow_keys, sources
from expunge_controller.subjects.eligibility import eligible
from expunge_controller.tables import SubjectRow

_NOBODY = "ranking needs escrow, the raw records or the sites' files, and none of them has these subjects"


def rank(party: ControllerParty, grants: Grants, model: TrackedModel, asked: pb.RankOrder) -> pb.Ranking:
    """The eligible members who harm a model most, and how many could not be scored."""
    if not model.steady:
        raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not serving a verified version")
    kind, layout = require(wire.unpack_kind(model.spec), Rankable), wire.unpack_layout(model.spec.layout)
    examples = wire.unpack_rows(asked.examples, layout)
    if not asked.count or not len(examples.labels):
        raise InputError("a ranking needs a count, and at least one example of the model's classes")
    order = pb.EscrowOrder(model=model.spec, ranking_id=secrets.token_hex(16))
    request, auditor = pb.RankRequest(order=party.signer.sign(order), count=asked.count), party.peers.auditor
    served = wire.unpack_state(auditor.bulk(lambda s: s.GetWeights, request.order, pb.State, LONG_TIMEOUT))
    query = eligible(model.spec.purpose, party.clock.now())
    with party.store.transaction() as tx:
        wanted = set(tx.scalars(query.where(SubjectRow.pseudonym.in_(members_of(model.name)))))
        parts = custody.leaves_by_site(tx, wanted)
    if parts and len(examples.labels) < LEAST_SUBJECTS:
        raise InputError(f"the sites get a sum over the examples, so there must be {LEAST_SUBJECTS} or more")
    weights, unread = served.arrays["weights"], set[str]()
    gradient = kind.loss_gradient(served.classes, weights, examples)
    own = wanted - {leaf.pseudonym for leaves in parts.values() for leaf in leaves}
    if found := list(sources.readable(party, order, own)):
        subjects = [wire.unpack_subjects([each.records for each in batch], layout) for batch in found]
        records = OwnRecords(kind, layout, served.classes, subjects)
        if not parts and records.weights.shape == weights.shape:
            # It has every record, so it needs no noise between it and the model.
            gradient = kind.loss_gradient(served.classes, weights := records.weights, examples)
        key, whose = party.directory.auditor.envelope_key, [o.pseudonym for batch in found for o in batch]
        request.harms.add(
            pseudonyms=whose, ciphertext=harms.encrypt(records.harm(weights, gradient), order.ranking_id, key)
        )
        own.difference_update(whose)
    terms = wire.pack_state(State(served.classes, {"weights": weights, "gradient": gradient}))
    for site, leaves in parts.items():
        task = pb.HarmTask(
            order=request.order, chain=grants.require(site, model.spec.purpose)[0], terms=terms
        )
        answer = _ask(party, order, site, leaves, task)
        unread |= {leaf.pseudonym for leaf in leaves}.intersection(answer.unread)
        request.harms.add(pseudonyms=[leaf.pseudonym for leaf in leaves], ciphertext=answer.ciphertext)
    if wanted and unread | own == wanted:
        raise ExpungeError(Reason.NOT_ALLOWED, _NOBODY)
    ranking = auditor.bulk(lambda stub: stub.Rank, request, pb.Ranking, LONG_TIMEOUT)
    return pb.Ranking(pseudonyms=ranking.pseudonyms, unread=len(unread | own))


def _ask(
    party: ControllerParty, order: pb.EscrowOrder, site: str, leaves: Sequence[pb.Leaf], task: pb.HarmTask
) -> pb.SiteHarms:
    """Give a custodian its parts, with the escrow of those that it lacks."""
    task.parts.extend(leaves)
    for batch in batches(sources.escrow_for(party, order, site, leaves).items(), limits.ESCROW_SUBJECTS):
        task.escrow.append(escrow_keys.release(party, order, site, dict(batch)))
    return party.peers.processor(site).bulk(lambda stub: stub.ScoreHarms, task, pb.SiteHarms, LONG_TIMEOUT)
