"""Squared loss on fixed features: W = (Σφφᵀ + λI)⁻¹ Σφyᵀ, for ℓ = ½‖φᵀW − y‖² and one-hot y."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from expunge.arrays import Arrays, Floats
from expunge.models.calibration import Calibration, TotalNoise, for_unmeasured_shares
from expunge.models.capabilities import LiftsFeatures, Rankable, changed
from expunge.models.cross_noise import CROSS_NOISE, KeepsCrosses
from expunge.models.kind import Expectation, Rows, State, carry_classes, spans
from expunge.models.releases import AddsNoise, KeepsFactor, KeptFactor
from expunge.models.seal_sums import SCORES, AnswersProbes
from expunge.models.summation import Summed, downdates, refuse_overflow, triangles
from expunge.models.summation.goodness import Fit, Solved, probes, shortest
from expunge.models.text_noise import TEXT_NOISE, KeepsPairs, TextDraws


@dataclass(frozen=True)
class _Factorised(State):
    """A state with its Hessian's factor. It lasts only while a release is worked out."""

    lower: Floats
    solved: list[Solved] = field(default_factory=list)
    """What `weights_and_release` leaves for `calibrate`."""


@dataclass(frozen=True, kw_only=True)
class Exact(Summed, AnswersProbes, Rankable, AddsNoise, KeepsFactor, KeepsPairs, KeepsCrosses):
    """State: `gram` (the lower triangle of Σφφᵀ) and `moments` (Σφyᵀ), both in grid units, and `counts`."""

    name = "exact"
    parameters = frozenset({"moments"})
    per_class = frozenset({"moments", "counts"})
    target_gap: ClassVar[float] = 1.0
    """The target of a record's own class, less that of each other class."""

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        encoded = self.encode(self.lift(broadcast, rows.features))
        gram = triangles.pack(encoded.T @ encoded)
        # By Cauchy-Schwarz, no entry and no partial sum is larger than the largest on the diagonal.
        refuse_overflow(triangles.diagonal(gram))
        return {"gram": gram} | self.label_sums(encoded, rows, classes)

    def label_sums(self, encoded: Floats, rows: Rows, classes: Sequence[str]) -> Arrays:
        """All the sums but the Gram matrix, given the encoded rows."""
        targets = rows.targets(classes)
        return {"moments": encoded.T @ targets, "counts": targets.sum(axis=0)}

    def check_text(self) -> None:
        """The offsets are for the plain features, and so do not suit a subclass that lifts them."""
        if type(self).lift is not LiftsFeatures.lift:
            super().check_text()

    def offsets(self, draws: TextDraws, classes: Sequence[str]) -> Arrays:
        """The moments get them too: those of a class with one member are that member's record."""
        gram = triangles.pack(draws.with_penalty(draws.pairs()))
        return {"gram": gram, "moments": draws.words(len(classes))}

    def right_side(self, sums: Arrays) -> Floats:
        """Σφyᵀ in the features' own units."""
        return sums["moments"] * self.grid

    def weights(self, state: State) -> Floats:
        return self.solve(state, self.right_side(state.arrays))

    def probe_directions(self, state: State, features: Floats) -> Arrays:
        return {"pulls": self.solve(state, features.T)}

    def probe_sums(self, own: Arrays, broadcast: Arrays, directions: Arrays, sites: int) -> Arrays:
        return self.without_parameters(own) | {SCORES: directions["pulls"].T @ self.right_side(own)}

    def draw_count(self, state: State) -> int:
        return triangles.side(state.arrays["gram"]) * len(state.classes)

    def noise_term(self, state: State, draws: Floats) -> Floats:
        """L⁻ᵀZ, for H = LLᵀ. One record moves W by at most its leave-one-out residual in the norm of H.

        Z is not centred across the classes: an erasure changes the sum of their scores too, by H⁻¹φ.
        """
        return triangles.colour(lower := self.factor(state), draws.reshape(len(lower), -1))

    def weights_and_release(self, state: State, draws: Floats) -> tuple[Floats, Floats]:
        """Reading L is most of the cost, so one pass down and one up serve the calibration too."""
        lower, right = self.factor(state), self.right_side(state.arrays)
        both = triangles.whiten(lower, np.hstack([right, probes(len(lower))]))
        halfway, whitened = np.hsplit(both, [right.shape[1]])
        both = triangles.colour(lower, np.hstack([halfway, draws.reshape(right.shape)]))
        weights, term = map(np.ascontiguousarray, np.hsplit(both, 2))
        if isinstance(state, _Factorised):
            state.solved.append(Solved(weights, halfway, whitened))
        return weights, weights + term

    def recovered(self, state: State, weights: Floats, idle: Callable[[], Floats]) -> Floats:
        return shortest(self.factor(state), weights, idle()) if self.can_measure_fit(state) else weights

    def prepared(self, state: State) -> State:
        return _Factorised(state.classes, state.arrays, self.factor(state))

    def prepared_after(
        self, state: State, erased: Rows, earlier: KeptFactor, resolution: float
    ) -> tuple[State, KeptFactor]:
        gram = state.arrays["gram"]

        def times(vector: Floats) -> Floats:
            return np.asarray(
                blas.dspmv(len(vector), self.grid**2, gram, vector) + self.penalty_slope(vector)
            )

        penalty = self.penalty_slope(np.ones(triangles.side(gram))) / self.grid**2
        hessian = downdates.Hessian(gram, penalty, self.factorise, times, self.right_side(state.arrays))
        rows = self.as_trained(self.lift(state.arrays, erased.features))
        kept = downdates.after_erasure(hessian, rows, earlier, resolution)
        lower = self.factor(state) if kept.lower is None else kept.lower
        return _Factorised(state.classes, state.arrays, lower), kept

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        scale = 1 / self.target_gap
        if not self.can_measure_fit(state):
            return for_unmeasured_shares(len(state.classes), scale)
        lower, size = self.factor(state), float(state.arrays.get(CROSS_NOISE, 0.0))
        known = state.solved if isinstance(state, _Factorised) else []
        solved = next((each for each in known if each.weights is weights), None)
        fit = Fit(lower, self.l2 + self.raised_by(size, len(lower)), state.arrays["counts"], size, solved)
        return fit.calibration(weights, scale, noise)

    def can_measure_fit(self, state: State) -> bool:
        """Text's offsets hide it, and a Q2 auditor may not know the scores of lifted records."""
        return TEXT_NOISE not in state.arrays and self.linear

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return np.asarray(0.5 * np.square(self.slopes(scores, targets)).sum(axis=1))

    def slopes(self, scores: Floats, targets: Floats) -> Floats:
        return scores - targets

    def solve(self, state: State, gradients: Floats) -> Floats:
        """H⁻¹g, for one gradient shaped like W or a stack of them."""
        return triangles.solve_factorised(self.factor(state), gradients)

    def as_trained(self, features: Floats) -> Floats:
        return self.encode(features) * self.grid

    def possible(self, sums: Arrays) -> bool:
        return super().possible(sums) and not (
            "gram" in sums and (triangles.diagonal(sums["gram"]) < 0).any()
        )

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        """Q1 with the new Hessian, ΔW = ±H⁻¹φ(scores − y), which for this loss equals retraining."""
        rows = Rows.stack(subjects)
        after = changed(self, state, rows, joining=joining)
        carry = carry_classes(state.classes, after.classes)
        features = self.as_trained(self.lift(state.arrays, rows.features))
        arrivals = self._arrivals(state, carry.sum(axis=0) == 0)
        everyone = after.classes if joining else state.classes
        targets = self.targets(rows, everyone) @ carry_classes(everyone, after.classes)
        slopes = self.slopes(scores @ carry + features @ arrivals, targets)
        pulls = self.solve(after, -features.T if joining else features.T)
        updates = np.stack([pulls[:, s] @ slopes[s] for s in spans(subjects)])
        updates[0] += arrivals
        return Expectation(after, carry, updates)

    def factor(self, state: State) -> Floats:
        """The lower triangular L for which the Hessian is LLᵀ."""
        if isinstance(state, _Factorised):
            return state.lower
        return self.factorise(state.arrays["gram"])

    def factorise(self, gram: Floats) -> Floats:
        """The same, from the `gram` alone."""
        return triangles.factorise(gram, self.grid**2, self.l2)

    def _changed(self, state: State, rows: Rows, sign: int) -> Arrays:
        """One record goes straight into a copy of the Gram matrix, which is far quicker."""
        if len(rows.labels) != 1:
            return super()._changed(state, rows, sign)
        encoded, old = self.encode(self.lift(state.arrays, rows.features)), state.arrays
        refuse_overflow(np.square(encoded))
        gram = blas.dspr(encoded.size, sign, encoded[0], old["gram"])
        sums = self.label_sums(encoded, rows, state.classes)
        return {"gram": gram} | {name: old[name] + sign * a for name, a in sums.items() if name in old}

    def _arrivals(self, state: State, new: NDArray[np.bool_]) -> Floats:
        """The weights that the new classes would have had with no member, and 0 for the other classes."""
        return np.zeros((triangles.side(state.arrays["gram"]), len(new)))
