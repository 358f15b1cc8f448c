"""The controller's gRPC methods."""

from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.capabilities import Joins
from expunge.models.kind import Guarantee
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.runtime.server import Servicer, rpc
from expunge.runtime.worker import Worker
from expunge.v1 import controller_pb2 as pb
from expunge.v1.auditor_pb2 import RecheckRequest
from expunge.v1.data_pb2 import Empty, Ranking
from expunge.v1.recovery_pb2 import History, RecallRequest
from expunge.v1.statements_pb2 import Chain, ErasureRequest, Grant, RankOrder, Signed
from expunge.vocabulary import ModelState, Right, Role, parse
from expunge_controller import tables
from expunge_controller.config import ControllerConfig
from expunge_controller.consent import Consents, in_force
from expunge_controller.deletion import delete_records
from expunge_controller.engine import Engine
from expunge_controller.history import history_for_auditor, history_for_holder
from expunge_controller.holders import take_report
from expunge_controller.lineage import Model
from expunge_controller.ranking import rank
from expunge_controller.rights import Rights
from expunge_controller.shelves import ESCROW, RAW
from expunge_controller.troubles import listed_troubles

# How often the engine looks for what time alone has changed, or a party that has returned.
TICK_SECONDS = 0.5
WAIT_SECONDS = 10.0
# A controller that was restored could use an erased subject's data in these.
_AFTER_CATCHING_UP = {
    "Enrol",
    "CreateModel",
    "ChangeModel",
    "RankSubjects",
    "AnswerSeal",
    "DeleteRecords",
    "ReportHoldings",
}
# Other parties make these while they catch up themselves.
_AT_ONCE = {"Recall", "ListRevokedGrants"}


def open_party(config: Path) -> Party[ControllerConfig]:
    return Party(config.parent, ControllerConfig.load(config), tables.metadata)


