"""The auditor's gRPC methods. Each hands its call to the module that does the work.

An erasure calls `CheckRecords`, `OpenChange`, `GetDraws` and `AuditChange`, and then `Certify`.
"""

from contextlib import suppress
from pathlib import Path

from expunge import v1 as pb
from expunge.background import giving_way
from expunge.errors import ExpungeError
from expunge.runtime.catching_up import CatchUp
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.runtime.server import Servicer, rpc
from expunge.runtime.worker import Worker
from expunge.vocabulary import Role
from expunge_auditor import key_release, ranking, tables
from expunge_auditor.certification import Certification
from expunge_auditor.change_auditing import ChangeAuditor
from expunge_auditor.config import AuditorConfig
from expunge_auditor.disputes import Disputes
from expunge_auditor.drawing import Drawing
from expunge_auditor.history import history_for_controller, history_for_holder, keep_requests, verified_model
from expunge_auditor.inspection import Inspection
from expunge_auditor.log import Log
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.record_checks import check_records
from expunge_auditor.recovery import AuditorRecovery
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.sealing import Sealing
from expunge_auditor.vector_scoring import VectorScoring

TICK_SECONDS = 0.5


def open_party(config: Path) -> Party[AuditorConfig]:
    """Open the auditor's folder, given the path of its settings."""
    return Party(config.parent, AuditorConfig.load(config), tables.metadata)


