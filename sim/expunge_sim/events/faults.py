"""Events that schedule faults for the events after them, and check that nothing was lost."""

from functools import partial
from itertools import takewhile
from shlex import join
from typing import Literal

from pydantic import Field

from expunge.errors import InputError
from expunge.runtime.config import Name
from expunge_operator.plan import ModelPlan
from expunge_sim.events.base import Event
from expunge_sim.faults.fleet import FaultyFleet
from expunge_sim.faults.points import HARMFUL, FaultPoint, FaultType
from expunge_sim.faults.schedule import Phase, PlannedFault, Schedule, draw
from expunge_sim.invariants.membership import membership_violations
from expunge_sim.invariants.requests import violations
from expunge_sim.session import RunSession


def faulty_fleet(session: RunSession) -> FaultyFleet:
    """The session's fleet. Raises `InputError` if faults cannot strike it."""
    if not isinstance(fleet := session.client.fleet, FaultyFleet):
        raise InputError("faults need parties that are processes")
    return fleet


class FaultsEvent(Event):
    do: Literal["faults"]
    count: int = Field(default=2, ge=1, le=100)
    """In each phase."""
    during: tuple[Phase, ...] = Field(default=(Phase.ERASURE,), min_length=1)
    kinds: tuple[FaultType, ...] = Field(default=HARMFUL, min_length=1)
    party: Name | None = None
    seconds: float = Field(default=0.5, gt=0, le=60)
    """The longest that one lasts."""

    def act(self, session: RunSession) -> None:
        fleet = faulty_fleet(session)
        if not isinstance(schedule := fleet.policy, Schedule):
            fleet.policy = schedule = Schedule(partial(_tell, session))
        phases = [phase for phase in self.during for _ in range(self.count)]
        planned = [draw(session.rng, phase, self.kinds, self.seconds, self.party) for phase in phases]
        session.client.wait_seconds += sum(one.fault.seconds + 2 for one in planned)
        session.say(f"Faults to come: {'; '.join(map(str, planned))}.")
        schedule.add(planned)


class RecoverEvent(Event):
    """End the faults, and check that every request was carried out exactly once."""

    do: Literal["recover"]
    everyone: bool = False
    """Also expect every model to hold everyone who has consented and has no standing certificate."""

    def act(self, session: RunSession) -> None:
        client, fleet, rolled_back = session.client, session.client.fleet, set[str]()
        if isinstance(fleet, FaultyFleet):
            schedule, rolled_back = fleet.policy, fleet.rolled_back
            fleet.end_faults()
            if isinstance(schedule, Schedule):
                session.say(f"The faults end: {schedule.struck} of {schedule.planned} struck.")
        client.settle()
        found = violations(client, rolled_back)
        if self.everyone:
            found += membership_violations(client, *self._so_far(session))
        session.unmet += [text for text in found if text not in session.unmet]
        if not found:
            session.say(
                f"  {len(client.accepted):,} requests were accepted, and each ended exactly once. "
                "Every exact model equals a rebuild, no earlier version is left, and nobody was blamed."
            )

    def _so_far(self, session: RunSession) -> tuple[list[str], list[str]]:
        """The people who have consented, and the models that were ordered, by the scenario's own account."""
        scenario = session.client.folder.scenario
        events = list(takewhile(lambda event: event is not self, session.events))
        consents = [event for event in events if getattr(event, "run", event.do) == "consent"]
        people = [*session.client.people.members, *(s for e in consents for s in e.named_subjects())]
        models = [plan.name for plan in (*scenario.models, *events) if isinstance(plan, ModelPlan)]
        return list(dict.fromkeys(people)), models

    def play(self, session: RunSession, place: int) -> None:
        super().play(session, place)
        later = session.events[place:]
        if session.unmet and not any(isinstance(event, RecoverEvent) for event in later):
            path, seed = session.client.folder.path, session.client.folder.scenario.seed
            command = ["expunge", "run", path / "scenario.toml", "--seed", seed, "--out", path / "replay"]
            session.say(f"Replay this schedule of faults with: {join(map(str, command))}")


def _tell(session: RunSession, planned: PlannedFault, point: FaultPoint) -> None:
    fault = planned.fault
    facts = {"phase": planned.phase, "step": str(point), "seconds": fault.seconds}
    if fault.type is FaultType.BACKUP:
        number = faulty_fleet(session).backups.count + 1
        session.say(f"  Backup {number} of every party's folder, on the {point} at {point.party}.")
        return
    session.journal.record("fault", fault=fault.type, party=point.party, **facts)
    session.say(f"  Fault at {point.party}: {fault.type}, on the {point}.")
