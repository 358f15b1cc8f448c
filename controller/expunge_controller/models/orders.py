"""Sending an order down the chain to its holder, and having the auditor check what came of it."""

from collections.abc import Sequence

from expunge.errors import ExpungeError
from expunge.evidence.grants import path_of
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import Envelope, Envelopes, Instruction, OpenRequest, Order, Outcome, Signed, Version
from expunge.vocabulary import Action, Role, Verdict
from expunge_controller.grants import Grants
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.models.states import PENDING
from expunge_controller.party import ControllerParty


class Orders:
    """Signs and sends orders. It stores nothing: its caller records the outcome."""

    def __init__(self, party: ControllerParty, grants: Grants) -> None:
        self._party, self._grants = party, grants

    def sign(self, model: TrackedModel, order: Order) -> Signed:
        """The order with its model and the holder's present chains."""
        complete = Order(model=model.spec, chains=self._grants.chains(model.spec.holder, model.spec.purpose))
        complete.MergeFrom(order)
        return self._party.signer.sign(complete)

    def carry_out(self, model: TrackedModel, order: Order, envelopes: Sequence[Envelope] = ()) -> Outcome:
        """Have the auditor check any records, the holder apply the order, and the auditor audit the result.

        Each call may be repeated, so after a crash or an outage the whole is simply done again.
        """
        auditor, signed = self._party.peers.auditor, self.sign(model, order)
        checked: Sequence[Envelope] = ()
        first_copy = order.action == Action.FOLLOW and model.status.stage is PENDING
        if envelopes or first_copy or order.action == Action.REPLACE:
            request = OpenRequest(order=signed, envelopes=envelopes)
            checked = auditor.bulk(lambda stub: stub.OpenChange, request, Envelopes, LONG_TIMEOUT).envelopes
        # The auditor returns no envelopes for a change that it has already verified.
        problem = self._send(model, signed, checked) if checked or not envelopes else ""
        outcome = auditor.call(lambda stub: stub.AuditChange, signed, LONG_TIMEOUT)
        if problem and outcome.findings[0].verdict == Verdict.FAILED:
            outcome.findings[0].reason += f" ({problem})"
        return outcome

    def cancel(self, model: TrackedModel, order: Order) -> Outcome:
        """End a change without its records. The outcome is empty unless the holder had carried it out."""
        signed = self.sign(model, order)
        return self._party.peers.auditor.call(lambda stub: stub.CancelChange, signed, LONG_TIMEOUT)

    def _send(self, model: TrackedModel, signed: Signed, envelopes: Sequence[Envelope]) -> str:
        """Go down every chain, or straight to a holder that has none. Returns what went wrong."""
        order, holder = Order.FromString(signed.payload), model.spec.holder
        routes: dict[int | None, list[str]] = dict(enumerate(map(path_of, order.chains))) or {None: [holder]}
        answered, outage, problem = False, None, ""
        for route, path in routes.items():
            instruction, outcome = Instruction(order=signed, route=route, envelopes=envelopes), "answered"
            try:
                first = self._party.peers.processor(path[0])
                reply = first.bulk(lambda stub: stub.Apply, instruction, Signed)
                self._party.keyring.verify(reply, Version, Role.PROCESSOR, holder)
                answered = True
            except ExpungeError as error:
                outcome = error.reason.name
                if error.transient:
                    outage = error
                else:
                    problem = f"no signed answer came back by way of {' > '.join(path)}: {outcome}"
            facts = {"model": model.name, "change": order.change_id, "action": order.action}
            if outcome == "answered" or not model.row.obstacle:
                self._party.journal.record("order", **facts, path=path, outcome=outcome)
        if outage and not answered:
            raise outage
        return "" if answered else problem
