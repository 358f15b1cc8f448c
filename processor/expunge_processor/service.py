"""The processor's gRPC methods. Each hands its call to the module that does the work.

An erasure calls `Apply` (changes.py, which stores through holdings.py), then `Show` and `Predict`.
"""

from contextlib import suppress
from pathlib import Path

from expunge import v1 as pb
from expunge.background import in_background
from expunge.errors import ExpungeError
from expunge.evidence.corrections import is_correction
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.log_monitor import LogMonitor
from expunge.runtime.party import Party
from expunge.runtime.server import Servicer, rpc
from expunge.runtime.worker import Worker
from expunge.vocabulary import Action, Role
from expunge_processor import tables
from expunge_processor.answering import answer
from expunge_processor.changes import OrderExecutor
from expunge_processor.config import ProcessorConfig
from expunge_processor.custody import correction, erasure, evaluation, ranking, reencoding, sources, training
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.enrolment import SiteEnrolment
from expunge_processor.custody.kept_draft import KeptDraft
from expunge_processor.custody.portability import export_part
from expunge_processor.delegation import Delegation
from expunge_processor.holdings import Holdings, predictor_state
from expunge_processor.lead import Lead
from expunge_processor.notices import take_notices
from expunge_processor.recovery import ProcessorRecovery
from expunge_processor.site import Site

TICK_SECONDS = 0.5


def open_party(config: Path) -> Party[ProcessorConfig]:
    """Open a processor's folder, given the path of its settings."""
    return Party(config.parent, ProcessorConfig.load(config), tables.metadata)


