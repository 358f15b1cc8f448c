"""Choosing the draws of each version's release, so that no holder chooses its own noise."""

import secrets
from dataclasses import replace

import numpy as np

from expunge import limits
from expunge.arrays import Floats
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_draws
from expunge.models.capabilities import require
from expunge.models.kind import Kind, State
from expunge.models.releases import Noisy, noise_of
from expunge.noise import Keyed, Noise
from expunge.privacy.draws import following, normal, slow_part_of
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Drawn, Draws, DrawsRequest, Order
from expunge.vocabulary import Action, Audit
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.locks import repeated_on_overlap
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.snapshots import Snapshot


def with_next_draws(kind: Kind, before: Snapshot, weights: Floats, expected: Snapshot) -> Snapshot:
    """The expected snapshot, with the draws that follow those of `before`, whose exact weights are given."""
    if not (isinstance(kind, Noisy) and kind.noise and expected.state.classes):
        return expected
    count, size, source = kind.draw_count(expected.state), kind.draw_size(before.state, weights), Noise()
    if len(before.slow) == count:
        slow = before.slow
    elif len(before.draws) == count and before.draws.any() and size:
        slow = slow_part_of(before.draws / size, source)
    else:
        slow = normal(source, count)
    standard, slow = following(slow, source)
    return replace(expected, draws=size * standard, slow=slow)


class Drawing:
    """Hands a holder the draws of the version that it is about to sign."""

    def __init__(self, party: Party, registry: Registry, repairs: Repairs) -> None:
        self._party, self._registry, self._repairs = party, registry, repairs

    @repeated_on_overlap
    def draws(self, request: DrawsRequest, asker: str) -> Draws:
        """The draws, and the signed statement that names them. Asking again gives the same ones."""
        order = self._party.read_order(
            request.order, Action.TRAIN, Action.ERASE, Action.JOIN, Action.RECTIFY, Action.REPLACE
        )
        if order.model.holder != asker:
            raise ExpungeError(Reason.NOT_AUTHORISED, "only its holder may have a model's draws")
        if not 0 < request.count <= limits.DRAWS:
            raise InputError(f"a release takes between 1 and {limits.DRAWS:,} draws")
        with self._registry.locked(order.model):
            model = self._registry.for_order(order)
            if order.action == Action.REPLACE and model.change_id == order.change_id:
                model = model.replaced_by(self._registry.get(order.change_id))
            elif order.action == Action.REPLACE:
                raise _not_open()
            if not (model.trained and noise_of(model.kind)):
                raise ExpungeError(Reason.NOT_ALLOWED, f"{model.name} has no noise of its own")
            values = self._stored(model, order)
            if len(values) != request.count:
                values = self._unstored(model, order, request.count)
        statement = Drawn(model=model.name, change_id=order.change_id, digest=commit_draws(values))
        # Under Q2 the rounding of the holder's weights counts against each subject's update.
        resolution = model.resolution if model.spec.audit == Audit.Q1 else 0.0
        signed = self._party.signer.sign(statement)
        return Draws(values=wire.pack_array(values), statement=signed, resolution=resolution)

    def _stored(self, model: AuditedModel, order: Order) -> Floats:
        if order.action == Action.TRAIN:
            if model.seal or model.retired:
                raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not awaiting its seal")
            return np.zeros(0)
        if order.action == Action.REPLACE:
            return self._registry.snapshots.load(model.snapshot).draws
        self._repairs.ensure(model)
        if model.change_id != order.change_id:
            raise _not_open()
        return self._registry.snapshots.load(model.expected).draws

    def _unstored(self, model: AuditedModel, order: Order, count: int) -> Floats:
        """Where the auditor cannot know the state's shape, as before the seal: from a seed in memory."""
        seed = self._registry.seeds.setdefault(model.name, secrets.token_bytes(32))
        size = require(model.kind, Noisy).draw_size(State((), {}), None)
        return size * normal(Keyed(seed + order.change_id.encode()), count)


def _not_open() -> ExpungeError:
    """The auditor may have been restored since it opened the change. The controller then opens it again."""
    return ExpungeError(Reason.UNAVAILABLE, "this change is not open at the auditor")
