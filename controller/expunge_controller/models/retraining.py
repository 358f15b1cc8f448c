"""Training a model again. Its *successor* is trained and sealed under another name, and then replaces it.

What is wanted is stored with the model as a `Retraining`. A successor is one attempt at that. It is never
changed: one that cannot be used is retired, and another is trained.
"""

import secrets
import time
from copy import deepcopy

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.capabilities import adoptable_of, descriptive_of
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import Action, Verdict
from expunge_controller.models import replacement
from expunge_controller.models.administration import ModelAdministration
from expunge_controller.models.budget import most_spent
from expunge_controller.models.lineage import Lineage, TrackedModel, members_of
from expunge_controller.models.orders import Orders
from expunge_controller.models.states import PENDING, SEALING, SERVING
from expunge_controller.models.training import Training
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import sources
from expunge_controller.tables import ModelRow

# A request does not start another retraining for so long after one was refused.
RETRY_SECONDS = 60
# A successor is sent everyone's records, and stays on record. Each that fails doubles the wait, up to this.
LONGEST_RETRY_SECONDS = DAY
NOT_RETRAINED = "it could not be retrained"
_UNWANTED = "it is no longer wanted"
_HOLDERS_FAULT = (Reason.SEAL_REFUSED, Reason.LEAD_REFUSED, Reason.AUDIT_FAILED)