class Controller(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["ControllerService"]

    def __init__(self, party: Party[ControllerConfig]) -> None:
        self.party = party
        self.engine = engine = Engine(party)
        self.consents = Consents(party)
        self.rights = Rights(party, engine.notices)
        self._worker = Worker(engine.step, TICK_SECONDS, party.journal)

    def admit(self, method: str) -> None:
        if method in _AFTER_CATCHING_UP:
            self.engine.catch_up.ensure()
        elif method not in _AT_ONCE:
            # Subjects can use their rights even while the auditor is down.
            with suppress(ExpungeError):
                self.engine.catch_up.ensure()

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()

    @rpc(Role.SUBJECT)
    def Enrol(self, request: pb.EnrolRequest, caller: Caller) -> pb.Receipts:
        return pb.Receipts(receipts=self.consents.enrol(request.enrollees))

    @rpc(Role.SUBJECT)
    def RequestErasure(self, request: pb.Submission, caller: Caller) -> pb.Request:
        if request.request.signer:
            raise ExpungeError(Reason.BAD_SIGNATURE, "this call takes a request signed by its subject")
        return self._accepted(self.engine.requests.submit(request.request, request.ciphertext))

    @rpc(Role.OPERATOR)
    def OrderErasure(self, request: ErasureRequest, caller: Caller) -> pb.Request:
        return self._accepted(self.engine.requests.order(request))

    @rpc(Role.SUBJECT, Role.OPERATOR, logged=False, waits=lambda request: request.wait)
    def GetRequest(self, request: pb.RequestId, caller: Caller) -> pb.Request:
        return self.engine.requests.view(request.request_id, WAIT_SECONDS if request.wait else 0)

    @rpc(Role.OPERATOR, logged=False)
    def ListRequests(self, request: pb.Page, caller: Caller) -> pb.Requests:
        return self.engine.requests.page(request.start)

    @rpc(Role.OPERATOR)
    def ExtendDeadline(self, request: pb.Extension, caller: Caller) -> pb.Request:
        self.engine.requests.extend(request.request_id, request.cause)
        return self.engine.requests.view(request.request_id)

    @rpc(Role.SUBJECT, Role.OPERATOR)
    def ExerciseRight(self, request: pb.RightRequest, caller: Caller) -> pb.Access:
        if caller.role is Role.SUBJECT:
            return self.rights.petition(request.petition)
        return self.rights.exercise(request.pseudonym, parse(Right, request.right))

    @rpc(Role.OPERATOR)
    def PlaceHold(self, request: pb.Hold, caller: Caller) -> pb.Hold:
        return self.engine.holds.place(request)

    @rpc(Role.OPERATOR)
    def LiftHold(self, request: pb.HoldId, caller: Caller) -> pb.Hold:
        return self.engine.holds.lift(request.hold_id)

    @rpc(Role.OPERATOR)
    def IssueGrant(self, request: Grant, caller: Caller) -> Chain:
        return self.engine.grants.issue(request)

    @rpc(Role.PROCESSOR)
    def AuthoriseGrant(self, request: Chain, caller: Caller) -> Signed:
        return self.engine.grants.authorise(request, caller.name)

    @rpc(Role.OPERATOR)
    def RevokeGrant(self, request: pb.GrantId, caller: Caller) -> Empty:
        self.engine.grants.revoke(request.grant_id)
        self._worker.wake()
        return Empty()

    @rpc(Role.PROCESSOR, Role.AUDITOR, logged=False)
    def ListRevokedGrants(self, request: Empty, caller: Caller) -> pb.GrantIds:
        return pb.GrantIds(grant_ids=self.engine.grants.revoked())

    @rpc(Role.OPERATOR)
    def CreateModel(self, request: pb.NewModel, caller: Caller) -> pb.Model:
        self.engine.lineage.create(request)
        return self._changed(request.spec.name)

    @rpc(Role.OPERATOR)
    def ChangeModel(self, request: pb.ModelChange, caller: Caller) -> pb.Model:
        lineage = self.engine.lineage
        model = lineage.get(request.model)
        if request.change == "retire":
            lineage.retire(model.name, "the operator retired it")
        elif request.change == "join":
            kind = wire.unpack_kind(model.spec)
            if not (model.trained and isinstance(kind, Joins) and kind.guarantee is Guarantee.EXACT):
                raise ExpungeError(Reason.NOT_ALLOWED, "subjects can join only a trained, exact model")
            if model.state in (ModelState.RETIRING, ModelState.RETIRED):
                raise ExpungeError(Reason.MODEL_RETIRED, f"{model.name} is retired")
            lineage.update(model.name, join_wanted=True, refusal="")
        elif request.change == "reaudit":
            self._recheck(model)
            lineage.update(model.name, failure="", relative_error=None, refusal="")
        else:
            raise InputError("a change to a model is join, retire or reaudit")
        return self._changed(model.name)

    @rpc(Role.OPERATOR)
    def RankSubjects(self, request: RankOrder, caller: Caller) -> Ranking:
        return rank(self.party, self.engine.lineage.get(request.model), request)

    @rpc(Role.AUDITOR)
    def AnswerSeal(self, request: pb.SealChallenge, caller: Caller) -> pb.SealAnswer:
        return self.engine.training.answer(request)

    @rpc(Role.OPERATOR)
    def DeleteRecords(self, request: Empty, caller: Caller) -> Signed:
        return delete_records(self.party, self.engine.lineage, self.engine.holds)

    @rpc(Role.OPERATOR, logged=False)
    def GetRegister(self, request: Empty, caller: Caller) -> pb.Register:
        engine, now, bases = self.engine, self.party.clock.now(), tables.bases
        counting = sa.select(bases.c.purpose, sa.func.count(bases.c.pseudonym.distinct())).where(
            in_force(now)
        )
        with self.party.store.transaction() as tx:
            counts = dict(map(tuple, tx.all(counting.group_by(bases.c.purpose))))
            return pb.Register(
                controller=self.party.name,
                now=wire.pack_time(now),
                purposes=[
                    pb.Purpose(
                        **purpose.model_dump(exclude={"direct_marketing"}),
                        subjects=counts.get(purpose.name, 0),
                    )
                    for purpose in self.party.config.purposes
                ],
                grants=engine.grants.records(),
                models=map(engine.lineage.view, engine.lineage.all().values()),
                holds=engine.holds.all(),
                raw_records_held=RAW.count(tx),
                escrow_held=ESCROW.count(tx),
                deletion=Signed.FromString(bytes.fromhex(text)) if (text := tx.fact("deletion")) else None,
                log_alarm=engine.closing.witness.alarm(),
                troubles=listed_troubles(self.party),
            )

    @rpc(Role.OPERATOR, logged=False, waits=lambda request: True)
    def Settle(self, request: Empty, caller: Caller) -> pb.Progress:
        return pb.Progress(
            settled=self._worker.settle(WAIT_SECONDS), blocked=self.engine.blocked() or self._worker.failing
        )

    @rpc(Role.AUDITOR, Role.PROCESSOR, logged=False)
    def Recall(self, request: RecallRequest, caller: Caller) -> History:
        engine = self.engine
        if caller.role is Role.PROCESSOR:
            return history_for_holder(engine.lineage, caller.name)
        engine.catch_up.ensure()
        engine.waiting.start_again()
        return history_for_auditor(self.party, engine.lineage, engine.grants, engine.closing.witness, request)

    @rpc(Role.PROCESSOR, logged=False)
    def ReportHoldings(self, request: pb.HoldingsReport, caller: Caller) -> pb.EndedModels:
        ended = take_report(self.party, self.engine.lineage, caller.name, request)
        if request.damaged:
            self._worker.wake()
        return ended

    def _recheck(self, model: Model) -> None:
        """A derived model that is behind has nothing to be compared with, and is audited when it follows."""
        root = self.engine.lineage.get(model.root)
        behind = model.state is ModelState.SERVING and model.row.version < root.row.version
        if model.state in (ModelState.SERVING, ModelState.RETIRED) and not behind:
            request = RecheckRequest(model=model.name, repaired=True)
            if self.party.peers.auditor.call(lambda stub: stub.Recheck, request).unchecked:
                raise ExpungeError(
                    Reason.UNAVAILABLE, f"{model.name} cannot be checked, since it does not answer"
                )

    def _accepted(self, request_id: str) -> pb.Request:
        view = self.engine.requests.view(request_id)
        self._worker.wake()
        return view

    def _changed(self, name: str) -> pb.Model:
        view = self.engine.lineage.view(self.engine.lineage.get(name))
        self._worker.wake()
        return view
