"""The processor's gRPC methods."""

from contextlib import suppress
from pathlib import Path

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.grants import path_of
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.log_monitor import LogMonitor
from expunge.runtime.party import Party
from expunge.runtime.server import Servicer, rpc
from expunge.runtime.worker import Worker
from expunge.v1 import processor_pb2 as pb
from expunge.v1.data_pb2 import Empty, State
from expunge.v1.statements_pb2 import Chain, Notice, Order, Signed
from expunge.vocabulary import Action, Role
from expunge_processor import tables
from expunge_processor.changes import Changes
from expunge_processor.config import ProcessorConfig
from expunge_processor.delegation import Delegation
from expunge_processor.holdings import Holdings, head_state
from expunge_processor.lead import Lead
from expunge_processor.recovery import Recovery
from expunge_processor.site import Site

TICK_SECONDS = 0.5


def open_party(config: Path) -> Party[ProcessorConfig]:
    return Party(config.parent, ProcessorConfig.load(config), tables.metadata)


class Processor(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["ProcessorService"]

    def __init__(self, party: Party, holdings: Holdings | None = None) -> None:
        self.party = party
        self.holdings = holdings or Holdings(party)
        self.delegation = Delegation(party)
        self.site = Site(party)
        self.lead = Lead(party, self.holdings)
        self.changes = Changes(party, self.holdings)
        self.witness = LogMonitor(party)
        self.recovery = Recovery(party, self.holdings)
        self._worker = Worker(self.recovery.step, TICK_SECONDS, party.journal)

    def admit(self, method: str) -> None:
        if method == "Predict":
            self.recovery.allow_predictions()
        elif method in ("Show", "Copy"):
            self.recovery.catch_up.ensure()

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()
        self.site.close()

    @rpc(Role.CONTROLLER, Role.PROCESSOR)
    def AcceptGrant(self, request: Chain, caller: Caller) -> Empty:
        self.delegation.accept(request)
        return Empty()

    @rpc(Role.OPERATOR)
    def Delegate(self, request: pb.DelegateRequest, caller: Caller) -> Chain:
        return self.delegation.delegate(request)

    @rpc(Role.CONTROLLER)
    def Deliver(self, request: pb.Delivery, caller: Caller) -> Empty:
        self.site.receive(request)
        return Empty()

    @rpc(Role.CONTROLLER)
    def Train(self, request: pb.TrainRequest, caller: Caller) -> Signed:
        return self.lead.train(request)

    @rpc(Role.PROCESSOR)
    def Exchange(self, request: pb.Round, caller: Caller) -> pb.Round:
        return self.site.answer(request, caller.name)

    @rpc(Role.CONTROLLER)
    def Release(self, request: pb.ModelName, caller: Caller) -> Signed:
        return self.site.release(request.model)

    @rpc(Role.CONTROLLER, Role.PROCESSOR)
    def Apply(self, request: pb.Instruction, caller: Caller) -> Signed:
        order = self.party.read_order(request.order, *(action for action in Action if action != Action.TRAIN))
        if order.model.holder == self.party.name:
            mended = self.recovery.apply(self.changes, request.order, order)
            return mended or self.changes.apply(request.order, order, request.envelopes)
        return self.pass_down(request, order)

    def pass_down(self, instruction: pb.Instruction, order: Order) -> Signed:
        routed = instruction.HasField("route") and instruction.route < len(order.chains)
        path = path_of(order.chains[instruction.route]) if routed else []
        if self.party.name not in path[:-1]:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"{self.party.name} is not on this order's route")
        below = self.party.peers.processor(path[path.index(self.party.name) + 1])
        return below.bulk(lambda stub: stub.Apply, instruction, Signed)

    @rpc(Role.AUDITOR)
    def Show(self, request: pb.ModelName, caller: Caller) -> pb.Shown:
        return self.holdings.get(request.model).show(brief=request.brief)

    @rpc(Role.PROCESSOR)
    def Copy(self, request: Signed, caller: Caller) -> State:
        head = self.changes.copy(self.party.read_order(request, Action.FOLLOW, Action.RESTORE), caller.name)
        return wire.pack_state(head_state(head))

    @rpc(Role.CUSTOMER, Role.PROCESSOR, logged=False)
    def Predict(self, request: pb.PredictRequest, caller: Caller) -> pb.Prediction:
        holding = self.holdings.get(request.model)
        head, encoded = holding.head, wire.unpack_encoded(request.steps, holding.layout)
        if len(encoded) > limits.PREDICTION_ROWS:
            raise InputError(f"one call predicts at most {limits.PREDICTION_ROWS} records", Reason.TOO_LARGE)
        return pb.Prediction(classes=head.classes, scores=wire.pack_array(head.scores(encoded)))

    @rpc(Role.CONTROLLER)
    def Notify(self, request: pb.Notices, caller: Caller) -> Empty:
        verified = [self.party.keyring.verify(signed, Notice, Role.CONTROLLER) for signed in request.notices]
        rows = {
            n.notice_id: {"notice_id": n.notice_id, "pseudonym": n.pseudonym, "event": n.event}
            for n in verified
        }
        with self.party.store.transaction() as tx:
            tx.delete(tables.notices, notice_id=list(rows))
            tx.insert(tables.notices, *rows.values())
        # A notice follows each certificate, so the log has grown. An alarm is kept for CheckLog to report.
        with suppress(ExpungeError):
            self.witness.follow()
        return Empty()

    @rpc(Role.OPERATOR)
    def CheckLog(self, request: Empty, caller: Caller) -> pb.LogState:
        return self.witness.follow()
