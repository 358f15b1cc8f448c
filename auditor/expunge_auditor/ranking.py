"""Ranking a model's subjects by their influence on its mistakes. It opens everyone's escrow."""

import hashlib

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.certificates import log_entry
from expunge.evidence.commitments import commit_records
from expunge.models.capabilities import Rankable, require
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Ranking, RankOrder, RankRequest
from expunge.vocabulary import Role
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.log import Log
from expunge_auditor.registry import Registry


def rank(party: Party, registry: Registry, inspection: Inspection, log: Log, request: RankRequest) -> Ranking:
    """The subjects whose erasure would most lower the examples' loss, by Q2. Only their order is told."""
    order = party.keyring.verify(request.order, RankOrder, Role.CONTROLLER)
    openings = [party.decrypt(envelope, envelopes.ANY_MODEL) for envelope in request.escrow]
    with registry.lock:
        model = registry.get(order.model)
        kind, examples = require(model.kind, Rankable), wire.unpack_rows(order.examples, model.layout)
        if not model.trained:
            raise ExpungeError(Reason.NOT_ALLOWED, f"{model.name} is derived; rank its source's subjects")
        if not order.count or not len(examples.labels):
            raise InputError("a ranking needs a count, and at least one example of the model's classes")
        kept = registry.load(model.snapshot)
        with holder_answers():
            weights = inspection.examiner(model).confirm(kept, examples.features).exact.weights
        change_without = kind.loss_change(kept.state, weights, examples)
        with party.store.transaction() as tx:
            leaves = {member.pseudonym: member.commitment for member in registry.members_of(order.model)}
            # The log is for ever, so it takes no hash of the examples, which are people's records.
            log.append(tx, log_entry("ranking", hashlib.sha256(order.model.encode()).hexdigest()))
    party.journal.record("ranking", model=order.model, subjects=len(request.escrow))
    changes = {}
    for opening in openings:
        if leaves.get(opening.pseudonym) == commit_records(opening):
            changes[opening.pseudonym] = change_without(wire.unpack_rows(opening.records, model.layout))
    harmful = sorted((change, pseudonym) for pseudonym, change in changes.items() if change < 0)
    return Ranking(pseudonyms=[pseudonym for _, pseudonym in harmful[: order.count]])
