"""A dishonest controller."""

from expunge_controller.models.lineage import TrackedModel
from expunge_controller.models.states import SERVING
from expunge_controller.party import ControllerParty
from expunge_controller.service import Controller
from expunge_controller.tables import CLEARED, CLOSED


class DropsHolder(Controller):
    """After `honest_first` requests, leaves the newest model out, and asks for certificates all the same."""

    def __init__(self, party: ControllerParty, honest_first: int) -> None:
        super().__init__(party)
        self._honest_first = honest_first
        vars(self.engine.closing)["models"] = self._all_but_the_newest

    def _all_but_the_newest(self) -> dict[str, TrackedModel]:
        known = dict(self.engine.lineage.all())
        answered = len(self.engine.requests.in_phase(CLOSED, limit=self._honest_first))
        newest = next(reversed(known.values()), None)
        if newest and newest.status.stage is SERVING and answered >= self._honest_first:
            known.popitem()
        return known


class SkipsCustodian(Controller):
    """After `honest_first` requests, asks no custodian to destroy anything, and still wants certificates."""

    def __init__(self, party: ControllerParty, honest_first: int) -> None:
        super().__init__(party)
        self._honest_first, self._honestly = honest_first, self.engine.custodians.to_destroy
        vars(self.engine.custodians)["to_destroy"] = self._certify_at_once

    def _certify_at_once(self) -> dict[str, list[str]]:
        requests = self.engine.requests
        if len(requests.in_phase(CLOSED, limit=self._honest_first)) < self._honest_first:
            return self._honestly()
        if cleared := requests.in_phase(CLEARED):
            self.engine.closing._certify(cleared)
        return {}
