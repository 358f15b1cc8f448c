"""Events that let faults loose on the events after them, and check that nothing was lost."""

from functools import partial
from itertools import takewhile
from shlex import join
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from expunge.errors import InputError
from expunge.runtime.config import Name
from expunge_operator.plan import ModelPlan
from expunge_sim.events.base import Event
from expunge_sim.faults.points import HARMFUL, Kind, Step
from expunge_sim.faults.schedule import Phase, Planned, Schedule, draw
from expunge_sim.stage import Stage

if TYPE_CHECKING:
    from expunge_sim.faults.fleet import FaultyFleet


def faulty_fleet(stage: Stage) -> "FaultyFleet":
    """The stage's fleet. Raises `InputError` if faults cannot strike it."""
    # A fleet reads the scenario, which is made of events.
    from expunge_sim.faults.fleet import FaultyFleet

    if not isinstance(fleet := stage.client.fleet, FaultyFleet):
        raise InputError("faults need parties that are processes")
    return fleet


class Faults(Event):
    do: Literal["faults"]
    count: int = Field(default=2, ge=1, le=100)
    """In each phase."""
    during: tuple[Phase, ...] = Field(default=(Phase.ERASURE,), min_length=1)
    kinds: tuple[Kind, ...] = Field(default=HARMFUL, min_length=1)
    party: Name | None = None
    seconds: float = Field(default=0.5, gt=0, le=60)
    """The longest that one lasts."""

    def act(self, stage: Stage) -> None:
        fleet = faulty_fleet(stage)
        if not isinstance(schedule := fleet.fate, Schedule):
            fleet.fate = schedule = Schedule(partial(_tell, stage))
        planned = draw(stage.rng, self.count, self.kinds, self.during, self.seconds, self.party)
        stage.client.wait_seconds += sum(one.fault.seconds + 2 for one in planned)
        stage.say(f"Faults to come: {'; '.join(map(str, planned))}.")
        schedule.add(planned)


class Recover(Event):
    """End the faults, and check that every request was carried out exactly once."""

    do: Literal["recover"]
    everyone: bool = False
    """Also expect every model to hold everyone who has consented and has no standing certificate."""

    def act(self, stage: Stage) -> None:
        from expunge_sim.faults.fleet import FaultyFleet
        from expunge_sim.invariants.membership import census_breaches
        from expunge_sim.invariants.requests import breaches

        client, fleet, set_back = stage.client, stage.client.fleet, set[str]()
        if isinstance(fleet, FaultyFleet):
            schedule, set_back = fleet.fate, fleet.set_back
            fleet.calm()
            if isinstance(schedule, Schedule):
                stage.say(f"The faults end: {schedule.struck} of {schedule.planned} struck.")
        client.settle()
        found = breaches(client, set_back)
        if self.everyone:
            found += census_breaches(client, *self._so_far(stage))
        stage.unmet += [text for text in found if text not in stage.unmet]
        if not found:
            stage.say(
                f"  {len(client.accepted):,} requests were accepted, and each ended exactly once. "
                "Every exact model equals a rebuild, no earlier version is left, and nobody was blamed."
            )

    def _so_far(self, stage: Stage) -> tuple[list[str], list[str]]:
        """The people who have consented, and the models that were ordered, by the scenario's own account."""
        scenario = stage.client.folder.scenario
        events = list(takewhile(lambda event: event is not self, stage.events))
        consents = [event for event in events if getattr(event, "run", event.do) == "consent"]
        people = [*stage.client.population.members, *(s for e in consents for s in e.named_subjects())]
        models = [plan.name for plan in (*scenario.models, *events) if isinstance(plan, ModelPlan)]
        return list(dict.fromkeys(people)), models

    def play(self, stage: Stage, place: int) -> None:
        super().play(stage, place)
        later = stage.events[place:]
        if stage.unmet and not any(isinstance(event, Recover) for event in later):
            path, seed = stage.client.folder.path, stage.client.folder.scenario.seed
            command = ["expunge", "run", path / "scenario.toml", "--seed", seed, "--out", path / "replay"]
            stage.say(f"Replay this schedule of faults with: {join(map(str, command))}")


def _tell(stage: Stage, planned: Planned, step: Step) -> None:
    fault = planned.fault
    facts = {"phase": planned.phase, "step": str(step), "seconds": fault.seconds}
    if fault.kind is Kind.BACKUP:
        number = faulty_fleet(stage).backups.count + 1
        stage.say(f"  Backup {number} of every party's folder, on the {step} at {step.party}.")
        return
    stage.journal.record("fault", fault=fault.kind, party=step.party, **facts)
    stage.say(f"  Fault at {step.party}: {fault.kind}, on the {step}.")
