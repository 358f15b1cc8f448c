"""Correcting a trained model: by one order where that is exact, or by retraining."""

import secrets
from collections.abc import Sequence

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.models.correction import corrects_exactly
from expunge.protocol import wire
from expunge.v1 import Order, Outcome
from expunge.vocabulary import Action
from expunge_controller.erasure import envelopes
from expunge_controller.erasure.model_changes import BAD_RECORDS, ModelChanges
from expunge_controller.erasure.requests import TrackedRequest
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.orders import Orders
from expunge_controller.models.retraining import NOT_RETRAINED, Retrainings
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.subjects import outdated

# An order carries two envelopes for each subject.
_MOST_SUBJECTS = limits.CHANGE_SUBJECTS // 2


class ModelCorrections:
    """Plans each `rectify` order, has it carried out, and records what its audit found."""

    def __init__(
        self,
        party: ControllerParty,
        lineage: Lineage,
        orders: Orders,
        changes: ModelChanges,
        retrainings: Retrainings,
    ) -> None:
        self._party, self._lineage, self._orders = party, lineage, orders
        self._changes, self._retrainings = changes, retrainings
        # The models that have refused an order for several subjects, and so get one for each.
        self._singly: set[str] = set()

    def change(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> bool:
        """Finish a model's open `rectify` order, or do the next thing for its outdated members, if any."""
        waiting = _waiting(model, admitted)
        if order := model.change or self._plan(model, waiting):
            outcome = self._carry_out(model, order)
            with self._party.store.transaction() as tx:
                if outcome and self._changes.record(model, outcome):
                    outdated.end(tx, model.name, order.pseudonyms)
            return True
        self._singly.discard(model.name)
        if any(_needs_retraining(request, model) for request in waiting) and self._retrainings.is_possible(
            model
        ):
            self._retrainings.want(model.name)
            return True
        return False

    def _plan(self, model: TrackedModel, waiting: Sequence[TrackedRequest]) -> Order | None:
        ready = [each for each in waiting if each.row.envelope and not _needs_retraining(each, model)]
        pseudonyms = list(dict.fromkeys(request.row.pseudonym for request in ready))
        if not (pseudonyms := pseudonyms[: 1 if model.name in self._singly else _MOST_SUBJECTS]):
            return None
        order = Order(change_id=secrets.token_hex(16), action=Action.RECTIFY, pseudonyms=pseudonyms)
        with self._lineage.choosing, self._party.store.transaction() as tx:
            order.commitments.extend(subject_row(tx, pseudonym).commitment or b"" for pseudonym in pseudonyms)
            self._lineage.set_change(model.name, order)
        served = [request.row.request_id for request in ready if request.row.pseudonym in pseudonyms]
        self._party.journal.record("change", model=model.name, change=order.change_id, requests=served)
        return order

    def _carry_out(self, model: TrackedModel, order: Order) -> Outcome | None:
        """None if the change was given up, because someone's records are damaged or refused."""
        party, named = self._party, set(order.pseudonyms)
        with party.store.transaction() as tx:
            found = envelopes.of_admitted(party, named)
            new = {envelope.pseudonym: envelope for envelope in found.values()}
            old = {
                p: envelope for p, envelope in outdated.envelopes(tx, model.name, named).items() if envelope
            }
        if old.keys() == new.keys() == named:
            try:
                return self._orders.carry_out(
                    model, order, [own[p] for own in (old, new) for p in order.pseudonyms]
                )
            except ExpungeError as error:
                if error.reason not in (*BAD_RECORDS, Reason.BAD_ENVELOPE):
                    raise
                if not envelopes.discard_unusable(party, found, model.name, named):
                    self._refused(model, order, error.message)
        return self._changes.cancel(model, order)

    def _refused(self, model: TrackedModel, order: Order, why: str) -> None:
        self._singly.add(model.name)
        with self._party.store.transaction() as tx:
            if len(order.pseudonyms) == 1:
                outdated.in_model(tx, model.name)[order.pseudonyms[0]].refusal = why


def obstacle_to(request: TrackedRequest, model: TrackedModel, *, retrainable: bool) -> str:
    """Why a serving model keeps a correction's old records, unless that is only a matter of time."""
    if (held := request.outdated.get(model.name)) is None or model.row.retraining:
        return ""
    if held.refusal:
        return f"it cannot take the new ones ({held.refusal}). Correct them again, or retire it"
    if not _needs_retraining(request, model):
        return "" if request.row.envelope else "the controller has lost the new ones, so ask again"
    if model.row.refusal.startswith(NOT_RETRAINED):
        return model.row.refusal
    return (
        "" if retrainable else "only the operator can have it retrained, with `expunge retrain`, or retire it"
    )


def _waiting(model: TrackedModel, admitted: Sequence[TrackedRequest]) -> list[TrackedRequest]:
    """The corrections whose old records the model holds, but for those of subjects who are leaving it."""
    leaving = {request.row.pseudonym for request in admitted if model.spec.purpose in request.erasable}
    return [
        request
        for request in admitted
        if request.row.correction
        and request.row.pseudonym not in leaving
        and (held := request.outdated.get(model.name))
        and not held.refusal
    ]


def _needs_retraining(request: TrackedRequest, model: TrackedModel) -> bool:
    return not (request.envelope_for(model.name) and corrects_exactly(wire.unpack_kind(model.spec)))
