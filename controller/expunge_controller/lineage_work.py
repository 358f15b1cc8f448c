"""The work of one lineage's worker: doing the next thing that each of its models needs.

Only that worker changes a lineage's versions and members. Meanwhile requests are admitted and cleared, and
calls arrive, so whatever it writes after a call to another party, it first reads again.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from expunge.errors import ExpungeError, Reason
from expunge.vocabulary import Action
from expunge_controller.correction.model_changes import ModelCorrections
from expunge_controller.erasure.model_changes import ModelChanges
from expunge_controller.erasure.requests import TrackedRequest
from expunge_controller.grants import Grants
from expunge_controller.models.budget import waits_for_earlier
from expunge_controller.models.lineage import Lineage, PutOff, TrackedModel
from expunge_controller.models.retraining import Retrainings
from expunge_controller.models.states import PENDING, RETIRED, SEALING, SERVING
from expunge_controller.models.training import Training
from expunge_controller.party import ControllerParty
from expunge_controller.recovery.history import HistorySharing
from expunge_controller.tables import ModelRow

# How many trainings run at once for the operator, and how many for requests. Each has its cohort in memory.
TRAININGS = 3
# How many other orders go to one holder by one route at once, so that a silent party cannot take up all the
# auditor's threads.
HOLDER_ORDERS = 4
# A grant that ended while an order was on its way. The next step sees it and acts on it.
_GRANT_ENDED = (Reason.GRANT_EXPIRED, Reason.GRANT_REVOKED)


class LineageWork:
    """Takes models one step at a time. Steps of different lineages may run at the same time."""

    def __init__(
        self,
        party: ControllerParty,
        grants: Grants,
        lineage: Lineage,
        training: Training,
        retrainings: Retrainings,
        changes: ModelChanges,
        corrections: ModelCorrections,
        history: HistorySharing,
    ) -> None:
        self._party, self._grants, self._lineage, self._history = party, grants, lineage, history
        self._training, self._retrainings = training, retrainings
        self._changes, self._corrections = changes, corrections
        self._ordered, self._needed = threading.Semaphore(TRAININGS), threading.Semaphore(TRAININGS)
        self._by_route: dict[tuple[str, str, str], threading.Semaphore] = {}

    def has_work(self, model: TrackedModel) -> bool:
        """Whether a model may need a step though none of its members has asked. It makes no query."""
        row = model.row
        if model.status.stage is RETIRED:
            return False
        if not model.steady or model.spec.replaces or model.status.restore_id:
            return True
        behind = row.version < self._lineage.get(model.root).row.version
        return bool(
            behind or row.retraining or row.join_wanted or row.obstacle or self._reason_to_retire(model, ())
        )

    @contextmanager
    def turn(self, model: TrackedModel) -> Iterator[bool]:
        """What to hold during a model's next step. Yields whether that step may retrain it."""
        spec, turns, patient = model.spec, None, True
        if model.trained and not (spec.replaces or model.status.ending or model.fault):
            if model.unsealed:
                turns = self._ordered
            elif wanted := self._retrainings.wanted(model):
                # Erasures go on while the operator's retraining has no turn.
                turns, patient = (self._needed, True) if wanted.needed else (self._ordered, False)
        if turns and turns.acquire(blocking=patient):
            try:
                yield True
            finally:
                turns.release()
        else:
            # A holder's chains are those of the purpose.
            route = spec.holder, spec.purpose, spec.source_holder
            with self._by_route.setdefault(route, threading.Semaphore(HOLDER_ORDERS)):
                yield False

    def step(self, model: TrackedModel, admitted: Sequence[TrackedRequest], *, may_retrain: bool) -> bool:
        """Do the next thing that a model needs, or record what stops it. Returns whether it did anything.

        `admitted` is its members' admitted requests. Raises `PutOff` if another lineage must go first.
        """
        name, obstacle, done = model.name, "", True
        try:
            if not model.status.ending and (reason := self._reason_to_retire(model, admitted)):
                self._lineage.retire(name, reason)
                return True
            done = self._advance(model, admitted, may_retrain)
        except PutOff:
            raise
        except ExpungeError as error:
            made = model.status.stage not in (PENDING, SEALING)
            if error.transient or (made and error.reason in _GRANT_ENDED):
                obstacle, done = error.message, False
            elif model.unsealed:
                self._lineage.retire(name, error.message)
            else:
                self._lineage.fail(model, error.message)
        except Exception as error:
            # A defect that one model meets must not stop the requests that do not concern it.
            self._party.journal.fault(error)
            obstacle, done = f"the controller could not finish its work on it ({type(error).__name__})", False
        if obstacle != model.row.obstacle:
            with self._party.store.transaction() as tx:
                tx.get_one(ModelRow, name).obstacle = obstacle
        return done

    def _reason_to_retire(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> str:
        try:
            self._grants.require(model.spec.holder, model.spec.purpose)
        except ExpungeError as error:
            return error.message
        if not model.trained and self._lineage.get(model.spec.source).status.ending:
            return f"its source, {model.spec.source}, is retired"
        if model.spec.replaces:
            return self._retrainings.reason_to_retire(model)
        return (
            self._changes.overdue(model, admitted) if model.trained and model.status.stage is SERVING else ""
        )

    def _advance(self, model: TrackedModel, admitted: Sequence[TrackedRequest], may_retrain: bool) -> bool:
        status = model.status
        if model.spec.replaces and not status.ending:
            # The step of the model that it replaces takes it on.
            return False
        first_copy_begun = not model.trained and status.stage is PENDING and model.change
        if status.restore_id and (status.stage is SERVING or first_copy_begun):
            return self._changes.restore(model)
        if status.stage is RETIRED or status.failure:
            return False
        if status.ending:
            if not model.trained and not self._lineage.get(model.spec.source).status.audited:
                # It was never made, and the auditor must hear of its source first.
                return False
            self._training.wind_up(model)
            self._changes.retire(model)
        elif not model.trained:
            return self._changes.follow(model)
        elif status.lapse:
            return False
        elif status.stage is PENDING:
            if waits_for_earlier(self._party.store, model, self._lineage.all().values()):
                raise PutOff
            self._training.train(model)
        elif status.stage is SEALING:
            self._training.seal(model)
        else:
            if model.row.retraining:
                # A replacement does not say who asked to leave, so a restore needs the requests themselves.
                self._history.send_waiting_requests()
            correcting = model.change and model.change.action == Action.RECTIFY
            if correcting or not self._changes.change(model, admitted, may_retrain=may_retrain):
                return self._corrections.change(model, admitted)
        return True
