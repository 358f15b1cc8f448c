"""The controller's own work. Each pass compares what is recorded with what is wanted, and acts on it.

All that matters between passes is in the database, so a restart resumes every request. Calls arrive while
a pass waits for another party, so whatever it writes afterwards, it first reads again.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from expunge.errors import ExpungeError, Reason
from expunge.runtime.catching_up import CatchUp
from expunge.vocabulary import Action, RequestState
from expunge_controller import notices
from expunge_controller.correction.admission import CorrectionAdmission
from expunge_controller.correction.closing import CorrectionClosing
from expunge_controller.correction.model_changes import ModelCorrections
from expunge_controller.erasure import admission
from expunge_controller.erasure.closing import Closing
from expunge_controller.erasure.custodians import Custodians
from expunge_controller.erasure.model_changes import ModelChanges
from expunge_controller.erasure.requests import Requests, TrackedRequest
from expunge_controller.grants import Grants
from expunge_controller.models.administration import ModelAdministration
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.orders import Orders
from expunge_controller.models.retraining import Retrainings
from expunge_controller.models.states import PENDING, RETIRED, SEALING, SERVING
from expunge_controller.models.training import Training
from expunge_controller.party import ControllerParty
from expunge_controller.recovery import lost_custody
from expunge_controller.recovery.catch_up import catch_up
from expunge_controller.recovery.history import HistorySharing
from expunge_controller.schemas.changes import SchemaChanges
from expunge_controller.subjects import holds
from expunge_controller.tables import ADMITTED, CLEARED, RECEIVED, ModelRow

# A grant that ended while an order was on its way. The next pass sees it and acts on it.
_GRANT_ENDED = (Reason.GRANT_EXPIRED, Reason.GRANT_REVOKED)
# For how long a call waits for a pass to end.
_PASS_SECONDS = 60


class Engine:
    """The controller's parts, and the pass that one thread repeats over them."""

    def __init__(self, party: ControllerParty) -> None:
        grants, lineage, requests = Grants(party), Lineage(party), Requests(party)
        self.party, self.grants, self.lineage, self.requests = party, grants, lineage, requests
        self.administration = ModelAdministration(party, grants, lineage)
        self.orders = Orders(party, grants)
        self.training = Training(party, grants, lineage, self.orders)
        self.retrainings = Retrainings(party, lineage, self.administration, self.training, self.orders)
        self.changes = ModelChanges(party, lineage, self.orders, self.retrainings)
        self.closing = Closing(party, grants, lineage, requests)
        self.correction_admission = CorrectionAdmission(party, lineage, requests)
        self.corrections = ModelCorrections(party, lineage, self.orders, self.changes, self.retrainings)
        self.correction_closing = CorrectionClosing(party, lineage, requests, self.closing, self.retrainings)
        self.custodians = Custodians(party, requests)
        self.history = HistorySharing(party, grants, lineage, requests)
        self.schemas = SchemaChanges(party, lineage, self._retrainings_of, self._between_passes)
        self.catch_up = CatchUp(
            party.name, partial(catch_up, party, lineage, requests, self.closing, self.correction_admission)
        )
        self._upkeep_due, self._custody_known = 0.0, False
        self._passing = threading.Lock()

    def run_pass(self) -> bool:
        """Take every request and model as far as it can go now. Returns whether anything was done."""
        with self._passing:
            return self._pass()

    @contextmanager
    def _between_passes(self) -> Iterator[None]:
        if not self._passing.acquire(timeout=_PASS_SECONDS):
            raise ExpungeError(Reason.UNAVAILABLE, f"{self.party.name} is busy with a model")
        try:
            yield
        finally:
            self._passing.release()

    def _retrainings_of(self, party: ControllerParty) -> Retrainings:
        administration = ModelAdministration(party, self.grants, self.lineage)
        return Retrainings(party, self.lineage, administration, self.training, self.orders)

    def _pass(self) -> bool:
        party, requests = self.party, self.requests
        try:
            self.catch_up.ensure()
        except ExpungeError as error:
            for request in requests.in_phase(RECEIVED):
                requests.update(request, RequestState.WAITING, error.message)
            return False
        self._custody_known = self._custody_known or lost_custody.confirm(party)
        holds.expire(party)
        done = [
            admission.expire(party, requests),
            self.correction_admission.admit(),
            admission.admit(party, requests),
        ]
        done.append(self.custodians.supply(self.closing.models()))
        admitted = requests.in_phase(ADMITTED)
        live = [name for name, model in self.closing.models().items() if model.status.stage is not RETIRED]
        done += [self._reconcile(name, admitted) for name in live if name in self.lineage.all()]
        done += [self.closing.review(), self.correction_closing.review()]
        done += [self.custodians.destroy(), self.closing.certify()]
        # Requests come first. The rest is done when they leave time for it, and at least each second.
        if not any(done) or time.monotonic() > self._upkeep_due:
            self._upkeep_due = time.monotonic() + 1
            with suppress(ExpungeError):
                done.append(self.closing.follow_lapses())
                self.history.send_waiting_requests()
            with suppress(ExpungeError):
                done.append(self.schemas.tidy())
            done.append(notices.deliver(party))
        return any(done)

    def blocked(self) -> bool:
        """Whether something waits only for a party to answer."""
        stuck = not self.catch_up.done or any(model.row.obstacle for model in self.lineage.all().values())
        stuck |= self.custodians.waiting or not self._custody_known
        unfinished = self.requests.in_phase(RECEIVED, limit=1, corrections=False)
        unfinished += self.requests.in_phase(RECEIVED, corrections=True) + self.requests.in_phase(CLEARED)
        return stuck or any(request.report.state == RequestState.WAITING for request in unfinished)

    def _reconcile(self, name: str, admitted: Sequence[TrackedRequest]) -> bool:
        """Do the next thing that one model needs, and record what stops it."""
        model, obstacle, done = self.lineage.get(name), "", True
        try:
            if not model.status.ending and (reason := self._reason_to_retire(model, admitted)):
                self.lineage.retire(name, reason)
                return True
            done = self._advance(model, admitted)
        except ExpungeError as error:
            made = model.status.stage not in (PENDING, SEALING)
            if error.transient or (made and error.reason in _GRANT_ENDED):
                obstacle, done = error.message, False
            elif model.unsealed:
                self.lineage.retire(name, error.message)
            else:
                self.lineage.fail(model, error.message)
        except Exception as error:
            # A defect that one model meets must not stop the requests that do not concern it.
            self.party.journal.fault(error)
            obstacle, done = f"the controller could not finish its work on it ({type(error).__name__})", False
        if obstacle != model.row.obstacle:
            with self.party.store.transaction() as tx:
                tx.get_one(ModelRow, name).obstacle = obstacle
        return done

    def _reason_to_retire(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> str:
        try:
            self.grants.require(model.spec.holder, model.spec.purpose)
        except ExpungeError as error:
            return error.message
        if not model.trained and self.lineage.get(model.spec.source).status.ending:
            return f"its source, {model.spec.source}, is retired"
        if model.spec.replaces:
            return self.retrainings.reason_to_retire(model)
        return (
            self.changes.overdue(model, admitted) if model.trained and model.status.stage is SERVING else ""
        )

    def _advance(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> bool:
        status = model.status
        if model.spec.replaces and not status.ending:
            # The step of the model that it replaces takes it on.
            return False
        first_copy_begun = not model.trained and status.stage is PENDING and model.change
        if status.restore_id and (status.stage is SERVING or first_copy_begun):
            return self.changes.restore(model)
        if status.stage is RETIRED or status.failure:
            return False
        if status.ending:
            if not model.trained and not self.lineage.get(model.spec.source).status.audited:
                # It was never made, and the auditor must hear of its source first.
                return False
            self.training.wind_up(model)
            self.changes.retire(model)
        elif not model.trained:
            return self.changes.follow(model)
        elif status.lapse:
            return False
        elif status.stage is PENDING:
            self.training.train(model)
        elif status.stage is SEALING:
            self.training.seal(model)
        else:
            if model.row.retraining:
                # A replacement does not say who asked to leave, so a restore needs the requests themselves.
                self.history.send_waiting_requests()
            correcting = model.change and model.change.action == Action.RECTIFY
            return (not correcting and self.changes.change(model, admitted)) or self.corrections.change(
                model, admitted
            )
        return True
