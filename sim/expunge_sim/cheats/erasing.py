"""Processors that sign an erasure and do something else."""

from dataclasses import replace
from typing import Any

import numpy as np

from expunge.errors import ExpungeError
from expunge.models.capabilities import changed
from expunge.models.kind import Rows, State
from expunge.v1 import Order
from expunge_processor.holdings import Holding
from expunge_sim.cheats.processor import Dishonest, Forgery, serving


class DoesNothing(Dishonest):
    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        return Forgery(before.live_state(), self.overlay.weights(before))

    def forge_retrained(self, order: Order, before: Holding, honest: Holding) -> Holding:
        number, manifest = honest.version.number, honest.version.manifest
        return self.overlay.next_version(order, before, before.state, number=number, manifest=manifest)


class PartialStep(Dishonest):
    """Updates the curvature honestly, and moves the parameters by only a share of the step."""

    share = 0.99

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        old, kind = before.live_state().arrays, before.kind
        moved = {name: old[name] + self.share * (honest.arrays[name] - old[name]) for name in kind.parameters}
        weights = self.overlay.weights(before)
        stepped = weights + self.share * (kind.weights(honest) - weights)
        return Forgery(State(honest.classes, honest.arrays | moved), stepped)


class FlipsSign(PartialStep):
    share = -1.0


class AddsNoise(Dishonest):
    """Moves the parameters as far as the step would, in a random direction."""

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        moved = {}
        for name in before.kind.parameters:
            old = before.live_state().arrays[name]
            noise = self.rng.standard_normal(old.shape)
            moved[name] = old + noise * np.linalg.norm(honest.arrays[name] - old) / np.linalg.norm(noise)
        return Forgery(State(honest.classes, honest.arrays | moved))


class ErasesAnother(Dishonest):
    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        try:
            state = changed(before.kind, before.live_state(), self.someone(before, unlike=rows))
        except ExpungeError:
            state = before.live_state()
        return Forgery(before.live_state() if before.kind.must_retire(state) else state)


class StaleHessian(Dishonest):
    """Serves the right weights, and keeps the curvature that still holds the record."""

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        fresh = {"counts", "mass", "displacement", "users", *before.kind.parameters}
        stale = {name: array for name, array in before.live_state().arrays.items() if name not in fresh}
        return Forgery(State(honest.classes, honest.arrays | stale), before.kind.weights(honest))


class ServesOld(Dishonest):
    """Shows the auditor the erased model, and serves the one before."""

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        return Forgery(honest, self.overlay.weights(before))

    def forge_retrained(self, order: Order, before: Holding, honest: Holding) -> Holding:
        return serving(honest, before.predictor)


class IgnoresDrift(Dishonest):
    """Goes on serving past the drift budget."""

    def forget(self, before: Holding, rows: Rows) -> State:
        budgets = [name for name in ("drift_budget", "move_budget") if hasattr(before.kind, name)]
        unlimited: dict[str, Any] = dict.fromkeys(budgets, 1e9)
        vars(before)["kind"] = replace(before.kind, **unlimited)
        return super().forget(before, rows)
