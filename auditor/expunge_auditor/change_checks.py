"""Whether a holder has done what an order asked."""

from expunge.evidence.commitments import extend_manifest
from expunge.evidence.corrections import entering
from expunge.evidence.signing import digest
from expunge.v1 import Leaf, Order, Signed, Version
from expunge.vocabulary import Action, Relation, Verdict
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.inspection import Inspection
from expunge_auditor.judgement import Discrepancy, Judgement, check_draws
from expunge_auditor.registry import Registry
from expunge_auditor.snapshots import ShownVersion, Snapshot


def follows(order: Order) -> bool:
    """Whether the order makes a derived model from its source. Restoring one does."""
    derived = order.model.relation != Relation.TRAINED
    return order.action == Action.FOLLOW or (order.action == Action.RESTORE and derived)


class ChangeChecks:
    """Compares a holder's new version with the order and the expected snapshot. It stores nothing."""

    def __init__(self, registry: Registry, inspection: Inspection) -> None:
        self._registry, self._inspection = registry, inspection

    def examine(
        self, model: AuditedModel, order: Order, count: int
    ) -> tuple[Signed, Snapshot | None, list[Judgement]]:
        """The holder's new version, any new snapshot, and `count` verdicts. Raises `Discrepancy`."""
        brief = order.action == Action.RETIRE or self._inspection.examiner(model).knows_state
        shown = self._inspection.show(model, brief=brief)
        version = shown.version
        if version.retired:
            self._inspection.check_not_served(model)
            return shown.signed, None, [Judgement(Verdict.RETIRED, None)] * count
        if order.action == Action.RETIRE:
            raise Discrepancy("the holder has not retired the model")
        if version.change_id != order.change_id:
            raise Discrepancy("the holder has signed no version for this order")
        if follows(order):
            if version.number != order.version:
                raise Discrepancy("the holder has not followed the source to its latest version")
            self._inspection.check_follows(model)
            return shown.signed, None, [Judgement(Verdict.VERIFIED, None)]
        if order.action == Action.RESTORE:
            self._check_restored(model, shown)
            return shown.signed, None, [Judgement(Verdict.VERIFIED, None)]
        return shown.signed, *self._judge(model, order, shown)

    def _check_restored(self, model: AuditedModel, shown: ShownVersion) -> None:
        last, kept = model.version or Version(), self._registry.snapshots.load(model.snapshot)
        check_succession(model, shown.version, last.number, last.manifest)
        if not shown.commits_to(kept.state):
            raise Discrepancy("the restored state is not the one that was verified")
        check_draws(model.kind, kept.state, kept.draws, shown.draws)
        self._inspection.examiner(model).confirm(kept)

    def _judge(
        self, model: AuditedModel, order: Order, shown: ShownVersion
    ) -> tuple[Snapshot, list[Judgement]]:
        version, last = shown.version, model.version or Version()
        manifest = last.manifest
        if order.action == Action.JOIN:
            known = self._registry.commitments(order)
            joined = [Leaf(pseudonym=p, commitment=known[p] or b"") for p in order.pseudonyms]
            manifest = extend_manifest(manifest, joined)
        elif order.action == Action.RECTIFY:
            manifest = extend_manifest(manifest, entering(order))
        check_succession(model, version, last.number + 1, manifest)
        before, expected = (
            self._registry.snapshots.load(model.snapshot),
            self._registry.snapshots.load(model.expected),
        )
        if not expected.state.classes:
            raise Discrepancy("nothing is left of the model, and the holder has not retired it")
        expected = shown.as_drawn(expected, order.change_id)
        check_draws(model.kind, expected.state, expected.draws, shown.draws)
        after, judgements = self._inspection.examiner(model).judge(
            before, expected, shown, len(order.pseudonyms)
        )
        if model.kind.must_retire(after.state):
            raise Discrepancy("the model is past its drift budget, and the holder has not retired it")
        return after, judgements


def check_succession(model: AuditedModel, version: Version, number: int, manifest: bytes) -> None:
    """Raises `Discrepancy` unless a version has this number and manifest, and follows the verified one."""
    previous = digest(model.last_verified.version)
    if (version.number, version.previous, version.manifest) != (number, previous, manifest):
        raise Discrepancy("the holder's version does not follow the last verified one")
