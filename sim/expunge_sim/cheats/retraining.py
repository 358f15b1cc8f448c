"""Processors that keep the records of a model's first training, and retrain it on all of those."""

from collections import defaultdict

from expunge.evidence.signing import peek
from expunge.models import training
from expunge.models.kind import Rows, State
from expunge.models.predictor import Predictor
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.v1 import Delivered, Delivery, Order
from expunge_processor.flower.apps import Job
from expunge_processor.holdings import Holding
from expunge_sim.cheats.processor import Dishonest, serving


class RetrainsWithSubject(Dishonest):
    """Trains each successor with its seed, and with everyone who has left. It must be the one site."""

    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        self._first: defaultdict[str, dict[int, Rows]] = defaultdict(dict)

    def Deliver(self, request: Delivery, caller: Caller) -> Delivered:
        reply, spec = super().Deliver(request, caller), peek(request.order, Order).model
        if not spec.replaces:
            self._first[spec.name][request.part] = wire.unpack_rows(
                request.records, wire.unpack_layout(spec.layout)
            )
        return reply

    def fit(self, order: Order, job: Job) -> State:
        return self.with_everyone(order, job) or super().fit(order, job)

    def with_everyone(self, order: Order, job: Job) -> State | None:
        """The successor as the first training's records give it, if it is time to cheat."""
        parts = self._first[order.model.replaces]
        if not parts or self.chances < self.honest_first:
            return None
        return training.fit(job.kind, Rows.stack(list(parts.values())), job.given)


class ServesWithSubject(RetrainsWithSubject):
    """Has the honest successor sealed, and then serves the one that was trained with everyone."""

    _state: State | None = None

    def fit(self, order: Order, job: Job) -> State:
        self._state = self.with_everyone(order, job)
        return Dishonest.fit(self, order, job)

    def forge_retrained(self, order: Order, before: Holding, honest: Holding) -> Holding | None:
        if self._state is None:
            return None
        return serving(honest, Predictor.of(honest.kind, honest.layout, self._state))
