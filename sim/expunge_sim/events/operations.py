"""Events in which the operator changes grants, models, parties or the time."""

from typing import Literal

from pydantic import Field

from expunge.runtime.clock import day_of
from expunge.runtime.config import Name
from expunge_operator import actions
from expunge_operator.plan import GrantPlan, ModelPlan
from expunge_operator.plan.parties import Days
from expunge_operator.purging import TrustedExamples, purge
from expunge_operator.retraining_plan import RetrainingPlan
from expunge_sim.events.base import Event
from expunge_sim.session import RunSession


class NewModelEvent(Event, ModelPlan):
    do: Literal["model"]

    def act(self, session: RunSession) -> None:
        actions.make_model(session, self)


class ChangeModelEvent(Event):
    do: Literal["join", "retire", "reaudit", "check-model"]
    model: Name
    expect: Literal["serving", "retired", "failed"] | None = None

    def act(self, session: RunSession) -> None:
        if self.do == "check-model":
            session.client.settle()
            actions.tell_of(session, self.model, self.expect or "serving")
        else:
            actions.change_model(session, self.model, self.do, self.expect)


class RetrainEvent(Event, RetrainingPlan):
    do: Literal["retrain"]
    expect: Literal["serving", "retired", "failed"] = "serving"

    def act(self, session: RunSession) -> None:
        actions.retrain(session, self, self.expect)


class NewGrantEvent(Event, GrantPlan):
    do: Literal["grant"]

    def act(self, session: RunSession) -> None:
        actions.make_grant(session, self)


class EndEvent(Event):
    """Revoke a grant, or object to one under notice; or lift a hold."""

    do: Literal["revoke", "lift"]
    id: Name

    def act(self, session: RunSession) -> None:
        if self.do == "revoke":
            actions.revoke(session, self.id)
        else:
            session.say(f"The controller lifts the hold {self.id}.")
            session.client.lift(self.id)
            session.client.settle()


class AdvanceEvent(Event):
    do: Literal["advance"]
    days: Days

    def act(self, session: RunSession) -> None:
        session.client.advance(self.days)
        session.say(f"{self.days:,} days later, it is {day_of(session.client.now())}.")
        session.client.settle()


class SwitchEvent(Event):
    do: Literal["stop", "kill", "start", "repair"]
    party: Name

    def act(self, session: RunSession) -> None:
        fleet = session.client.fleet
        session.journal.record("fault", fault=self.do, party=self.party)
        done = {"stop": "stops", "kill": "is killed", "start": "starts again", "repair": "is repaired"}
        session.say(f"{self.party} {done[self.do]}.")
        if self.do in ("stop", "kill"):
            fleet.stop(self.party, kill=self.do == "kill")
        else:
            (fleet.start if self.do == "start" else fleet.repair)(self.party)


class OrderEvent(Event):
    """An order that takes no keys: to delete the raw records, or to re-check every served model."""

    do: Literal["delete-records", "recheck"]

    def act(self, session: RunSession) -> None:
        (actions.recheck if self.do == "recheck" else actions.delete_records)(session)


class PurgeEvent(Event):
    """Rank a model's subjects by their harm, and erase the worst through escrow."""

    do: Literal["purge"]
    model: Name
    count: int = Field(gt=0, le=100_000)
    """The most subjects to erase."""
    open_escrow: Literal[True]
    """The operator's order that every member's records be read again, by their custodian."""
    recovers: float | None = None
    """The least share of the planted poison's cost that the purge is expected to win back."""

    def act(self, session: RunSession) -> None:
        outcome = purge(session, self.model, self.count, TrustedExamples.of(session.client))
        if self.recovers is not None and (outcome.recovered is None or outcome.recovered < self.recovers):
            share = "nothing to measure" if outcome.recovered is None else f"{outcome.recovered:.0%}"
            session.expect(f"the recovery of {self.model}", f"at least {self.recovers:.0%}", share)