class Processor(Servicer):
    descriptor = pb.processor_pb2.DESCRIPTOR.services_by_name["ProcessorService"]

    def __init__(self, party: Party, holdings: Holdings | None = None) -> None:
        self.party = party
        self.holdings = holdings or Holdings(party)
        self.delegation = Delegation(party)
        self.site = Site(party)
        self.custodian = Custodian(party)
        self.enrolment = SiteEnrolment(self.custodian)
        self.kept_draft = KeptDraft(party.name, party.folder, self.custodian.file)
        self.lead = Lead(party, self.holdings)
        self.changes = OrderExecutor(party, self.holdings)
        self.log_monitor = LogMonitor(party)
        self.recovery = ProcessorRecovery(party, self.holdings)
        self.worker = Worker(self._tick, TICK_SECONDS, party.journal)

    def check_ready(self, method: str) -> None:
        if method == "Predict":
            self.recovery.allow_predictions()
        elif method in ("Show", "Copy", "Lend"):
            self.recovery.catch_up.ensure()

    def _tick(self) -> None:
        self.recovery.tick()
        with suppress(ExpungeError):
            self.custodian.catch_up.ensure()

    def stop(self) -> None:
        super().stop()
        self.site.close()

    @rpc(Role.CONTROLLER, Role.PROCESSOR)
    def AcceptGrant(self, request: pb.Chain, caller: Caller) -> pb.Empty:
        self.delegation.accept(request)
        return pb.Empty()

    @rpc(Role.OPERATOR)
    def Delegate(self, request: pb.DelegateRequest, caller: Caller) -> pb.Chain:
        return self.delegation.delegate(request)

    @rpc(Role.CONTROLLER)
    @in_background
    def Deliver(self, request: pb.Delivery, caller: Caller) -> pb.Delivered:
        training.fill(self.custodian, request)
        return self.site.receive(request)

    @rpc(Role.CONTROLLER)
    @in_background
    def Prepare(self, request: pb.TrainingTerms, caller: Caller) -> pb.Signed:
        return self.site.prepare(request)

    @rpc(Role.CONTROLLER)
    @in_background
    def Train(self, request: pb.TrainRequest, caller: Caller) -> pb.Signed:
        return self.lead.train(request)

    @rpc(Role.PROCESSOR)
    @in_background
    def Exchange(self, request: pb.Round, caller: Caller) -> pb.Round:
        return self.site.answer(request, caller.name)

    @rpc(Role.CONTROLLER)
    def EndRounds(self, request: pb.TrainingName, caller: Caller) -> pb.ClosedRounds:
        return self.site.end_rounds(request)

    @rpc(Role.AUDITOR)
    @in_background
    def AnswerSums(self, request: pb.SumsChallenge, caller: Caller) -> pb.SealSums:
        return self.site.answer_seal(request)

    @rpc(Role.CONTROLLER)
    def Release(self, request: pb.ModelName, caller: Caller) -> pb.Signed:
        self.custodian.file.forget()
        return self.site.release(request.model)

    @rpc(Role.CONTROLLER, Role.PROCESSOR)
    def Apply(self, request: pb.Instruction, caller: Caller) -> pb.Signed:
        order = self.party.read_order(request.order, *(action for action in Action if action != Action.TRAIN))
        if order.model.holder == self.party.name:
            restored = self.recovery.restore_or_retire_damaged(self.changes, request.order, order)
            return restored or self.changes.apply(request.order, order, request.envelopes)
        return self.delegation.pass_down(request, order)

    @rpc(Role.AUDITOR)
    def Show(self, request: pb.ModelName, caller: Caller) -> pb.Shown:
        return self.holdings.get(request.model).show(brief=request.brief)

    @rpc(Role.PROCESSOR)
    def Copy(self, request: pb.Signed, caller: Caller) -> pb.State:
        order = self.party.read_order(request, Action.FOLLOW, Action.RESTORE)
        return wire.pack_state(predictor_state(self.changes.copy(order, caller.name)))

    @rpc(Role.CUSTOMER, Role.PROCESSOR, logged=False)
    def Predict(self, request: pb.PredictRequest, caller: Caller) -> pb.Prediction:
        return answer(self.party.signer, self.holdings.get(request.model), request)

    @rpc(Role.CONTROLLER)
    def Notify(self, request: pb.Notices, caller: Caller) -> pb.Empty:
        take_notices(self.party, self.log_monitor, request.notices)
        return pb.Empty()

    @rpc(Role.OPERATOR)
    def CheckLog(self, request: pb.Empty, caller: Caller) -> pb.LogState:
        return self.log_monitor.follow()

    @rpc(Role.OPERATOR)
    def ListSubjects(self, request: pb.SubjectsRequest, caller: Caller) -> pb.SiteSubjects:
        return self.enrolment.subjects(request.start, compare=request.compare)

    @rpc(Role.OPERATOR)
    def DraftSchema(self, request: pb.DraftRequest, caller: Caller) -> pb.DraftReply:
        return pb.DraftReply(draft=self.kept_draft.answer(request, self.custodian.parts.is_erased).text())

    @rpc(Role.OPERATOR)
    def CommitRecords(self, request: pb.CommitRequest, caller: Caller) -> pb.Commitments:
        return self.enrolment.commit(request)

    @rpc(Role.OPERATOR)
    def CorrectRecords(self, request: pb.CorrectRequest, caller: Caller) -> pb.Committed:
        return correction.commit(self.custodian, request)

    @rpc(Role.OPERATOR)
    def EncodeRecords(self, request: pb.EncodeRequest, caller: Caller) -> pb.Commitments:
        return reencoding.stage(self.custodian, request)

    @rpc(Role.CONTROLLER)
    def DraftSettings(self, request: pb.SettingsRequest, caller: Caller) -> pb.DraftedSettings:
        return training.draft_settings(self.custodian, request)

    # The controller asks again in each sweep while a request lacks its records.
    @rpc(Role.CONTROLLER, logged=False)
    def SupplyRecords(self, request: pb.SupplyRequest, caller: Caller) -> pb.Supplies:
        return erasure.supply(self.custodian, request)

    @rpc(Role.CONTROLLER)
    def ExportPart(self, request: pb.ExportTask, caller: Caller) -> pb.SiteExport:
        return export_part(self.custodian, request)

    @rpc(Role.CONTROLLER)
    def DestroyRecords(self, request: pb.DestroyRequest, caller: Caller) -> pb.Destructions:
        if any(map(is_correction, request.requests)):
            return pb.Destructions(destructions=correction.confirm(self.custodian, request.requests))
        return erasure.destroy(self.custodian, request.requests)

    @rpc(Role.CONTROLLER)
    def DropRecords(self, request: pb.DropRequest, caller: Caller) -> pb.Signed:
        return erasure.drop(self.custodian, request)

    @rpc(Role.CONTROLLER)
    def FindParts(self, request: pb.Pseudonyms, caller: Caller) -> pb.Custodies:
        return pb.Custodies(custodies=self.custodian.statements(request.pseudonyms))

    @rpc(Role.CONTROLLER)
    def FindLacks(self, request: pb.LackRequest, caller: Caller) -> pb.Lacks:
        return sources.find_lacks(self.custodian, request)

    @rpc(Role.CONTROLLER)
    def ScoreHarms(self, request: pb.HarmTask, caller: Caller) -> pb.SiteHarms:
        return ranking.score_harms(self.custodian, request)

    @rpc(Role.CONTROLLER)
    def Evaluate(self, request: pb.EvaluationTask, caller: Caller) -> pb.Evaluation:
        return evaluation.evaluate(self.custodian, request)

    @rpc(Role.PROCESSOR)
    def Lend(self, request: pb.Signed, caller: Caller) -> pb.State:
        return evaluation.lend(self.party, self.holdings, request, caller.name)
