"""The auditor's part in ranking a model's subjects. It gets no record: it gives a release, and sorts."""

import hashlib
from collections import defaultdict

from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import harms
from expunge.evidence.certificates import log_entry
from expunge.models.capabilities import Rankable, require
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.vocabulary import Role, check_id
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.locks import repeated_on_overlap
from expunge_auditor.log import Log
from expunge_auditor.registry import Registry


def ranked_model(registry: Registry, order: pb.EscrowOrder) -> AuditedModel:
    """The model that an order would rank. Raises unless it is as the order says, and can be ranked."""
    check_id(order.ranking_id, "ranking id")
    model = registry.get(order.model.name)
    require(model.kind, Rankable)
    if not model.trained:
        raise ExpungeError(Reason.NOT_ALLOWED, f"{model.name} is derived; rank its source's subjects")
    if model.retired or not model.seal or model.spec.purpose != order.model.purpose:
        raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not a sealed model of this purpose")
    return model


@repeated_on_overlap
def served_weights(party: Party, registry: Registry, inspection: Inspection, signed: pb.Signed) -> pb.State:
    """The classes and `weights` of a model's release, which any customer could work out from its answers."""
    order = party.keyring.verify(signed, pb.EscrowOrder, Role.CONTROLLER)
    with registry.locked(order.model):
        kept = registry.snapshots.load((model := ranked_model(registry, order)).snapshot)
        with holder_answers():
            served = inspection.examiner(model).confirm(kept).served
    return wire.pack_state(State(served.classes, {"weights": served.weights}))


def rank(party: Party, registry: Registry, log: Log, request: pb.RankRequest) -> pb.Ranking:
    """The members whose erasure would most lower the examples' loss. Only their order is told."""
    order = party.keyring.verify(request.order, pb.EscrowOrder, Role.CONTROLLER)
    name, totals = ranked_model(registry, order).name, defaultdict[str, float](float)
    for each in request.harms:
        found = harms.decrypt(each.ciphertext, order.ranking_id, party.envelope_key)
        if found.shape != (len(each.pseudonyms),):
            raise InputError("a party has not given one harm for each of its subjects")
        for pseudonym, harm in zip(each.pseudonyms, found.tolist(), strict=True):
            totals[pseudonym] += harm
    with registry.locked(order.model):
        members = {member.pseudonym for member in registry.members_of(name) if member.commitment}
    with party.store.transaction() as tx:
        log.append(tx, log_entry("ranking", hashlib.sha256(name.encode()).hexdigest()))
    party.journal.record("ranking", model=name, subjects=len(totals))
    harmful = sorted((-harm, p) for p, harm in totals.items() if harm > 0 and p in members)
    return pb.Ranking(pseudonyms=[pseudonym for _, pseudonym in harmful[: request.count]])
