"""The controller's gRPC methods. Each says who may call it, and passes the call on."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence.signing import peek
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.runtime.server import Servicer, rpc
from expunge.vocabulary import Right, Role, parse
from expunge_controller import awaiting, rights, tables
from expunge_controller.config import ControllerConfig
from expunge_controller.correction import submission
from expunge_controller.engine import Engine
from expunge_controller.histories import list_histories
from expunge_controller.models.record_deletion import delete_records
from expunge_controller.party import ControllerParty
from expunge_controller.register import read_register
from expunge_controller.schemas import staging
from expunge_controller.subjects import consent, custody, holds

T = TypeVar("T")

WAIT_SECONDS = 10.0
# A controller that was restored could use an erased subject's data in these.
_AFTER_CATCHING_UP = {
    "Enrol",
    "RequestCorrection",
    "CreateModel",
    "ChangeModel",
    "RetrainModel",
    "ListEnrolled",
    "ProposeSchema",
    "StageRecords",
    "SwitchSchema",
    "RankSubjects",
    "AnswerSeal",
    "DeleteRecords",
    "ReportHoldings",
    "CheckCustody",
    "EvaluateModel",
}
# Other parties make these while they catch up themselves.
_AT_ONCE = {"Recall", "ListRevokedGrants"}


def open_party(config: Path) -> ControllerParty:
    """Open the controller's folder, given the path of its party.toml."""
    return Party(config.parent, ControllerConfig.load(config), tables.metadata)