class Retrainings:
    """Records which models are to be trained again, and takes each one's successor into service."""

    def __init__(
        self,
        party: ControllerParty,
        lineage: Lineage,
        administration: ModelAdministration,
        training: Training,
        orders: Orders,
    ) -> None:
        self._party, self._lineage, self._administration = party, lineage, administration
        self._training, self._orders = training, orders
        self._not_before: dict[str, float] = {}

    def order(self, asked: pb.Retraining) -> pb.Model:
        """Record the operator's order. Whatever can be refused now is, before any record moves."""
        name, asked.needed = asked.model.spec.name, False
        if successor := self.check(asked):
            self._leaving_out(successor, asked)
            self.record(asked)
        return self._administration.view(name)

    def check(self, asked: pb.Retraining) -> pb.ModelSpec | None:
        """The spec that a successor would have, or None for a repeat. It calls no other party."""
        model = self._lineage.get(asked.model.spec.name)
        if asked.model.spec.kind == model.spec.kind:
            asked.model.MergeFrom(pb.NewModel(given=dict(_described(model).given) | dict(asked.model.given)))
        return (
            self._administration.check(self._successor(model, asked)) if self._is_new(model, asked) else None
        )

    def record(self, asked: pb.Retraining) -> None:
        """Store an order that was checked, in place of any other. A request that waited still does."""
        with self._party.store.transaction() as tx:
            if self._is_new(model := self._lineage.get(asked.model.spec.name), asked):
                if successor := self._lineage.successor_of(model.name):
                    self._lineage.retire(successor.name, "another retraining was ordered")
                asked.needed |= bool((earlier := self.wanted(model)) and earlier.needed)
                self._store(tx, model.name, asked)

    def is_possible(self, model: TrackedModel) -> bool:
        """Whether to try retraining a model as it is, now."""
        return is_retrainable(model) and time.monotonic() >= self._not_before.get(model.name, 0)

    def want(self, name: str) -> None:
        """Record that a request waits for a model to be trained again: as it is, or as already ordered."""
        with self._party.store.transaction() as tx:
            asked = self.wanted(model := self._lineage.get(name)) or pb.Retraining(model=_described(model))
            if not asked.needed:
                asked.needed, asked.generation = True, model.spec.generation
                self._store(tx, name, asked)

    def wanted(self, model: TrackedModel) -> pb.Retraining | None:
        """What a model is to become, if anything. An order whose blob is damaged is given up."""
        if not model.row.retraining:
            return None
        with self._party.store.transaction() as tx:
            if (data := tx.find_blob(model.row.retraining)) is None and self._is_current(model):
                self._drop(
                    tx, model.name, f"{NOT_RETRAINED}: the order was damaged or lost, so give it again"
                )
        return pb.Retraining.FromString(data) if data else None

    def advance(self, model: TrackedModel, asked: pb.Retraining) -> None:
        """Train, seal and replace with no other change to the model in between.

        Its members' requests wait until then, so that none can undo the work.
        """
        try:
            successor = self._sealed_successor(model, asked)
        except ExpungeError as error:
            if error.transient:
                raise
            return self._give_up(model, asked, error)
        with self._party.store.transaction():
            if not self._is_current(model) or self._lineage.get(successor.name).status.ending:
                return self._lineage.retire(successor.name, _UNWANTED)
            self._lineage.set_change(model.name, pb.Order(change_id=successor.name, action=Action.REPLACE))
        return self.replace(self._lineage.get(model.name))

    def replace(self, model: TrackedModel) -> None:
        """Carry out a model's open `replace` order, and record what its audit found."""
        try:
            outcome = self._orders.carry_out(model, order := model.change or pb.Order())
        except ExpungeError as error:
            if error.reason is not Reason.SEAL_REFUSED:
                raise
            # The auditor has not opened the change, so the holder has not heard of it.
            asked = self.wanted(model) or pb.Retraining()
            with self._party.store.transaction():
                self._lineage.set_change(model.name, None)
                self._give_up(model, asked, error)
            return
        if (finding := outcome.findings[0]).verdict == Verdict.FAILED:
            self._lineage.fail(model, finding.reason)
        elif finding.verdict == Verdict.RETIRED:
            self._lineage.retire(model.name, "its holder destroyed it, and did not replace it")
        else:
            replacement.record(self._party, self._lineage, model.name, order.change_id, outcome)

    def reason_to_retire(self, successor: TrackedModel) -> str:
        """Why a successor cannot replace its model, if it cannot."""
        model, status = self._lineage.get(successor.spec.replaces), successor.status
        if model.status.ending or successor.spec.generation != model.spec.generation + 1:
            return f"{model.name} has been retired or replaced"
        if model.change and model.change.change_id == successor.name:
            return ""
        if not model.row.retraining or model.fault:
            return _UNWANTED
        if successor.fault or status.restore_id:
            return successor.fault or "its holder's copy is damaged"
        stale = status.stage is not PENDING and self._lineage.holds_ineligible(successor)
        return "someone in it has withdrawn, or is restricted" if stale else ""

    def _is_new(self, model: TrackedModel, asked: pb.Retraining) -> bool:
        """False for a repeat of an order that is under way or done. Raises if the model cannot have it."""
        if not model.trained or model.spec.replaces:
            raise InputError(f"{model.name} follows {model.spec.replaces or model.root}; retrain that")
        if model.status.ending:
            raise ExpungeError(Reason.MODEL_RETIRED, f"{model.name} is retired; train a new model")
        under_way = self.wanted(model) or pb.Retraining()
        same = (asked.model, asked.without_missing) == (under_way.model, under_way.without_missing)
        if same or asked.generation < model.spec.generation:
            return False
        if (asked.model.spec.purpose, asked.model.spec.holder) != (model.spec.purpose, model.spec.holder):
            raise InputError("a retraining cannot change a model's purpose or holder; train a new model")
        if model.change and model.change.action == Action.REPLACE and not model.fault:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is being replaced by its successor")
        if model.status.stage is not SERVING or model.fault:
            why = f"has failed ({model.fault}); repair it, and have it audited again" if model.fault else ""
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} {why or 'is not sealed yet'}")
        return True

    def _is_current(self, model: TrackedModel) -> bool:
        """Whether the retraining that was wanted when the model was read still is."""
        return self._lineage.get(model.name).row.retraining == model.row.retraining

    def _store(self, tx: Transaction, name: str, asked: pb.Retraining) -> None:
        self._drop(tx, name, "").retraining = tx.put_blob(asked.SerializeToString())

    def _drop(self, tx: Transaction, name: str, why: str) -> ModelRow:
        row = tx.get_one(ModelRow, name)
        tx.drop_blobs(row.retraining)
        row.retraining, row.refusal = None, why
        return row

    def _successor(self, model: TrackedModel, asked: pb.Retraining) -> pb.NewModel:
        new, generation = deepcopy(asked.model), model.spec.generation + 1
        suffix = f"~{generation}-{secrets.token_hex(4)}"
        new.spec.name = model.name[: limits.NAME_CHARACTERS - len(suffix)] + suffix
        new.spec.replaces, new.spec.generation = model.name, generation
        new.spec.relation = model.spec.relation
        with self._party.store.transaction() as tx:
            new.spec.earlier_epsilon, new.spec.earlier_delta = most_spent(tx, model)
        return new

    def _leaving_out(self, spec: pb.ModelSpec, asked: pb.Retraining) -> set[str]:
        """Those whose records cannot be had. Raises unless the retraining may go on without them."""
        missing = sources.missing(self._party, spec)
        if missing and len(missing.pseudonyms) == missing.among:
            raise ExpungeError(
                Reason.WRONG_STATE, f"{missing}. They must consent again, which sends their records"
            )
        if missing and not asked.without_missing:
            # Someone who is not in the model loses nothing by it, so they hold up nobody's erasure.
            members = members_of(spec.replaces)
            if not (asked.needed and missing.pseudonyms.isdisjoint(self._party.store.read(members))):
                advice = "`expunge retrain --without-missing` goes on without them"
                raise ExpungeError(Reason.WRONG_STATE, f"{missing}. {advice}")
        return missing.pseudonyms

    def _sealed_successor(self, model: TrackedModel, asked: pb.Retraining) -> TrackedModel:
        """The present attempt or a new one, taken as far as it goes. It is retiring if it cannot be used."""
        successor, missing = self._lineage.successor_of(model.name), None
        if successor is None:
            new = self._successor(model, asked)
            # If it is refused now, no party ever hears of it.
            missing = self._leaving_out(self._administration.check(new), asked)
            successor = self._administration.record(new)
        while not successor.status.ending:
            if reason := self.reason_to_retire(successor) if self._is_current(model) else _UNWANTED:
                self._lineage.retire(successor.name, reason)
            elif successor.status.stage is PENDING:
                leaving_out = self._leaving_out(successor.spec, asked) if missing is None else missing
                self._training.train(successor, leaving_out=leaving_out)
                missing = None
            elif successor.status.stage is SEALING:
                self._training.seal(successor)
            else:
                break
            successor = self._lineage.get(successor.name)
        return successor

    def _give_up(self, model: TrackedModel, asked: pb.Retraining, error: ExpungeError) -> None:
        """The model serves on. If its holder has kept a request from being carried out, it has failed."""
        why = f"{NOT_RETRAINED}: {error.message}"
        with self._party.store.transaction() as tx:
            if successor := self._lineage.successor_of(model.name):
                self._lineage.retire(successor.name, error.message)
            if not self._is_current(model):
                return
            # After the operator's own order, a request still has the model as it is to retrain.
            last_resort = asked.needed and asked.model == _described(model)
            if last_resort and error.reason in _HOLDERS_FAULT:
                self._lineage.fail(model, why)
                return
            self._drop(tx, model.name, why)
        if last_resort:
            attempts = (
                each.spec for each in self._lineage.all().values() if each.spec.replaces == model.name
            )
            failed = sum(spec.generation > model.spec.generation for spec in attempts) if successor else 1
            wait = min(RETRY_SECONDS * 2 ** (failed - 1), LONGEST_RETRY_SECONDS)
            self._not_before[model.name] = time.monotonic() + wait


def is_retrainable(model: TrackedModel) -> bool:
    """Whether records alone would train a model again. Whatever it adopted, only the operator could give."""
    kind = wire.unpack_kind(model.spec)
    adopted = adoptable_of(kind) and (model.spec.adopted or not model.spec.HasField("adopted"))
    unknown = descriptive_of(kind) and model.row.descriptive is None
    return not (adopted or unknown)


def _described(model: TrackedModel) -> pb.NewModel:
    """The order that would train a model again as it is."""
    new = pb.NewModel.FromString(model.row.descriptive or b"")
    new.spec.CopyFrom(model.spec)
    new.spec.ClearField("classes")
    new.spec.sites[:] = model.spec.subjects_of or model.spec.sites
    return new
