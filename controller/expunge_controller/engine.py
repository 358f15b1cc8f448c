"""The controller's own work. It compares what is recorded with what is wanted, and acts on it.

One thread makes *passes* over the requests, and calls no party but the auditor. Whatever calls a processor
is a *task*, which has a worker of its own. A pass wakes the workers that its requests concern. A *sweep* is
a pass that wakes every worker which has anything left to do.

All that matters is in the database, so a restart resumes every request.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from expunge.errors import ExpungeError, Reason
from expunge.runtime.catching_up import CatchUp
from expunge.runtime.worker import Worker, Workers
from expunge.vocabulary import RequestState
from expunge_controller import notices
from expunge_controller.correction.admission import CorrectionAdmission
from expunge_controller.correction.closing import CorrectionClosing
from expunge_controller.correction.model_changes import ModelCorrections
from expunge_controller.erasure import admission
from expunge_controller.erasure.closing import Closing
from expunge_controller.erasure.custodians import Custodians
from expunge_controller.erasure.model_changes import ModelChanges
from expunge_controller.erasure.requests import Requests
from expunge_controller.grants import Grants
from expunge_controller.lineage_work import LineageWork
from expunge_controller.models.administration import ModelAdministration
from expunge_controller.models.lineage import Lineage, PutOff
from expunge_controller.models.orders import Orders
from expunge_controller.models.retraining import Retrainings
from expunge_controller.models.states import RETIRED
from expunge_controller.models.training import Training
from expunge_controller.party import ControllerParty
from expunge_controller.recovery import lost_custody
from expunge_controller.recovery.catch_up import catch_up
from expunge_controller.recovery.history import HistorySharing
from expunge_controller.schemas.changes import SchemaChanges
from expunge_controller.subjects import holds
from expunge_controller.tables import ADMITTED, CLEARED, RECEIVED

# How often a sweep looks for what time alone has changed, or a party that has returned.
TICK_SECONDS = 0.5
# For how long a change of schema waits for a moment at which nothing runs.
_PAUSE_SECONDS = 60
# How soon `settle` has a step tried again that was put off.
_PUT_OFF_SECONDS = 0.2


class Job(Enum):
    """The sorts of task."""

    LINEAGE = auto()
    SUPPLY = auto()
    DESTROY = auto()
    NOTIFY = auto()
    CONFIRM = auto()
    SCHEMA = auto()


class Task(NamedTuple):
    """What one worker does: a job, with the name of its lineage, or of the processors that it calls."""

    job: Job
    names: tuple[str, ...] = ()


class Engine:
    """The controller's parts, the thread that makes passes, and the workers."""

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
        self.schemas = SchemaChanges(party, lineage, self._retrainings_of, self._paused)
        self.catch_up = CatchUp(
            party.name, partial(catch_up, party, lineage, requests, self.closing, self.correction_admission)
        )
        self._models = LineageWork(
            party,
            grants,
            lineage,
            self.training,
            self.retrainings,
            self.changes,
            self.corrections,
            self.history,
        )
        self._passes = Worker(self.run_pass, TICK_SECONDS, party.journal)
        # A notice has nothing to do with the schema, so a silent recipient does not keep that from changing.
        self._workers = Workers[Task](party.journal, pausable=lambda task: task.job is not Job.NOTIFY)
        self._sweep_wanted, self._review_wanted, self._swept = True, True, 0.0
        # The position of the last request that was handed over, and the lineages that have yet to act on one.
        self._position, self._handed = 0, set[str]()
        # When each task last changed anything, and when it last had to put a step off.
        self._changed: dict[Task, float] = {}
        self._put_off: dict[Task, float] = {}
        # The processors that have yet to say whose custodian they are, and whether each has been asked.
        self._unconfirmed: dict[str, bool] | None = None

    def start(self) -> None:
        """Begin to make passes."""
        self._passes.start()

    def stop(self) -> None:
        """Begin nothing more, and give what is under way some time to end."""
        self._workers.stopping = True
        self._passes.stop()
        self._workers.stop()

    def wake(self, *, sweep: bool) -> None:
        """Make a pass now. One that is no `sweep` is enough for a new erasure request."""
        if sweep:
            self._sweep_wanted = True
        self._passes.wake()

    def settle(self, seconds: float, concerns: Callable[[Task], bool] = lambda task: True) -> bool:
        """Wait until a sweep, and each task that it woke and that `concerns` accepts, has changed nothing."""
        deadline = time.monotonic() + seconds

        def left() -> float:
            return deadline - time.monotonic()

        def any_since(began: float, times: dict[Task, float]) -> bool:
            return any(when >= began and concerns(task) for task, when in list(times.items()))

        # A sweep would only slow the requests that are under way.
        if self.requests.any_in(RECEIVED) and not self._passes.settle(left()):
            return False
        handed = {Task(Job.LINEAGE, (name,)) for name in list(self._handed)}
        if not self._workers.settle(left(), lambda task: task in handed and concerns(task)):
            return False
        while left() > 0:
            began, self._sweep_wanted = time.monotonic(), True
            if not (self._passes.settle(left()) and self._workers.settle(left(), concerns)):
                return False
            if not any_since(began, self._changed):
                if not any_since(began, self._put_off):
                    # A worker that is stopping changes nothing, though it has work.
                    return not self._workers.stopping
                time.sleep(_PUT_OFF_SECONDS)
        return False

    def blocked(self) -> bool:
        """Whether something waits only for a party to answer, or has met an error."""
        stuck = self.held_up(lambda task: True) or self.custodians.waiting
        unfinished = self.requests.in_phase(RECEIVED, limit=1, corrections=False)
        unfinished += self.requests.in_phase(RECEIVED, corrections=True) + self.requests.in_phase(CLEARED)
        return stuck or any(request.report.state == RequestState.WAITING for request in unfinished)

    def held_up(self, concerns: Callable[[Task], bool]) -> bool:
        """The same, of only the passes and the tasks that `concerns` accepts, whatever the requests say."""
        if not self.catch_up.done or self._unconfirmed is None or self._passes.failing:
            return True
        stuck = [Task(Job.LINEAGE, (m.lineage,)) for m in self.lineage.all().values() if m.row.obstacle]
        stuck += (Task(Job.CONFIRM, (site,)) for site in list(self._unconfirmed))
        return any(map(concerns, (*stuck, *self._workers.failing)))

    def run_pass(self) -> bool:
        """Admit, hand over, review and certify requests. Returns whether anything was done."""
        with self._workers.running():
            try:
                self.catch_up.ensure()
            except ExpungeError as error:
                for request in self.requests.in_phase(RECEIVED):
                    self.requests.update(request, RequestState.WAITING, error.message)
                return False
            # Requests come first, so while a lineage has one in hand, sweeps are half as frequent.
            pause = TICK_SECONDS * (2 if self._handed or self.requests.any_in(RECEIVED) else 1)
            if sweep := self._sweep_wanted or time.monotonic() >= self._swept + pause:
                self._sweep_wanted, self._swept = False, time.monotonic()
                self._confirm_custody()
            admitted = self._admit(sweep=sweep)
            if admitted or sweep:
                self._hand_over(sweep=sweep)
            closed = (admitted or sweep or self._review_wanted) and self._close(sweep=sweep)
            return (sweep and self._keep_up()) or admitted or closed

    def _admit(self, *, sweep: bool) -> bool:
        party, requests = self.party, self.requests
        if not (sweep or requests.any_in(RECEIVED)):
            return False
        holds.expire(party)
        expired = sweep and admission.expire(party, requests)
        corrected = self.correction_admission.admit()
        if expired or corrected:
            # More bases may have expired, and corrections are not admitted in the order of their positions.
            self._sweep_wanted = True
        return admission.admit(party, requests) or expired or corrected

    def _hand_over(self, *, sweep: bool) -> None:
        """Wake the lineages whose members have just asked. A sweep wakes all that have anything to do."""
        asking, models = self.requests.by_model(0 if sweep else self._position), self.closing.models()
        live = [
            models[name] for name in asking if name in models and models[name].status.stage is not RETIRED
        ]
        self._handed.update(model.lineage for model in live if asking[model.name].position > self._position)
        self._position = max([self._position, *(each.position for each in asking.values())])
        live += filter(self._models.has_work, models.values() if sweep else ())
        for name in dict.fromkeys(model.lineage for model in sorted(live, key=lambda m: m.row.position)):
            self._workers.wake(Task(Job.LINEAGE, (name,)), partial(self._advance, name))
        if any(each.lacking for each in asking.values()) or (sweep and self.custodians.waiting):
            for sites, ids in self.custodians.to_supply(models).items():
                self._workers.wake(Task(Job.SUPPLY, sites), partial(self._supply, sites, ids))

    def _close(self, *, sweep: bool) -> bool:
        """Clear the requests that wait for no model, and certify those that wait for no custodian."""
        self._review_wanted, cleared, handed = False, False, list(self._handed)
        undecided = self.requests.any_in(ADMITTED) or self.requests.any_in(RECEIVED)
        # A request has nothing to report until the lineages that have it in hand have acted.
        if undecided and (sweep or not handed or self._any_outside(handed)):
            cleared = self.closing.review() | self.correction_closing.review()
        if cleared or sweep:
            for site, ids in self.custodians.to_destroy().items():
                self._workers.wake(Task(Job.DESTROY, (site,)), partial(self._destroy, site, ids))
        certified = self.closing.certify()
        # Notices wait for a sweep, so that each call carries many and none slows a certificate.
        for name in notices.waiting(self.party) if sweep else ():
            self._workers.wake(Task(Job.NOTIFY, (name,)), partial(notices.deliver, self.party, name))
        return cleared or certified

    def _any_outside(self, lineages: list[str]) -> bool:
        """Whether any admitted request needs nothing of these lineages."""
        return self.requests.any_outside(lineages, {self.lineage.get(name).spec.purpose for name in lineages})

    def _keep_up(self) -> bool:
        """Do what no request waits for. Returns whether a re-check has changed a model or a request."""
        lapsed = False
        with suppress(ExpungeError):
            if lapsed := self.closing.follow_lapses():
                self._sweep_wanted = True
            self.history.send_waiting_requests()
        self._workers.retry()
        self._workers.wake(Task(Job.SCHEMA), self._tidy)
        return lapsed

    def _advance(self, name: str) -> bool:
        """Take each model of a lineage one step."""
        handed, before, done = name in self._handed, self._obstacles(name), False
        try:
            for each in before:
                try:
                    done |= self._step(each)
                except PutOff:
                    self._put_off[Task(Job.LINEAGE, (name,))] = time.monotonic()
        finally:
            if handed:
                self._handed.discard(name)
            if done or handed or self._obstacles(name) != before:
                self._note_change(Task(Job.LINEAGE, (name,)))
        return done

    def _obstacles(self, lineage: str) -> dict[str, str]:
        """Each of a lineage's models that is not retired, with what last stopped it."""
        own = (model for model in self.closing.models().values() if model.lineage == lineage)
        return {model.name: model.row.obstacle for model in own if model.status.stage is not RETIRED}

    def _step(self, name: str) -> bool:
        # A successor is forgotten once it has replaced its model.
        if name not in self.lineage.all():
            return False
        # After a restore, records only seem to be missing until each processor has been asked for its parts.
        asking = not all((self._unconfirmed or {}).copy().values())
        with self._models.turn(self.lineage.get(name)) as may_retrain:
            model = self.lineage.get(name)
            takes_records = (
                model.unsealed or model.row.retraining or model.row.join_wanted or model.row.change
            )
            if self._workers.stopping or (asking and takes_records):
                return False
            admitted = self.requests.of_members(name) if model.trained else []
            admitted = [r for r in admitted if r.row.envelope or not (asking or self.custodians.is_asking(r))]
            return self._models.step(model, admitted, may_retrain=may_retrain)

    def _supply(self, sites: tuple[str, ...], request_ids: list[str]) -> None:
        if self.custodians.supply(sites, request_ids):
            self._note_change(Task(Job.SUPPLY, sites), sweep=True)

    def _destroy(self, site: str, request_ids: list[str]) -> None:
        if self.custodians.destroy(site, request_ids):
            self._note_change(Task(Job.DESTROY, (site,)))

    def _confirm_custody(self) -> None:
        if self._unconfirmed is None:
            self._unconfirmed = dict.fromkeys(lost_custody.unconfirmed(self.party), False)
        for site in list(self._unconfirmed):
            self._workers.wake(Task(Job.CONFIRM, (site,)), partial(self._confirm, site, self._unconfirmed))

    def _confirm(self, site: str, unconfirmed: dict[str, bool]) -> None:
        if site in unconfirmed:
            if lost_custody.confirm(self.party, site):
                del unconfirmed[site]
            elif unconfirmed[site]:
                return
            else:
                unconfirmed[site] = True
            self._note_change(Task(Job.CONFIRM, (site,)), sweep=True)

    def _tidy(self) -> None:
        with suppress(ExpungeError):
            if self.schemas.tidy():
                self._note_change(Task(Job.SCHEMA))

    def _note_change(self, task: Task, *, sweep: bool = False) -> None:
        """Have the requests reviewed, since a task has changed what they wait for."""
        self._changed[task], self._review_wanted = time.monotonic(), True
        self.wake(sweep=sweep)

    def _paused(self) -> AbstractContextManager[None]:
        busy = ExpungeError(Reason.UNAVAILABLE, f"{self.party.name} is busy with a model")
        return self._workers.paused(_PAUSE_SECONDS, busy)

    def _retrainings_of(self, party: ControllerParty) -> Retrainings:
        administration = ModelAdministration(party, self.grants, self.lineage)
        return Retrainings(party, self.lineage, administration, self.training, self.orders)
