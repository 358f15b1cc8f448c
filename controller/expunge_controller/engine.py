"""The controller's own work. Each step compares what is recorded with what is wanted, and closes the gap.

All that matters between steps is in the database, so a restart resumes every request.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from expunge.errors import ExpungeError, Reason
from expunge.runtime.catching_up import CatchUp
from expunge.vocabulary import ModelState, RequestState
from expunge_controller.admission import Admission
from expunge_controller.changes import Changes
from expunge_controller.closing import Closing
from expunge_controller.consent import Controller
from expunge_controller.envelopes import RequestEnvelopes
from expunge_controller.grants import Grants
from expunge_controller.history import WaitingRequests
from expunge_controller.holds import Holds
from expunge_controller.lineage import Lineage, Model
from expunge_controller.notices import Notices
from expunge_controller.orders import Orders
from expunge_controller.recovery import Recovery
from expunge_controller.requests import ADMITTED, CLEARED, RECEIVED, Case, Requests
from expunge_controller.training import Training

_UNSEALED = (ModelState.PENDING, ModelState.SEALING)
# A grant that ended while an order was on its way. The next step sees it and acts on it.
_GRANT_ENDED = (Reason.GRANT_EXPIRED, Reason.GRANT_REVOKED)


class Engine:
    def __init__(self, party: Controller) -> None:
        self.party = party
        self.grants, self.holds = Grants(party), Holds(party)
        self.lineage = lineage = Lineage(party, self.grants)
        self.requests = requests = Requests(party, self.holds)
        self.notices = Notices(party, lineage)
        orders = Orders(party, self.grants)
        envelopes = RequestEnvelopes(party, requests)
        self.admission = Admission(party, requests, envelopes)
        self.training = Training(party, self.grants, lineage, orders)
        self.changes = Changes(party, lineage, envelopes, orders)
        self.closing = Closing(party, self.grants, lineage, requests, self.notices)
        self.catch_up = CatchUp(
            party.name, Recovery(party, lineage, requests, self.holds, self.closing).catch_up
        )
        self.waiting = WaitingRequests(party, requests)
        self._chores_due = 0.0

    def step(self) -> bool:
        """Returns whether anything was done."""
        try:
            self.catch_up.ensure()
        except ExpungeError as error:
            for case in self.requests.cases(RECEIVED):
                self.requests.update(case, RequestState.WAITING, error.message)
            return False
        self.holds.expire()
        done = [self.admission.expire(), self.admission.admit()]
        cases = self.requests.cases(ADMITTED)
        live = [
            name for name, model in self.closing.models().items() if model.state is not ModelState.RETIRED
        ]
        done += [self._tend(name, cases) for name in live]
        done += [self.closing.review(), self.closing.certify()]
        # Requests come first. The rest is done when they leave time for it, and at least each second.
        if not any(done) or time.monotonic() > self._chores_due:
            self._chores_due = time.monotonic() + 1
            with suppress(ExpungeError):
                done.append(self.closing.follow_lapses())
                self.waiting.hand_over()
            done.append(self.notices.deliver())
        return any(done)

    def blocked(self) -> bool:
        """Whether something waits only for a party to answer."""
        stuck = not self.catch_up.done or any(model.row.obstacle for model in self.lineage.all().values())
        cases = self.requests.cases(RECEIVED, limit=1) + self.requests.cases(CLEARED)
        return stuck or any(case.report.state == RequestState.WAITING for case in cases)

    def _tend(self, name: str, cases: Sequence[Case]) -> bool:
        known = self.lineage.all()
        model, obstacle, done = known[name], "", True
        if reason := self._reason_to_retire(model, known, cases):
            self.lineage.retire(name, reason)
            return True
        try:
            done = self._advance(model, known, cases)
        except ExpungeError as error:
            if error.transient or (error.reason in _GRANT_ENDED and model.state not in _UNSEALED):
                obstacle, done = error.message, False
            elif model.trained and model.state in _UNSEALED:
                self.lineage.retire(name, error.message)
            else:
                self.lineage.update(name, failure=error.message)
        except Exception as error:
            # One model's trouble must not stop the requests that do not concern it.
            self.party.journal.fault(error)
            obstacle, done = f"the controller could not finish a step ({type(error).__name__})", False
        if obstacle != model.row.obstacle:
            self.lineage.update(name, obstacle=obstacle)
        return done

    def _reason_to_retire(self, model: Model, known: Mapping[str, Model], cases: Sequence[Case]) -> str:
        ended = (ModelState.RETIRING, ModelState.RETIRED)
        if model.state in ended:
            return ""
        try:
            self.grants.require(model.spec.holder, model.spec.purpose)
        except ExpungeError as error:
            return error.message
        if not model.trained and known[model.spec.source].state in ended:
            return f"its source, {model.spec.source}, is retired"
        if model.trained and model.state is ModelState.SERVING and self.changes.out_of_time(model, cases):
            return "a request fell due, and its subject's records were not available"
        return ""

    def _advance(self, model: Model, known: Mapping[str, Model], cases: Sequence[Case]) -> bool:
        if model.row.restoring and (model.state is ModelState.SERVING or _first_copy(model)):
            return self.changes.restore(model, known)
        if model.state is ModelState.RETIRED or model.row.failure:
            return False
        if model.state is ModelState.RETIRING:
            if not model.trained and known[model.spec.source].row.state in _UNSEALED:
                # It was never made, and the auditor must hear of its source first.
                return False
            if model.row.state == ModelState.PENDING and self.training.has_members(model):
                self.training.release(model)
            self.changes.retire(model)
        elif not model.trained:
            return self.changes.follow(model, known)
        elif model.row.lapse:
            return False
        elif model.state is ModelState.PENDING:
            self.training.train(model)
        elif model.state is ModelState.SEALING:
            self.training.seal(model)
        else:
            return self.changes.erase_or_join(model, cases)
        return True


def _first_copy(model: Model) -> bool:
    """Whether a derived model is being made for the first time."""
    return not model.trained and model.state is ModelState.PENDING and model.change is not None
