"""What the dishonest processors share.

A forged version lives in memory, over an honest store that it leaves untouched. Restarting the
party as an honest one is therefore its repair.
"""

from dataclasses import dataclass, replace

import numpy as np

from expunge.arrays import Floats
from expunge.evidence.signing import peek
from expunge.models.capabilities import Retrains
from expunge.models.kind import Rows, State
from expunge.models.predictor import Predictor, Release
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.v1 import Delivered, Delivery, Order, Signed
from expunge_processor.changes import OrderExecutor
from expunge_processor.flower.apps import Job
from expunge_processor.holdings import Holding, Holdings, LeafChanges
from expunge_processor.lead import Lead
from expunge_processor.service import Processor


@dataclass(frozen=True)
class Forgery:
    """What a cheat holds in place of the honest state."""

    state: State
    weights: Floats | None = None
    """What is served, if not the state's own weights. The version's noise is added to them."""
    draws: Floats | None = None
    """The draws that are served with, if not the version's own."""


def serving(holding: Holding, predictor: Predictor) -> Holding:
    """A copy of a version that answers from another model."""
    vars(copy := replace(holding))["predictor"] = predictor
    return copy


class Overlay(Holdings):
    """A processor's holdings, in which a forged model's new versions are kept in memory only."""

    def __init__(self, party: Party) -> None:
        super().__init__(party)
        self.forged: dict[str, Floats | None] = {}
        """The models whose versions are no longer stored, and the weights that they serve."""
        self.draws: dict[str, Floats | None] = {}
        """For forged models, the draws that they are served with."""
        self.earlier: dict[str, Holding] = {}
        """The version before each model's latest, which an honest holder destroys."""
        self.retrained: dict[str, Holding] = {}
        """What is shown and served in place of each model's next retrained version."""
        self._answers: dict[tuple[str, str | None], Signed] = {}

    def answer_to(self, order: Order) -> Signed | None:
        return self._answers.get((order.model.name, order.change_id)) or super().answer_to(order)

    def undo(self, name: str) -> None:
        """Go back to the stored version."""
        for kept in (self.forged, self.draws, self.earlier, self._loaded):
            kept.pop(name, None)

    def commit(self, holding: Holding, changed: LeafChanges, *, change_id: str | None) -> None:
        name = holding.spec.name
        if (before := self.find(name)) and before.serving:
            self.earlier[name] = before
        if name in self.forged and before and before.serving and holding.state is not None:
            self._loaded[name], self._answers[name, change_id] = holding, holding.signed
        else:
            super().commit(holding, changed, change_id=change_id)
        if holding.serving and (weights := self.forged.get(name)) is not None:
            if holding.draws.size:
                weights = weights + holding.predictor.weights - holding.solving.result().exact.weights
            vars(holding)["predictor"] = replace(holding.predictor, weights=weights)
        if holding.serving and (draws := self.draws.get(name)) is not None:
            vars(holding)["predictor"] = Release.of(
                holding.kind, holding.layout, holding.live_state(), draws
            ).served

    def commit_replacement(self, holding: Holding, ended: Holding, change_id: str) -> None:
        super().commit_replacement(holding, ended, change_id)
        if forged := self.retrained.pop(holding.spec.name, None):
            self._loaded[holding.spec.name] = forged

    def weights(self, holding: Holding) -> Floats:
        """The weights that a version is served from, before the noise."""
        forged = self.forged.get(holding.spec.name)
        return holding.solving.result().exact.weights if forged is None else forged


class Dishonest(Processor):
    """A processor that cheats after `honest_first` chances. `kept` is its copy of its training records."""

    def __init__(self, party: Party, honest_first: int) -> None:
        self.overlay = Overlay(party)
        super().__init__(party, self.overlay)
        # Erasing and training go through the methods below, so that a cheat can override them.
        vars(self.changes)["forget"] = self.forget
        vars(self.changes)["replacement"] = self.replacement
        vars(self.lead)["fit"] = self.fit
        self.honest_first, self.chances = honest_first, 0
        self.kept: dict[str, Rows] = {}
        self.rng = np.random.default_rng()

    def due(self) -> bool:
        """Count one chance to cheat, and say whether to take it."""
        self.chances += 1
        return self.active

    @property
    def active(self) -> bool:
        return self.chances > self.honest_first

    def fit(self, order: Order, job: Job) -> State:
        return Lead.fit(self.lead, order, job)

    def forget(self, before: Holding, rows: Rows) -> State:
        honest = OrderExecutor.forget(self.changes, before, rows)
        same_form = honest.classes == before.live_state().classes and not before.kind.must_retire(honest)
        if not self.due() or not same_form or (forgery := self.forge(before, honest, rows)) is None:
            return honest
        self.overlay.forged[before.spec.name] = forgery.weights
        self.overlay.draws[before.spec.name] = forgery.draws
        return forgery.state

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery | None:
        """What to put in place of an honest erasure."""
        return None

    def replacement(self, signed: Signed, order: Order, before: Holding, successor: Holding) -> Holding:
        honest = OrderExecutor.replacement(self.changes, signed, order, before, successor)
        due = isinstance(before.kind, Retrains) and before.layout == honest.layout and self.due()
        if due and (forged := self.forge_retrained(order, before, honest)):
            self.overlay.retrained[before.spec.name] = forged
        return honest

    def forge_retrained(self, order: Order, before: Holding, honest: Holding) -> Holding | None:
        """What to put in place of the next version of a model that is retrained at each erasure."""
        return None

    def someone(self, holding: Holding, unlike: Rows | None = None) -> Rows:
        """A record from its copy, or a made-up one if it has none."""
        if kept := self.kept.get(holding.spec.name):
            for row in self.rng.permutation(len(kept.labels)):
                if unlike is None or not (unlike.features == kept.features[row]).all(axis=1).any():
                    return Rows(kept.features[[row]], kept.labels[[row]])
        labels = unlike.labels[:1] if unlike else np.array(holding.live_state().classes[:1])
        return Rows(holding.layout.design(holding.layout.synthesise(1, self.rng)), labels)

    def Deliver(self, request: Delivery, caller: Caller) -> Delivered:
        reply, spec = super().Deliver(request, caller), peek(request.order, Order).model
        if request.records.labels:
            self.kept[spec.name] = wire.unpack_rows(request.records, wire.unpack_layout(spec.layout))
        return reply