class Controller(Servicer):
    """The controller's service. controller.proto describes each method."""

    descriptor = pb.controller_pb2.DESCRIPTOR.services_by_name["ControllerService"]

    def __init__(self, party: ControllerParty) -> None:
        self.party, self.engine = party, Engine(party)

    def start(self) -> None:
        self.engine.start()

    def stop(self) -> None:
        self.engine.stop()

    def check_ready(self, method: str) -> None:
        if method in _AFTER_CATCHING_UP:
            self.engine.catch_up.ensure()
        elif method not in _AT_ONCE:
            # Subjects can use their rights even while the auditor is down.
            with suppress(ExpungeError):
                self.engine.catch_up.ensure()

    @rpc(Role.SUBJECT)
    def Enrol(self, request: pb.EnrolRequest, caller: Caller) -> pb.Receipts:
        return pb.Receipts(receipts=consent.enrol(self.party, request.enrollees, request.schema))

    @rpc(Role.SUBJECT)
    def RequestErasure(self, request: pb.Submission, caller: Caller) -> pb.Request:
        return self._wake_after(self.engine.requests.submit(request), sweep=False)

    @rpc(Role.OPERATOR)
    def OrderErasure(self, request: pb.ErasureRequest, caller: Caller) -> pb.Request:
        return self._wake_after(self.engine.requests.start_as_controller(request), sweep=False)

    @rpc(Role.SUBJECT, Role.OPERATOR)
    def RequestCorrection(self, request: pb.CorrectionSubmission, caller: Caller) -> pb.Request:
        engine = self.engine
        return self._wake_after(
            submission.submit(self.party, engine.lineage, engine.requests, request, caller.role)
        )

    @rpc(Role.SUBJECT, Role.OPERATOR, logged=False, waits=lambda request: request.wait)
    def GetRequest(self, request: pb.RequestId, caller: Caller) -> pb.Request:
        return self.engine.requests.view(request.request_id, WAIT_SECONDS if request.wait else 0)

    @rpc(Role.OPERATOR, logged=False)
    def ListRequests(self, request: pb.Page, caller: Caller) -> pb.Requests:
        return self.engine.requests.page(request.start, corrections=request.corrections)

    @rpc(Role.OPERATOR, logged=False)
    def ListHistories(self, request: pb.HistoryQuery, caller: Caller) -> pb.Histories:
        return list_histories(self.engine, request)

    @rpc(Role.OPERATOR)
    def ExtendDeadline(self, request: pb.Extension, caller: Caller) -> pb.Request:
        return self.engine.requests.extend(request.request_id, request.cause)

    @rpc(Role.SUBJECT, Role.OPERATOR)
    def ExerciseRight(self, request: pb.RightRequest, caller: Caller) -> pb.Access:
        party, lineage = self.party, self.engine.lineage
        asked = peek(request.petition, pb.Petition) if caller.role is Role.SUBJECT else request
        if asked.right == Right.PORTABILITY:
            # A controller that was restored could have the records of someone who was erased since.
            self.engine.catch_up.ensure()
        if caller.role is Role.SUBJECT:
            return rights.petition(party, lineage, request.petition)
        return rights.exercise(party, lineage, request.pseudonym, parse(Right, request.right))

    @rpc(Role.OPERATOR)
    def PlaceHold(self, request: pb.Hold, caller: Caller) -> pb.Hold:
        return holds.place(self.party, request)

    @rpc(Role.OPERATOR)
    def LiftHold(self, request: pb.HoldId, caller: Caller) -> pb.Hold:
        return holds.lift(self.party, request.hold_id)

    @rpc(Role.OPERATOR)
    def IssueGrant(self, request: pb.Grant, caller: Caller) -> pb.Chain:
        return self.engine.grants.issue(request)

    @rpc(Role.PROCESSOR)
    def AuthoriseGrant(self, request: pb.Chain, caller: Caller) -> pb.Signed:
        return self.engine.grants.authorise(request, caller.name)

    @rpc(Role.OPERATOR)
    def RevokeGrant(self, request: pb.GrantId, caller: Caller) -> pb.Empty:
        self.engine.grants.revoke(request.grant_id)
        return self._wake_after(pb.Empty())

    @rpc(Role.PROCESSOR, Role.AUDITOR, logged=False)
    def ListRevokedGrants(self, request: pb.Empty, caller: Caller) -> pb.GrantIds:
        return pb.GrantIds(grant_ids=self.engine.grants.revoked())

    @rpc(Role.OPERATOR)
    def CreateModel(self, request: pb.NewModel, caller: Caller) -> pb.Model:
        return self._wake_after(self.engine.administration.create(request))

    @rpc(Role.OPERATOR)
    def ChangeModel(self, request: pb.ModelChange, caller: Caller) -> pb.Model:
        return self._wake_after(self.engine.administration.change(request.model, request.change))

    @rpc(Role.OPERATOR)
    def RetrainModel(self, request: pb.Retraining, caller: Caller) -> pb.Model:
        return self._wake_after(self.engine.retrainings.order(request))

    @rpc(Role.OPERATOR, logged=False)
    def ListEnrolled(self, request: pb.Empty, caller: Caller) -> pb.Enrolled:
        found = staging.enrolled(self.party).items()
        return pb.Enrolled(subjects=(pb.Leaf(pseudonym=p, commitment=commitment) for p, commitment in found))

    @rpc(Role.OPERATOR)
    def ProposeSchema(self, request: pb.SchemaProposal, caller: Caller) -> pb.ProposedSchema:
        return self.engine.schemas.propose(request)

    @rpc(Role.OPERATOR)
    def StageRecords(self, request: pb.StagedRecords, caller: Caller) -> pb.Pseudonyms:
        return pb.Pseudonyms(pseudonyms=self.engine.schemas.stage(request))

    @rpc(Role.OPERATOR)
    def SwitchSchema(self, request: pb.SchemaSwitch, caller: Caller) -> pb.Empty:
        self.engine.schemas.switch(request)
        return self._wake_after(pb.Empty())

    @rpc(Role.OPERATOR)
    def RankSubjects(self, request: pb.RankOrder, caller: Caller) -> pb.Ranking:
        return self.engine.administration.rank(request)

    @rpc(Role.AUDITOR)
    def AnswerSeal(self, request: pb.SealChallenge, caller: Caller) -> pb.SealAnswer:
        return self.engine.training.answer(request)

    @rpc(Role.OPERATOR)
    def DeleteRecords(self, request: pb.Empty, caller: Caller) -> pb.Signed:
        return delete_records(self.party, self.engine.lineage)

    @rpc(Role.OPERATOR, logged=False)
    def GetRegister(self, request: pb.Empty, caller: Caller) -> pb.Register:
        return read_register(self.engine)

    @rpc(Role.OPERATOR, logged=False, waits=lambda request: True)
    def Settle(self, request: pb.Awaited, caller: Caller) -> pb.Progress:
        return awaiting.settle(self.engine, request, WAIT_SECONDS)

    @rpc(Role.AUDITOR, Role.PROCESSOR, logged=False)
    def Recall(self, request: pb.RecallRequest, caller: Caller) -> pb.History:
        if caller.role is Role.PROCESSOR:
            return self.engine.history.for_holder(caller.name)
        self.engine.catch_up.ensure()
        return self.engine.history.for_auditor(request)

    @rpc(Role.PROCESSOR, logged=False)
    def ReportHoldings(self, request: pb.HoldingsReport, caller: Caller) -> pb.EndedModels:
        ended = self.engine.history.take_report(caller.name, request)
        return self._wake_after(ended) if request.damaged else ended

    @rpc(Role.PROCESSOR, logged=False)
    def CheckCustody(self, request: pb.PartClaims, caller: Caller) -> pb.CustodyTerms:
        return custody.terms_for(self.party, caller.name, request.claims)

    @rpc(Role.OPERATOR)
    def EvaluateModel(self, request: pb.EvaluationRequest, caller: Caller) -> pb.Evaluation:
        return self.engine.administration.evaluate(request)

    def _wake_after(self, reply: T, *, sweep: bool = True) -> T:
        """Start the engine's next pass now, since the call has given it work."""
        self.engine.wake(sweep=sweep)
        return reply
