"""Carrying out each of the controller's orders to a holder, exactly once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import corrections, envelopes
from expunge.evidence.commitments import check_member, commit_records, extend_manifest, leaf_of
from expunge.models.capabilities import Forgets, Joinable, require
from expunge.models.correction import corrected
from expunge.models.kind import Rows, State
from expunge.models.predictor import Predictor, distil
from expunge.protocol import wire
from expunge.protocol.specs import replaced_by
from expunge.runtime.party import Party
from expunge.v1 import Envelope, Opening, Order, Signed, data_pb2
from expunge.vocabulary import Action, Relation
from expunge_processor.draws import fetch_draws
from expunge_processor.holdings import STUDENT, WEIGHTS, Holding, Holdings, LeafChanges, predictor_state


class OrderExecutor:
    def __init__(self, party: Party, holdings: Holdings) -> None:
        self.party, self.holdings = party, holdings

    def apply(self, signed: Signed, order: Order, encrypted: Sequence[Envelope]) -> Signed:
        """The signed version that the order leads to. A repeated order gets its first answer."""
        name = order.model.name
        with self.holdings.lock(name):
            if answer := self.holdings.answer_to(order):
                return answer
            before = self.holdings.find(name)
            if before and before.state is None:
                return before.signed
            if order.action == Action.REPLACE:
                return self._replace(signed, order, self.holdings.get(name))
            changed: LeafChanges = {}
            if order.action == Action.RETIRE:
                after = self.holdings.retirement(order, before)
            elif order.action == Action.FOLLOW:
                reached = before is not None and before.version.number >= order.version
                if reached or order.model.relation == Relation.TRAINED:
                    raise ExpungeError(
                        Reason.WRONG_STATE, f"{name} has no later version of a source to follow"
                    )
                after = self.derive(signed, order, before)
            elif order.action == Action.SERVE:
                after = replace(self.holdings.get(name), serving=True)
            else:
                after, changed = self._change_members(signed, order, self.holdings.get(name), encrypted)
            self.holdings.commit(after, changed, change_id=order.change_id)
            return after.signed

    def forget(self, before: Holding, rows: Rows) -> State:
        """The model's state without these rows."""
        return require(before.kind, Forgets).forget(before.live_state(), rows)

    def correct(self, before: Holding, old: Rows, new: Rows) -> State:
        """The model's state with the new rows in place of the old."""
        return corrected(before.kind, before.live_state(), old, new)

    def replacement(self, signed: Signed, order: Order, before: Holding, successor: Holding) -> Holding:
        """The next version of a model, which has all that its successor has. Nothing is stored yet."""
        before, state = replace(before, spec=replaced_by(before.spec, successor.spec)), successor.live_state()
        draws = fetch_draws(self.party, signed, successor.kind, state)
        number, manifest = before.version.number + 1, successor.version.manifest
        return self.holdings.next_version(order, before, state, number=number, manifest=manifest, draws=draws)

    def _replace(self, signed: Signed, order: Order, before: Holding) -> Signed:
        self.party.check_grant(order)
        if order.change_id == before.spec.name:
            raise ExpungeError(Reason.WRONG_STATE, "a model is not its own successor")
        with self.holdings.lock(order.change_id):
            successor = self.holdings.get(order.change_id)
            after = self.replacement(signed, order, before, successor)
            ended = self.holdings.retirement(Order(change_id="retire"), successor)
            self.holdings.commit_replacement(after, ended, order.change_id)
        return after.signed

    def _change_members(
        self, signed: Signed, order: Order, before: Holding, encrypted: Sequence[Envelope]
    ) -> tuple[Holding, LeafChanges]:
        if before.spec.relation != Relation.TRAINED or not before.serving:
            raise ExpungeError(Reason.WRONG_STATE, f"{before.spec.name} is not a trained model in service")
        openings, new = corrections.split(order, self._decrypt(order, encrypted))
        known = self.holdings.commitments(before.spec.name, list(order.pseudonyms))
        rows = _rows(before, openings)
        manifest = before.version.manifest
        changed: LeafChanges
        if order.action == Action.JOIN:
            if any(known.values()):
                raise ExpungeError(Reason.ALREADY_EXISTS, "a subject is in the model already")
            self.party.check_grant(order)
            state = require(before.kind, Joinable).join(before.live_state(), rows)
            manifest = extend_manifest(manifest, map(leaf_of, openings))
            changed = {opening.pseudonym: commit_records(opening) for opening in openings}
        else:
            for opening in openings:
                check_member(opening, known)
            if order.action == Action.RECTIFY:
                self.party.check_grant(order)
                state, leaves = self.correct(before, rows, _rows(before, new)), corrections.entering(order)
                manifest = extend_manifest(manifest, leaves)
                changed = {leaf.pseudonym: leaf.commitment for leaf in leaves}
            else:
                state, changed = self.forget(before, rows), dict.fromkeys(order.pseudonyms)
        kept = None if before.kind.must_retire(state) else state
        number, draws = before.version.number + 1, fetch_draws(self.party, signed, before.kind, kept)
        erased = rows if order.action == Action.ERASE else None
        after = self.holdings.next_version(
            order, before, kept, number=number, manifest=manifest, draws=draws, erased=erased
        )
        return after, changed

    def _decrypt(self, order: Order, encrypted: Sequence[Envelope]) -> list[Opening]:
        envelopes.check_order(order, encrypted, context=order.change_id)
        return [self.party.decrypt(envelope, order.model.name) for envelope in encrypted]

    def derive(self, signed: Signed, order: Order, before: Holding | None) -> Holding:
        """A derived model, made from what its source has now. Nothing is stored yet."""
        spec, peers = order.model, self.party.peers
        self.party.check_grant(order)
        if spec.relation == Relation.DISTILLED:
            layout = wire.unpack_layout(spec.layout)
            state = predictor_state(distil(layout, partial(peers.predict, spec.source_holder, spec.source)))
        else:
            copy = peers.processor(spec.source_holder).bulk(lambda stub: stub.Copy, signed, data_pb2.State)
            state = wire.unpack_state(copy)
            if not state.arrays.keys() & {WEIGHTS, STUDENT}:
                raise InputError(f"{spec.source_holder} sent no weights")
        return self.holdings.next_version(order, before, state, number=order.version)

    def copy(self, order: Order, asker: str) -> Predictor:
        """A model's predictor, for the holder of a replica that the controller ordered."""
        if order.model.holder != asker or order.model.relation not in (Relation.REPLICA, Relation.OTHER):
            raise ExpungeError(Reason.NOT_AUTHORISED, "the order is not for a copy held by the caller")
        self.party.check_grant(order)
        source = self.holdings.get(order.model.source)
        if source.version.number != order.version:
            raise ExpungeError(Reason.WRONG_STATE, f"{source.spec.name} is not at version {order.version}")
        return source.predictor


def _rows(holding: Holding, openings: Sequence[Opening]) -> Rows:
    return Rows.stack([wire.unpack_rows(opening.records, holding.layout) for opening in openings])
