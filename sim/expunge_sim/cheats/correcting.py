"""Processors that sign a correction and do something else."""

from abc import abstractmethod

from expunge.models.capabilities import changed
from expunge.models.kind import Rows, State
from expunge.runtime.party import Party
from expunge_processor.changes import OrderExecutor
from expunge_processor.holdings import Holding
from expunge_sim.cheats.processor import Dishonest


class _Miscorrects(Dishonest):
    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        # Its erasures are honest, and are no chance to cheat.
        del vars(self.changes)["forget"]
        vars(self.changes)["correct"] = self._correct

    @abstractmethod
    def instead(self, before: Holding, old: Rows, new: Rows) -> State:
        """What to hold in place of the corrected state."""

    def _correct(self, before: Holding, old: Rows, new: Rows) -> State:
        if not self.due():
            return OrderExecutor.correct(self.changes, before, old, new)
        self.overlay.forged[before.spec.name] = None
        return self.instead(before, old, new)


class IgnoresCorrection(_Miscorrects):
    """Signs a new version that still has the old records."""

    def instead(self, before: Holding, old: Rows, new: Rows) -> State:
        return before.live_state()


class OnlyAdds(_Miscorrects):
    """Adds the new records, and keeps the old ones too."""

    def instead(self, before: Holding, old: Rows, new: Rows) -> State:
        return changed(before.kind, before.live_state(), new, joining=True)
