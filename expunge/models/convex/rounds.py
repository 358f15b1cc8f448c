"""How a site checks the rounds of Newton's method.

A step p from θ is real if Hp = g for the whole risk. Each site's evidence is Hp − g over its own records, and
these must add up to λ(θ − p). That shows no site another's Hessian, or even the total one.

A lead that is also a site can forge its own evidence. So a site also declines any θ at which its own records
alone have a higher risk than all the records had at the start, and it ends a training that has converged.
"""

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.models.kind import Kind
from expunge.models.rounds import Objection, RoundChecks, Terms, close

# A step that moves no score by more than this is in the range where each one doubles the correct digits.
SMALL_STEP, MOST_SMALL_STEPS = 1e-3, 5
# The most that rounding leaves of Hp − g, as a share of the largest that H's entries and θ's could make it.
RESIDUAL = 4e-15


class NewtonChecks(RoundChecks):
    """For broadcasts of `theta` and answers of `loss`, `gradient` and `hessian`, with features in [0, 1].

    A round either takes a step from the last θ, or halves the step before. `penalty` is λ, and `first_loss`
    the loss of one record at θ = 0.
    """

    has_evidence = True

    def __init__(self, kind: Kind, terms: Terms, penalty: float, first_loss: float) -> None:
        super().__init__(kind, terms)
        self.penalty, self._first_risk = penalty, terms.rows * first_loss
        self._base: Floats | None = None
        self._halved, self.small_steps = False, 0

    def reach(self, broadcast: Arrays) -> float:
        """How far a score moves before the curvature has changed by a factor of e."""
        return 1.0

    def follow(self, last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
        before, theta = last["theta"], broadcast.get("theta")
        if theta is None or theta.shape != before.shape:
            raise Objection("its broadcast has no θ of the model's shape")
        self._halved = self._base is not None and np.array_equal((before + self._base) / 2, theta)
        if self._base is None or not self._halved:
            self._base = before
        self.small_steps += bool(np.abs(theta - self._base).sum() <= SMALL_STEP * self.reach(last))
        if self.small_steps > MOST_SMALL_STEPS:
            raise Objection("it goes on after the training has converged")
        if self._halved:
            return {}
        if own is None:
            raise Objection("it has not halved a step that this site declined")
        step = (before - theta).T.ravel()
        # No gradient is longer than this, and the Hessian is at least λ.
        longest = 2 * self.terms.rows * theta.size**0.5 + self.penalty * np.linalg.norm(before) + self.tilt()
        if not np.abs(step).max() * self.penalty <= longest:
            raise Objection("its θ is further than any step could go")
        return {"residual": own["hessian"] @ step - own["gradient"].T.ravel()}

    def confirm(self, last: Arrays, broadcast: Arrays, evidence: Arrays) -> None:
        if not self._halved:
            residual = evidence["residual"] - self.penalty * broadcast["theta"].T.ravel()
            self.require_zero(residual, self.rounding(last, broadcast))

    def declines(self, broadcast: Arrays, own: Arrays) -> bool:
        length = float(np.linalg.norm(broadcast["theta"]))
        risk = own["loss"] + self.penalty / 2 * length**2 - self.tilt() * length
        return not risk <= self._first_risk * (1 + 1e-6)

    def tilt(self) -> float:
        """The longest that b can be, if the risk has a term b·θ that only the lead knows."""
        return 0.0

    def rounding(self, last: Arrays, broadcast: Arrays) -> float:
        """The largest residual that a real step leaves."""
        sizes = 1 + np.abs(last["theta"]).sum() + np.abs(broadcast["theta"]).sum()
        return float(RESIDUAL * ((self.terms.rows / self.reach(last) + self.penalty) * sizes + self.tilt()))

    @staticmethod
    def require_zero(residual: Floats, rounding: float) -> None:
        if not np.abs(residual).max() <= rounding:
            raise Objection("its θ is not the Newton step that follows from the sites' answers")


class StagedChecks(NewtonChecks):
    """For a loss that is sharpened in stages. Its `stage` may fall by `factor`, as far as `least`."""

    def __init__(
        self, kind: Kind, terms: Terms, penalty: float, first_loss: float, *, factor: float, least: float
    ) -> None:
        super().__init__(kind, terms, penalty, first_loss)
        self._factor, self._least = factor, least

    def reach(self, broadcast: Arrays) -> float:
        return float(broadcast["stage"])

    def follow(self, last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
        stage, sharper = broadcast.get("stage"), np.maximum(last["stage"] / self._factor, self._least)
        if (
            stage is None
            or stage.shape
            or not (stage == last["stage"] or close(np.ones(()), stage / sharper))
        ):
            raise Objection("its loss is not at this stage or the next")
        if stage < last["stage"] * (1 - 1e-6):
            self.small_steps = -1
        return super().follow(last, own, broadcast)
