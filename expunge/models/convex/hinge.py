"""A linear SVM, each class against the rest, with the hinge smoothed so that it has a Hessian.

For a margin m, ℓ = t·log(1 + exp((1 − m)/t)), which tends to max(0, 1 − m) as t falls (Koh and Liang).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from expunge.arrays import Arrays, Floats
from expunge.models.calibration import LEAST_DOUBT, Calibration, Link, TotalNoise
from expunge.models.convex import Convex
from expunge.models.convex.rounds import StagedChecks
from expunge.models.kind import Rows, State
from expunge.models.rounds import RoundChecks, Terms
from expunge.models.settings import Positive

# Newton's method crawls on a sharp hinge, so training solves a soft one first and sharpens it in stages.
SOFT, SHARPENING = 0.5, 3.0


@dataclass(frozen=True, kw_only=True)
class Hinge(Convex):
    """`smoothing` is t. A sharper hinge bends sooner, so each erasure spends more of the drift budget."""

    name = "svm"
    max_rounds = 300
    noise_scale = 2.5

    smoothing: Positive = SOFT

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        return super().start(width, classes, given) | {"stage": np.asarray(max(SOFT, self.smoothing))}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        stage = float(broadcast.get("stage", self.smoothing))
        return Convex.summarise(replace(self, smoothing=stage), rows, classes, broadcast)

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        stage = float(broadcast.get("stage", self.smoothing))
        outcome = super().advance(classes, broadcast, total)
        if not isinstance(outcome, State):
            return outcome | {"stage": np.asarray(stage)}
        if stage == self.smoothing:
            return outcome
        return {
            "theta": outcome.arrays["theta"],
            "stage": np.asarray(max(stage / SHARPENING, self.smoothing)),
        }

    def round_checks(self, terms: Terms) -> RoundChecks:
        """A sharper hinge has a lower loss, so the first stage's bounds them all."""
        first = replace(self, smoothing=max(SOFT, self.smoothing))._first_loss(len(terms.classes))
        return StagedChecks(self, terms, self.l2, first, factor=SHARPENING, least=self.smoothing)

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        """A margin is taken as log-odds, which is about what Platt scaling finds on public tables."""
        return Calibration(Link.SIGMOID, doubt=LEAST_DOUBT)

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return np.asarray(self.smoothing * np.logaddexp(0, self._shortfall(scores, targets)).sum(axis=1))

    def slopes(self, scores: Floats, targets: Floats) -> Floats:
        return np.asarray((1 - 2 * targets) * expit(self._shortfall(scores, targets)))

    def _curvature(
        self, features: Floats, scores: Floats, targets: Floats, columns: int
    ) -> tuple[Floats, Floats]:
        shortfall = self._shortfall(scores, targets)
        weights = expit(shortfall) * expit(-shortfall) / self.smoothing
        scaled = (features * np.sqrt(w)[:, None] for w in weights.T)
        return np.asarray(block_diag(*(s.T @ s for s in scaled))), np.asarray(weights.sum())

    def _reach(self) -> float:
        return self.smoothing

    def _shortfall(self, scores: Floats, targets: Floats) -> Floats:
        return (1 - (2 * targets - 1) * scores) / self.smoothing
