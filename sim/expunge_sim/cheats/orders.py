"""Processors that dodge an order, or do not pass it on."""

from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import Signer, peek
from expunge.runtime.keys.identity import Caller
from expunge.v1 import Instruction, Order, Signed, Version
from expunge.vocabulary import Action
from expunge_sim.cheats.processor import Dishonest


def _erases(order: Order) -> bool:
    return order.action == Action.ERASE or (order.action == Action.FOLLOW and order.version > 0)


class DeniesMembership(Dishonest):
    def Apply(self, request: Instruction, caller: Caller) -> Signed:
        order = peek(request.order, Order)
        own = order.action == Action.ERASE and order.model.holder == self.party.name
        if own and self.chances >= self.honest_first:
            raise ExpungeError(Reason.NOT_FOUND, "the subject is not in the manifest")
        return super().Apply(request, caller)


class StaleReplica(Dishonest):
    """Signs that its replica or distilled model has followed, and serves the old one."""

    def Apply(self, request: Instruction, caller: Caller) -> Signed:
        order = peek(request.order, Order)
        held = self.holdings.find(order.model.name)
        follows = order.action == Action.FOLLOW
        if held and held.serving and follows and order.version > held.version.number and self.due():
            self.overlay.forged[order.model.name] = held.predictor.weights
        return super().Apply(request, caller)


class SwallowsRequest(Dishonest):
    """Takes an order, for itself or for someone below, and answers nothing."""

    def Apply(self, request: Instruction, caller: Caller) -> Signed:
        if _erases(order := peek(request.order, Order)):
            if self.chances >= self.honest_first:
                return Signed()
            self.chances += order.model.holder != self.party.name or order.action != Action.ERASE
        return super().Apply(request, caller)


class ForgesAnswer(Dishonest):
    """Answers in a sub-processor's name, without passing the order on."""

    def Apply(self, request: Instruction, caller: Caller) -> Signed:
        order = peek(request.order, Order)
        if order.model.holder == self.party.name or not (_erases(order) and self.due()):
            return super().Apply(request, caller)
        version = Version(model=order.model.name, number=order.version or 1, change_id=order.change_id)
        return Signer(order.model.holder, self.party.signer.key).sign(version)
