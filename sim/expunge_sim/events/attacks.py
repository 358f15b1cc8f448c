"""The event in which served models are attacked, some subjects are erased, and the attack is repeated."""

from collections.abc import Sequence
from typing import Literal

from expunge_sim.attacks.plan import AttackPlan
from expunge_sim.events.rights import AboutRequests, EraseEvent
from expunge_sim.session import RunSession


class AttackEvent(AboutRequests, AttackPlan):
    do: Literal["attack"]

    def act(self, session: RunSession) -> None:
        # The attacks bring scipy.stats with them, which every other command can do without.
        from expunge_sim.attacks.runner import run_attacks

        def erase(subjects: Sequence[str]) -> None:
            expected = self.model_dump(include={"expect", "verdicts", "overdue"})
            EraseEvent(do="erase", subjects=tuple(subjects), **expected).act(session)

        run_attacks(session, self, list(dict.fromkeys(self.chosen(session))), erase)
