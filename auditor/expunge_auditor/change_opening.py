"""Opening a change. The auditor works out what the model must become before its holder gets the records."""

from collections.abc import Sequence
from functools import partial

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import corrections, envelopes
from expunge.evidence.commitments import check_member, leaf_of
from expunge.models.correction import corrects_exactly
from expunge.models.kind import Rows
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Envelope, Opening, Order, Signed
from expunge.vocabulary import Action, Audit, Relation, Role
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.drawing import with_next_draws
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy
from expunge_auditor.locks import repeated_on_overlap
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import LOST_CHANGE, Repairs
from expunge_auditor.succession import Succession


class ChangeOpener:
    def __init__(
        self,
        party: Party,
        registry: Registry,
        inspection: Inspection,
        rechecks: Rechecks,
        repairs: Repairs,
        succession: Succession,
    ) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._rechecks, self._repairs, self._succession = rechecks, repairs, succession

    @repeated_on_overlap
    def open(self, signed: Signed, encrypted: Sequence[Envelope]) -> list[Envelope]:
        """Open an erase, join, rectify or replace, and return any records encrypted for the holder.

        An order to train or follow only makes its model known. Raises `Discrepancy` if the holder does not
        serve the last verified version, and `WRONG_STATE` while another change is open.
        """
        order = self._party.read_order(
            signed, Action.ERASE, Action.JOIN, Action.RECTIFY, Action.REPLACE, Action.FOLLOW, Action.TRAIN
        )
        if order.action == Action.REPLACE:
            with self._registry.locked(order.model, ordered=True):
                if model := self._to_change(order):
                    self._succession.open(model, order)
                    self._repairs.lost_changes.pop(model.name, None)
            return []
        if order.action in (Action.TRAIN, Action.FOLLOW):
            with self._registry.locked(order.model, ordered=True):
                if order.action == Action.TRAIN:
                    if (model := self._registry.for_order(order)).trained and model.version is None:
                        self._registry.save(model)
                elif not self._registry.outcome(order.model.name, order.change_id):
                    self.register_follower(self._registry.for_order(order), order)
            return []
        # A join's envelopes are made for it. A request's, or escrow, must never put a subject back in.
        context = order.change_id if order.action == Action.JOIN else None
        envelopes.check_order(order, encrypted, context=context)
        openings = [self._party.decrypt(envelope, envelopes.ANY_MODEL) for envelope in encrypted]
        own, new = corrections.split(order, openings)
        with self._registry.locked(order.model, ordered=True):
            if not (model := self._to_change(order)):
                return []
            self._check_members(order, own, repeat=model.change_id is not None)
            if model.change_id is None:
                self._expect(model, order, own, new)
                self._repairs.lost_changes.pop(model.name, None)
        holder = self._party.directory.named(model.spec.holder, Role.PROCESSOR)
        encrypt = partial(envelopes.encrypt, recipient=holder.name, public_key=holder.envelope_key)
        return [encrypt(opening, context=order.change_id, model=model.name) for opening in openings]

    def _to_change(self, order: Order) -> AuditedModel | None:
        """The order's model, or None if the change has been verified already."""
        model = self._registry.for_order(order)
        if self._registry.outcome(order.model.name, order.change_id):
            return None
        self._repairs.ensure(model)
        if model.change_id not in (None, order.change_id):
            raise ExpungeError(Reason.WRONG_STATE, f"another change to {model.name} is open")
        if model.spec.replaces:
            raise ExpungeError(
                Reason.NOT_ALLOWED, f"{model.name} is a successor, which stays as it was sealed"
            )
        return model

    def _check_members(self, order: Order, openings: Sequence[Opening], *, repeat: bool) -> None:
        known = self._registry.commitments(order)
        if order.action != Action.JOIN or repeat:
            for opening in openings:
                check_member(opening, known)
        elif any(known.values()):
            raise ExpungeError(Reason.ALREADY_EXISTS, "a subject is in the model already")

    def _expect(
        self, model: AuditedModel, order: Order, openings: Sequence[Opening], new: Sequence[Opening]
    ) -> None:
        """Check what the holder serves now, and store the snapshot that the change must lead to.

        In a correction, the `new` records take the place of the `openings`.
        """
        if new and not corrects_exactly(model.kind):
            raise InputError(f"{model.name} must be retrained for a correction", Reason.NOT_ALLOWED)
        before, joining = self._registry.snapshots.load(model.snapshot), order.action == Action.JOIN
        subjects, corrected = (
            [wire.unpack_rows(each.records, model.layout) for each in own] for own in (openings, new)
        )
        if model.lapse:
            raise Discrepancy(model.lapse)
        examiner = self._inspection.examiner(model)
        try:
            with holder_answers():
                release = examiner.confirm(before, Rows.stack(subjects + corrected).features)
        except Discrepancy as found:
            if not self._repairs.made_lost_change(model):
                self._rechecks.lapse(model, found.message)
                raise
            if model.spec.audit == Audit.Q2:
                raise self._repairs.cannot(model.name, LOST_CHANGE) from None
            release = examiner.verified_release(before)
        if corrected:
            expected = examiner.expect_correction(before, release.exact, subjects, corrected)
        else:
            expected = examiner.expect(before, release.exact, subjects, joining=joining)
        if len(expected.state.classes) > limits.CLASSES:
            raise InputError(f"the model would have more than {limits.CLASSES} classes", Reason.TOO_LARGE)
        if order.keep_serving and model.kind.must_retire(expected.state):
            raise ExpungeError(Reason.DRIFT_SPENT, f"{model.name} would have to be retired for this erasure")
        examiner.prepare(expected := with_next_draws(model.kind, before, release.exact.weights, expected))
        with self._registry.snapshots.keeping(model, expected) as model.expected:
            model.change_id, model.change = order.change_id, summary_of(order)
            self._registry.save(model)
            if joining:
                # They count as members from now, since the expected snapshot holds them.
                self._registry.add_members(model.name, [leaf_of(opening) for opening in openings])

    def register_follower(self, model: AuditedModel, order: Order) -> None:
        """A derived model is stored before it is made, so that no outage or failure hides it."""
        self._repairs.ensure(root := self._registry.lineage(model)[0])
        verified = root.version and root.number == order.version and not root.change_id
        if model.trained or not order.chains or not verified:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} has no such verified version to follow")
        if model.version is None:
            self._registry.save(model)
        elif model.spec.relation == Relation.OTHER:
            raise ExpungeError(
                Reason.NOT_ALLOWED, f"{model.name} cannot be made again, so it must be retired"
            )


def summary_of(order: Order) -> bytes:
    """What is stored of an open change's order."""
    summary = Order(change_id=order.change_id, action=order.action, pseudonyms=order.pseudonyms)
    summary.commitments.extend(order.commitments)
    return summary.SerializeToString()
