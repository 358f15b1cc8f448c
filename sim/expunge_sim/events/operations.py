"""Events in which the operator changes grants, models, parties or the time."""

from typing import Literal

from expunge.runtime.clock import day_of
from expunge.runtime.config import Name
from expunge_operator import actions
from expunge_operator.plan import Days, GrantPlan, ModelPlan
from expunge_sim.events.base import Event
from expunge_sim.stage import Stage


class NewModel(Event, ModelPlan):
    do: Literal["model"]

    def act(self, stage: Stage) -> None:
        actions.make_model(stage, self)


class ChangeModel(Event):
    do: Literal["join", "retire", "reaudit", "check-model"]
    model: Name
    expect: Literal["serving", "retired", "failed"] | None = None

    def act(self, stage: Stage) -> None:
        if self.do == "check-model":
            stage.client.settle()
            actions.tell_of(stage, self.model, self.expect or "serving")
        else:
            actions.change_model(stage, self.model, self.do, self.expect)


class NewGrant(Event, GrantPlan):
    do: Literal["grant"]

    def act(self, stage: Stage) -> None:
        actions.make_grant(stage, self)


class End(Event):
    """Revoke a grant, or object to one under notice; or lift a hold."""

    do: Literal["revoke", "lift"]
    id: Name

    def act(self, stage: Stage) -> None:
        if self.do == "revoke":
            actions.revoke(stage, self.id)
        else:
            stage.say(f"The controller lifts the hold {self.id}.")
            stage.client.lift(self.id)
            stage.client.settle()


class Advance(Event):
    do: Literal["advance"]
    days: Days

    def act(self, stage: Stage) -> None:
        stage.client.advance(self.days)
        stage.say(f"{self.days:,} days later, it is {day_of(stage.client.now())}.")
        stage.client.settle()


class Switch(Event):
    do: Literal["stop", "kill", "start", "repair"]
    party: Name

    def act(self, stage: Stage) -> None:
        fleet = stage.client.fleet
        stage.journal.record("fault", fault=self.do, party=self.party)
        done = {"stop": "stops", "kill": "is killed", "start": "starts again", "repair": "is repaired"}
        stage.say(f"{self.party} {done[self.do]}.")
        if self.do in ("stop", "kill"):
            fleet.stop(self.party, kill=self.do == "kill")
        else:
            (fleet.start if self.do == "start" else fleet.repair)(self.party)


class DeleteRecords(Event):
    do: Literal["delete-records"]

    def act(self, stage: Stage) -> None:
        actions.delete_records(stage)


class Recheck(Event):
    do: Literal["recheck"]

    def act(self, stage: Stage) -> None:
        actions.recheck(stage)