class Auditor(Servicer):
    descriptor = pb.auditor_pb2.DESCRIPTOR.services_by_name["AuditorService"]

    def __init__(self, party: Party[AuditorConfig]) -> None:
        self.party = party
        self.registry = registry = Registry(party)
        self.log = Log(party)
        self.inspection = inspection = Inspection(party, registry)
        self.sealing = Sealing(party, registry, inspection)
        self.repairs = repairs = Repairs(party, registry, inspection)
        self.rechecks = Rechecks(party, registry, inspection, self.log, repairs)
        self.changes = ChangeAuditor(party, registry, inspection, self.rechecks, repairs)
        self.drawing = Drawing(party, registry, repairs)
        self.scoring = VectorScoring(party, registry, inspection)
        self.disputes = Disputes(party, registry, self.scoring, self.rechecks)
        self.certification = Certification(party, registry, self.log, repairs, self.sealing)
        self.catch_up = CatchUp(party.name, self._catch_up)
        self.worker = Worker(self._tick, min(TICK_SECONDS, party.config.recheck_seconds), party.journal)
        # A repair waits for a holder, and re-checks must not wait for that.
        self._repairer = Worker(self._repair, TICK_SECONDS, party.journal)

    def start(self) -> None:
        super().start()
        self._repairer.start()

    def stop(self) -> None:
        super().stop()
        self._repairer.stop()
        self.rechecks.stop()

    def _catch_up(self) -> None:
        AuditorRecovery(self.party, self.registry, self.log, self.repairs).catch_up()
        # A blob that a crash left can be destroyed now.
        self._repairer.wake()

    def _tick(self) -> None:
        with suppress(ExpungeError):
            self.catch_up.ensure()
            self.rechecks.check_if_due()

    def _repair(self) -> None:
        with suppress(ExpungeError):
            self.catch_up.ensure()
            self.repairs.retry()

    def check_ready(self, method: str) -> None:
        if method != "Recall":
            self.catch_up.ensure()

    @rpc(Role.CONTROLLER)
    @giving_way
    def SealModel(self, request: pb.SealRequest, caller: Caller) -> pb.Signed:
        return self.sealing.seal(request)

    @rpc(Role.CONTROLLER)
    def CheckRecords(self, request: pb.Envelopes, caller: Caller) -> pb.RecordChecks:
        return check_records(self.party, self.registry, request.envelopes)

    @rpc(Role.CONTROLLER)
    def OpenChange(self, request: pb.OpenRequest, caller: Caller) -> pb.Envelopes:
        return pb.Envelopes(envelopes=self.changes.opener.open(request.order, request.envelopes))

    @rpc(Role.PROCESSOR)
    def GetDraws(self, request: pb.DrawsRequest, caller: Caller) -> pb.Draws:
        return self.drawing.draws(request, caller.name)

    @rpc(Role.CONTROLLER)
    def AuditChange(self, request: pb.Signed, caller: Caller) -> pb.Outcome:
        return self.changes.audit(request)

    @rpc(Role.CONTROLLER)
    def CancelChange(self, request: pb.Signed, caller: Caller) -> pb.Outcome:
        return self.changes.cancel(request)

    @rpc(Role.CONTROLLER)
    def Certify(self, request: pb.CertifyRequest, caller: Caller) -> pb.Certificates:
        certificates = self.certification.certify(request.claims)
        return pb.Certificates(certificates=certificates, log=self.log.growth(request.known_size))

    @rpc(Role.CONTROLLER)
    def ReleaseKeys(self, request: pb.KeyRequest, caller: Caller) -> pb.ReleasedKeys:
        return key_release.release_keys(self.party, self.registry, self.log, request)

    @rpc(Role.CONTROLLER)
    def ConvertEscrow(self, request: pb.ConversionRequest, caller: Caller) -> pb.Envelopes:
        return key_release.convert(self.party, request)

    @rpc(Role.CONTROLLER)
    def GetWeights(self, request: pb.Signed, caller: Caller) -> pb.State:
        return ranking.served_weights(self.party, self.registry, self.inspection, request)

    @rpc(Role.CONTROLLER)
    def Rank(self, request: pb.RankRequest, caller: Caller) -> pb.Ranking:
        return ranking.rank(self.party, self.registry, self.log, request)

    @rpc(Role.CONTROLLER, Role.OPERATOR)
    def Recheck(self, request: pb.RecheckRequest, caller: Caller) -> pb.Rechecked:
        if not request.model:
            return pb.Rechecked(unchecked=self.rechecks.check_all())
        checked = self.rechecks.check(request.model, repaired=request.repaired)
        return pb.Rechecked(unchecked=[] if checked else [request.model])

    @rpc(Role.CONTROLLER, logged=False)
    def ListLapses(self, request: pb.ListLapsesRequest, caller: Caller) -> pb.Lapses:
        return self.rechecks.lapses(request.start)

    @rpc(*Role, logged=False)
    def GetCheckpoint(self, request: pb.CheckpointRequest, caller: Caller) -> pb.Checkpoint:
        return self.log.checkpoint(request.known_size)

    @rpc(*Role, logged=False)
    def ListEntries(self, request: pb.ListEntriesRequest, caller: Caller) -> pb.Entries:
        return pb.Entries(entries=self.log.page(request.start))

    @rpc(Role.CONTROLLER, Role.PROCESSOR, logged=False)
    def Recall(self, request: pb.RecallRequest, caller: Caller) -> pb.History:
        if caller.role is Role.PROCESSOR:
            self.catch_up.ensure()
            return history_for_holder(self.registry, caller.name)
        return history_for_controller(self.registry, request)

    @rpc(Role.PROCESSOR)
    def GetVerifiedModel(self, request: pb.Signed, caller: Caller) -> pb.VerifiedModel:
        return verified_model(self.party, self.registry, self.repairs, request, caller.name)

    @rpc(Role.CONTROLLER, logged=False)
    def KeepRequests(self, request: pb.KeptRequests, caller: Caller) -> pb.Empty:
        keep_requests(self.party, request.requests)
        return pb.Empty()

    @rpc(Role.CUSTOMER, logged=False)
    def GetServedModel(self, request: pb.ServedModelRequest, caller: Caller) -> pb.ServedModel:
        return self.scoring.describe(request.model)

    # These two may wait for a holder, and a silent one must not take up the threads of other calls.
    @rpc(Role.CUSTOMER, logged=False, waits=lambda request: True)
    def ScoreVector(self, request: pb.ScoreRequest, caller: Caller) -> pb.Signed:
        return self.scoring.score(request.model, request.vector)

    @rpc(Role.CUSTOMER, waits=lambda request: True)
    def Dispute(self, request: pb.Evidence, caller: Caller) -> pb.Ruling:
        return self.disputes.rule(request)
