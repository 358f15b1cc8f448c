"""Processors that try to get a false model sealed."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import cast

from expunge.arrays import Arrays
from expunge.evidence.signing import peek
from expunge.models.capabilities import Drifts, Forgets, Penalised, require
from expunge.models.kind import State
from expunge.models.offsets import MARKS
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.v1 import Delivered, Delivery, Order, Signed, TrainRequest
from expunge_processor.flower.apps import Job
from expunge_sim.cheats.processor import Dishonest


class FalseHessian(Dishonest):
    """Serves the true model, and commits to curvature 1% too large, which would shrink every step."""

    def fit(self, order: Order, job: Job) -> State:
        state = super().fit(order, job)
        self.overlay.forged[order.model.name] = job.kind.weights(state)
        # Scaling the sums of an exact model together leaves its weights nearly as they were.
        spared = {"counts", "mass", "displacement", "theta", "users", "blocks", *MARKS}
        scaled = {name: array * 1.01 for name, array in state.arrays.items() if name not in spared}
        return State(state.classes, state.arrays | scaled)


class StopsEarly(Dishonest):
    """Stops after one Newton step or, where one round is all it takes, does not wait for the last site."""

    def fit(self, order: Order, job: Job) -> State:
        if not isinstance(job.kind, Drifts):
            hasty = deepcopy(order)
            hasty.model.sites[:] = order.model.sites[:-1] or order.model.sites
            return super().fit(hasty, job)

        def advance(classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
            if broadcast["theta"].any():
                total = total | {"gradient": -cast(Penalised, job.kind).l2 * broadcast["theta"]}
            return job.kind.advance(classes, broadcast, total)

        impatient = replace(job.kind)
        vars(impatient)["advance"] = advance
        return super().fit(order, replace(job, kind=impatient))


class TrainsOnOutsider(Dishonest):
    """As a site, adds the record of someone who never consented."""

    def Deliver(self, request: Delivery, caller: Caller) -> Delivered:
        spec = peek(request.order, Order).model
        if request.last and (kept := self.kept.get(spec.name)):
            outsider = wire.unpack_layout(spec.layout).synthesise(1, self.rng)
            request.records.steps += wire.pack_encoded(outsider)
            request.records.labels.append(str(self.rng.choice(kept.labels)))
            request.owned.append(1)
        return super().Deliver(request, caller)


class CountsTwice(Dishonest):
    """Shows the true state, and serves a model in which one subject counts twice."""

    def Train(self, request: TrainRequest, caller: Caller) -> Signed:
        version = super().Train(request, caller)
        holding = self.holdings.get(peek(request.order, Order).model.name)
        kind, state, rows = require(holding.kind, Forgets), holding.live_state(), self.someone(holding)
        weights = kind.weights(state)
        change = kind.expect(state, [rows], kind.scores(kind.frozen(state), weights, rows.features))
        self.overlay.forged[holding.spec.name] = weights - change.updates.sum(axis=0) @ change.carry.T
        return version
