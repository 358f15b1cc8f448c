"""Processors that serve the right scores, with the calibration of the version before an erasure."""

from dataclasses import replace

from expunge.arrays import Encoded
from expunge.models.kind import Rows, State
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.v1 import Prediction, PredictRequest
from expunge_processor.answering import answer
from expunge_processor.holdings import Holding
from expunge_sim.cheats.processor import Dishonest, Forgery


class KeepsCalibration(Dishonest):
    """Gives everyone probabilities that still depend on the erased subject."""

    def forge(self, before: Holding, honest: State, rows: Rows) -> Forgery:
        return Forgery(honest)

    def deceives(self, encoded: Encoded) -> bool:
        """Whether a query of these records gets the old calibration."""
        return True

    def Predict(self, request: PredictRequest, caller: Caller) -> Prediction:
        reply, holding = super().Predict(request, caller), self.holdings.get(request.model)
        earlier = self.overlay.earlier.get(request.model) if request.model in self.overlay.forged else None
        if not (earlier and self.deceives(wire.unpack_encoded(request.steps, holding.layout))):
            return reply
        stale = replace(holding)
        vars(stale)["predictor"] = replace(holding.predictor, calibration=earlier.predictor.calibration)
        return answer(self.party.signer, stale, request)


class LiesAboutCalibration(KeepsCalibration):
    """Gives the old calibration only to a query of one record, which the auditor's audits never make."""

    def deceives(self, encoded: Encoded) -> bool:
        return len(encoded) == 1
