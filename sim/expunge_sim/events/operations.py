"""Events in which the operator changes grants, models, parties or the time."""

from typing import Literal

from expunge.evidence.signing import peek
from expunge.runtime.clock import day_of
from expunge.runtime.config import Name
from expunge.v1.controller_pb2 import Model
from expunge.v1.statements_pb2 import Destruction, Grant
from expunge.vocabulary import ModelState
from expunge_sim.events.base import Event
from expunge_sim.plan import Days, GrantPlan, ModelPlan
from expunge_sim.stage import Stage

_ORDERS = {
    "join": "Everyone who has consented since joins {}.",
    "retire": "The operator retires {}.",
    "reaudit": "The operator has {} audited again.",
}


def condition(model: Model) -> str:
    return "failed" if model.failure else model.state


def tell_of(stage: Stage, name: str, expect: str | None) -> None:
    model = stage.client.model(name)
    stage.expect(f"the model {name}", expect, condition(model))
    if condition(model) == ModelState.SERVING and model.reason:
        stage.say(f"  {name} at {model.spec.holder} is serving, but {model.reason}.")
        stage.expect(f"the last change to {name}", "no obstacle", model.reason)
    elif condition(model) == ModelState.SERVING:
        stage.say(f"  {name} at {model.spec.holder} is sealed and serving, from {model.subjects:,} subjects.")
    else:
        why = model.failure or model.reason or "its source is not ready, or may not be copied"
        stage.say(f"  {name} at {model.spec.holder} is {condition(model)}: {why}.")


def make_model(stage: Stage, plan: ModelPlan) -> None:
    if plan.source:
        text = f"Deriving {plan.name} from {plan.source} ({plan.relation})"
    else:
        text = f"Training {plan.name} ({plan.kind}, audited by {plan.audit.upper()})"
    stage.say(f"{text}.")
    with stage.working(text):
        stage.client.create_model(plan)
        stage.client.settle()
        stage.results.measure_first(plan.name)
    tell_of(stage, plan.name, plan.expect)


def finish_model(stage: Stage, plan: ModelPlan) -> None:
    """Wait for a model that an earlier command ordered."""
    with stage.working(f"Waiting for {plan.name}"):
        stage.client.settle()
        stage.results.measure_first(plan.name)
    tell_of(stage, plan.name, plan.expect)


def make_grant(stage: Stage, plan: GrantPlan) -> Grant:
    stage.say(f"A grant from {plan.issuer or stage.client.folder.scenario.controller.name} to {plan.to}.")
    return stage.client.grant(plan)


class NewModel(Event, ModelPlan):
    do: Literal["model"]

    def act(self, stage: Stage) -> None:
        make_model(stage, self)


class ChangeModel(Event):
    do: Literal["join", "retire", "reaudit", "check-model"]
    model: Name
    expect: Literal["serving", "retired", "failed"] | None = None

    def act(self, stage: Stage) -> None:
        if self.do != "check-model":
            stage.say(_ORDERS[self.do].format(self.model))
            stage.client.change_model(self.model, self.do)
        stage.client.settle()
        tell_of(stage, self.model, self.expect or ("retired" if self.do == "retire" else "serving"))


class NewGrant(Event, GrantPlan):
    do: Literal["grant"]

    def act(self, stage: Stage) -> None:
        make_grant(stage, self)


class End(Event):
    """Revoke a grant, or object to one under notice; or lift a hold."""

    do: Literal["revoke", "lift"]
    id: Name

    def act(self, stage: Stage) -> None:
        stage.say(
            f"The controller {'revokes the grant' if self.do == 'revoke' else 'lifts the hold'} {self.id}."
        )
        (stage.client.revoke if self.do == "revoke" else stage.client.lift)(self.id)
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
        kept = "".join(f", but for {what}" for what in peek(stage.client.delete_records(), Destruction).kept)
        escrow = stage.client.folder.scenario.escrow
        stage.say(
            f"The raw records are deleted{kept}. The subjects' kits{' and escrow' * escrow} hold them now."
        )


class Recheck(Event):
    do: Literal["recheck"]

    def act(self, stage: Stage) -> None:
        recheck(stage)


def recheck(stage: Stage) -> list[str]:
    """Returns the models that could not be checked."""
    stage.say("The auditor re-checks every served model.")
    unchecked = stage.client.recheck()
    stage.client.settle()
    for name in unchecked:
        stage.say(f"  {name} could not be checked: a holder is down, or it is behind its source.")
    return unchecked
