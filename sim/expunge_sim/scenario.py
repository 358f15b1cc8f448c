"""A scenario file: a plan, the events that follow, and the outcomes that it expects."""

from typing import Self

from pydantic import model_validator

from expunge_operator.plan import Plan
from expunge_sim.cheats import locate
from expunge_sim.events import AnyEvent


class Scenario(Plan):
    """A plan whose events and cheats are checked, so that a simulation can play them."""

    events: tuple[AnyEvent, ...] = ()

    @model_validator(mode="after")
    def _cheats_exist(self) -> Self:
        for role, plan in self.parties():
            if plan.cheat is not None:
                locate(role, plan.cheat)
        return self
