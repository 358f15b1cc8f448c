"""Auditing a `replace` order, by which a sealed successor becomes the next version of a retrained model."""

import numpy as np

from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import digest
from expunge.models.capabilities import LearnsWithNoise, attested_of
from expunge.protocol.specs import replaced_by
from expunge.runtime.party import Party
from expunge.v1 import Audited, Order, Outcome, Signed, Version
from expunge.vocabulary import Verdict
from expunge_auditor import generations
from expunge_auditor.audited_model import AuditedModel, brief
from expunge_auditor.change_checks import check_succession
from expunge_auditor.inspection import Inspection
from expunge_auditor.judgement import Discrepancy, check_draws
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import Repairs

KEPT_WEIGHTS = "its successor has the weights that it was to replace"


class Succession:
    """Call each method with the lineage's lock held. The order's change id is the successor's name."""

    def __init__(self, party: Party, registry: Registry, inspection: Inspection, repairs: Repairs) -> None:
        self._party, self._registry, self._inspection, self._repairs = party, registry, inspection, repairs

    def open(self, model: AuditedModel, order: Order) -> None:
        """From now on the holder may serve either. Raises unless the successor is sealed and untouched."""
        successor = self._registry.get(order.change_id)
        replaced_by(model.spec, successor.spec)
        if model.retired or not model.seal or not order.chains:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not a granted model in service")
        if not successor.seal or successor.retired or successor.number or successor.change_id:
            raise ExpungeError(Reason.WRONG_STATE, f"{successor.name} is not as it was sealed")
        if lapse := model.lapse or successor.lapse:
            raise Discrepancy(lapse)
        self._repairs.ensure(successor)
        self._check_learnt_again(model, successor)
        model.change_id = order.change_id
        model.change = Order(change_id=order.change_id, action=order.action).SerializeToString()
        self._registry.save(model)

    def audit(self, model: AuditedModel) -> Outcome | None:
        """Raises `Discrepancy` unless the model now is its successor. None if it was retired instead."""
        registry, successor = self._registry, self._registry.get(model.change_id or "")
        if (shown := self._inspection.show(model, brief=True)).version.retired:
            return None
        if shown.version.change_id != successor.name:
            raise Discrepancy("the holder has signed no version for this order")
        after, sealed = model.replaced_by(successor), registry.snapshots.load(successor.snapshot)
        check_succession(model, shown.version, model.number + 1, (successor.version or Version()).manifest)
        if not shown.commits_to(sealed.state):
            raise Discrepancy("the stored model is not the one that was retrained and sealed")
        check_draws(successor.kind, sealed.state, sealed.draws, shown.draws)
        self._inspection.examiner(after).confirm(sealed)
        self._inspection.check_not_served(successor)
        return self._accept(after, successor, shown.signed)

    def _accept(self, after: AuditedModel, successor: AuditedModel, version: Signed) -> Outcome:
        seal = successor.sealed
        seal.model, seal.version = after.name, digest(version)
        audit = Audited(
            model=after.name,
            change_id=successor.name,
            action=after.open_order.action,
            version=version,
            findings=[brief(after.finding(Verdict.RETRAINED))],
            seal=self._party.signer.sign(seal),
        )
        after.seal = audit.seal.SerializeToString()
        after.last_verified.version.CopyFrom(version)
        with self._registry.transaction():
            generations.take_members(self._registry, after, successor.name, audit.findings[0].verdict)
            generations.end_adoption(self._registry, self._registry.get(after.name), after.number)
            generations.pass_on_spec(self._registry, after)
            outcome = self._registry.accept(after, self._party.signer.sign(audit))
        self._party.journal.record("destroyed", what="snapshot", model=successor.name, version=0)
        self._party.journal.record("holds", what="snapshot", model=after.name, version=outcome.version)
        return outcome

    def _check_learnt_again(self, model: AuditedModel, successor: AuditedModel) -> None:
        """A seal that takes weights on trust would take the old ones too. The same members may give those."""
        if successor.sealed.manifest == (model.version or Version()).manifest:
            return
        kind, new = successor.kind, self._registry.snapshots.load(successor.snapshot).state
        learnt = {*kind.parameters, *(kind.learnt if isinstance(kind, LearnsWithNoise) else ())}
        old = self._registry.snapshots.load(model.snapshot).state.arrays
        pairs = [(a, old[name]) for name, a in attested_of(kind, new).items() if name in learnt & old.keys()]
        if pairs and all(np.array_equal(a, b) for a, b in pairs):
            raise ExpungeError(Reason.SEAL_REFUSED, KEPT_WEIGHTS)
