"""Unlearning poison: rank a model's subjects by their harm, and erase the worst through escrow."""

from typing import Literal

from pydantic import Field

from expunge.runtime.config import Name
from expunge_operator.purging import TrustedExamples, purge
from expunge_sim.events.base import Event
from expunge_sim.session import RunSession


class PurgeEvent(Event):
    do: Literal["purge"]
    model: Name
    count: int = Field(gt=0, le=100_000)
    """The most subjects to erase."""
    open_escrow: Literal[True]
    """The operator's order that the auditor may read every member's records."""
    recovers: float | None = None
    """The least share of the planted poison's cost that the purge is expected to win back."""

    def act(self, session: RunSession) -> None:
        outcome = purge(session, self.model, self.count, TrustedExamples.of(session.client))
        if self.recovers is not None and (outcome.recovered is None or outcome.recovered < self.recovers):
            share = "nothing to measure" if outcome.recovered is None else f"{outcome.recovered:.0%}"
            session.expect(f"the recovery of {self.model}", f"at least {self.recovers:.0%}", share)
