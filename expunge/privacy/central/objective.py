"""Logistic regression by objective perturbation (Chaudhuri, Monteleoni and Sarwate, 2011).

It minimises Σ ℓₛ(θ) + (Λ/2)‖θ‖² + b·θ, where ℓₛ is the mean loss of subject s on rows of length 1.
If one subject's gradient is at most G long and their Hessian's trace is at most c, then adding them
changes the density of b by at most exp(G / scale), and the Jacobian from b to θ by at most exp(c / Λ).
That proof needs the exact minimum, so a last, tiny noise covers the distance from it (Iyengar et al., 2019).
The sites see each of Newton's steps, and ε covers only the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve
from scipy.special import gammainccinv

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.capabilities import Penalised
from expunge.models.convex.logistic import Logistic
from expunge.models.convex.rounds import NewtonChecks
from expunge.models.kind import LEAD_ONLY, Rows
from expunge.models.rounds import FINISHED, NO_STEP, Objection, RoundChecks, StepsBack, Terms
from expunge.models.training import add_up
from expunge.privacy import noise
from expunge.privacy.bounds import shares
from expunge.privacy.kind import Learnt, WhollyPrivate, unit_rows
from expunge.privacy.rounds import WIDTH

# The most of ε that the Jacobian may take, and the share that the last noise takes. The rest buys b.
JACOBIAN_SHARE = 0.1
OUTPUT_SHARE = 0.01
# Newton's method stops at a gradient this short.
TOLERANCE = 1e-7
_TILT, _ACCEPTED, _RISK = (LEAD_ONLY + name for name in ("tilt", "accepted", "risk"))


@dataclass(frozen=True, kw_only=True)
class PrivateLogistic(WhollyPrivate, Penalised, StepsBack):
    """(ε, 0)-private. Λ is `l2`, raised where ε needs it."""

    name = "private-logistic"
    max_rounds = 200

    def curvature_size(self, width: int, classes: int) -> int:
        return Logistic().curvature_size(width, classes)

    def lift(self, frozen: Arrays, features: Floats) -> Floats:
        return unit_rows(features)

    def calibration(self, classes: int) -> tuple[float, float]:
        """Λ and the scale of b."""
        gradient, trace = (1.0, 0.25) if classes == 2 else (math.sqrt(2), 1 - 1 / classes)
        penalty = max(self.l2, trace / (JACOBIAN_SHARE * self.epsilon))
        return penalty, gradient / ((1 - OUTPUT_SHARE) * self.epsilon - trace / penalty)

    def open(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        theta = np.zeros((width, 1 if len(classes) == 2 else len(classes)))
        return {"theta": theta, _TILT: noise.source().radial(theta, self.calibration(len(classes))[1])}

    def round_checks(self, terms: Terms) -> RoundChecks:
        return TiltedChecks(self, terms)

    def step_back(self, broadcast: Arrays) -> Arrays:
        if _ACCEPTED not in broadcast:
            raise InputError(NO_STEP)
        return broadcast | {"theta": (broadcast["theta"] + broadcast[_ACCEPTED]) / 2}

    def measure(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        features, weights = unit_rows(rows.features), shares(rows)

        def weighted(weight: float) -> Arrays:
            part = Rows(features[weights == weight], rows.labels[weights == weight])
            sums = Logistic().risk_sums(part, classes, {"theta": broadcast["theta"]})
            return {name: np.asarray(weight * sums[name]) for name in ("loss", "gradient", "hessian")}

        return add_up(weighted(weight) for weight in sorted({1.0, *np.unique(weights)}))

    def perturb(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> Learnt | Arrays:
        theta, tilt, (penalty, _) = broadcast["theta"], broadcast[_TILT], self.calibration(len(classes))
        terms = np.array([total["loss"], 0.5 * penalty * np.square(theta).sum(), np.vdot(tilt, theta)])
        if _RISK in broadcast and not terms.sum() <= broadcast[_RISK] + 1e-9 * np.abs(terms).sum():
            return self.step_back(broadcast)
        gradient = total["gradient"] + penalty * theta + tilt
        if np.linalg.norm(gradient) <= TOLERANCE:
            theta = noise.source().radial(theta, 2 * TOLERANCE / penalty / (OUTPUT_SHARE * self.epsilon))
            return Learnt({"weights": theta * np.array([-0.5, 0.5]) if len(classes) == 2 else theta})
        step = solve(total["hessian"] + penalty * np.eye(theta.size), gradient.T.ravel(), assume_a="pos")
        moved = theta - step.reshape(theta.shape[::-1]).T
        return {"theta": moved, _TILT: tilt, _ACCEPTED: theta, _RISK: np.asarray(terms.sum())}


class TiltedChecks(NewtonChecks):
    """Every real step leaves the secret b as its residual, so a site's evidence is how its own has changed.

    The lead chooses b, and so the first step. That fixes all the others.
    """

    def __init__(self, kind: PrivateLogistic, terms: Terms) -> None:
        classes = len(terms.classes)
        penalty, scale = kind.calibration(classes)
        super().__init__(kind, terms, penalty, math.log(classes))
        self._tilt = scale * float(gammainccinv(terms.width * classes, 1e-15))
        self._earlier: tuple[Floats, Floats, float] | None = None
        self._expected: tuple[Floats, float] | None = None

    def tilt(self) -> float:
        return self._tilt

    def follow(self, last: Arrays, own: Arrays | None, broadcast: Arrays) -> Arrays:
        if WIDTH not in last:
            raise Objection(FINISHED)
        self._expected = None
        if WIDTH not in broadcast or not (evidence := super().follow(last, own, broadcast)):
            return {}
        earlier, theta, rounding = self._earlier, broadcast["theta"].T.ravel(), self.rounding(last, broadcast)
        self._earlier = evidence["residual"], theta, rounding
        if earlier is None:
            return {}
        self._expected = self.penalty * (theta - earlier[1]), rounding + earlier[2]
        return {"residual": evidence["residual"] - earlier[0]}

    def confirm(self, last: Arrays, broadcast: Arrays, evidence: Arrays) -> None:
        if self._expected:
            self.require_zero(evidence["residual"] - self._expected[0], self._expected[1])

    def declines(self, broadcast: Arrays, own: Arrays) -> bool:
        return WIDTH in broadcast and super().declines(broadcast, own)
