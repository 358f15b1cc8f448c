"""Logistic regression as one exact Newton step from a given start, each class against the rest.

At the start's score s, a record has the weight w = p(1 − p) and the response z = ws + y − p, and the step
lands on (Σwφφᵀ + λI)⁻¹Σzφ. The start, w and z are rounded, so both sums are whole numbers. A softmax
would tie every record's w to the set of classes, and then a class could not leave exactly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.models.calibration import Calibration, Link, TotalNoise, for_unmeasured_shares
from expunge.models.capabilities import changed
from expunge.models.kind import Expectation, Rows, State, carry_classes, spans
from expunge.models.releases import AddsNoise
from expunge.models.seal_sums import SCORES, AnswersProbes
from expunge.models.summation import Summed, refuse_overflow, triangles
from expunge.models.summation.goodness import Fit, shortest
from expunge.models.text_noise import TEXT_NOISE, KeepsPairs, TextDraws

START_GRID = 2.0**-20
WEIGHT_GRID = 2.0**-12
RESPONSE_GRID = 2.0**-14
# The w and z of a record that is not in a class whose start is zero.
BLANK_WEIGHT, BLANK_RESPONSE = 0.25, -0.5


@dataclass(frozen=True, kw_only=True)
class NewtonStep(Summed, AnswersProbes, AddsNoise, KeepsPairs):
    """State: `start`, `curvatures` (Σwφφᵀ), `moments` (Σzφ) and `counts`, with an entry a class.

    `gram` (Σφφᵀ) and `totals` (Σφ) give the sums of a class that joins later, from a start of zero.
    Of each symmetric matrix it keeps the lower triangle.
    """

    name = "newton-logistic"
    parameters = frozenset({"moments"})
    per_class = frozenset({"start", "curvatures", "moments", "counts"})
    public = adoptable = ("start",)
    noise_scale = 2.0

    def curvature_size(self, width: int, classes: int) -> int:
        """The side of one matrix as large as all of this state's together."""
        return math.ceil(width * math.sqrt(classes + 1))

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        """With two classes, one column will do: the log-odds of the second."""
        start = given.get("start", np.zeros((width, len(classes))))
        if len(classes) == 2 and start.shape == (width, 1):
            start = np.hstack([-start, start])
        if start.shape != (width, len(classes)) or not np.isfinite(start).all():
            raise InputError(f"the start must have {width} finite weights for each of {len(classes)} classes")
        return {"start": np.rint(start / START_GRID) * START_GRID + 0.0}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        encoded, targets = self.encode(rows.features), rows.targets(classes)
        weights, responses = self._working(encoded, targets, broadcast["start"])
        gram = triangles.pack(encoded.T @ encoded)
        # This bounds every class's curvature, and that of a class yet to join.
        refuse_overflow(triangles.diagonal(gram) * (BLANK_WEIGHT / WEIGHT_GRID))
        return {
            "curvatures": np.stack(
                [triangles.pack(encoded.T @ (encoded * w[:, None])) for w in weights.T], axis=-1
            ),
            "moments": encoded.T @ responses,
            "counts": targets.sum(axis=0),
            "gram": gram,
            "totals": encoded.sum(axis=0),
        }

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        squares = triangles.diagonal(total["gram"])
        # |z| is under 2, and a feature's Σ|φ| is at most √(n·Σφ²).
        moments = np.sqrt(squares * total["counts"].sum()) * 2 / RESPONSE_GRID
        refuse_overflow(squares * (BLANK_WEIGHT / WEIGHT_GRID), moments)
        return super().advance(classes, broadcast, total)

    def check_text(self) -> None:
        """Its offsets hide text."""

    def offsets(self, draws: TextDraws, classes: Sequence[str]) -> Arrays:
        """All the matrices hold the same pairs, so their mean and their differences must both stay noisy.

        Each therefore gets noise that they share, and noise of its own.
        """
        shared, totals = draws.pairs(), draws.words()
        gram, *own = (
            triangles.pack(draws.with_penalty(shared + draws.pairs(), 2)) for _ in range(len(classes) + 1)
        )
        moments = totals * (BLANK_RESPONSE / RESPONSE_GRID) + draws.words(len(classes), 1 / RESPONSE_GRID)
        curvatures = np.stack(own, axis=-1) * (BLANK_WEIGHT / WEIGHT_GRID)
        return {"gram": gram, "curvatures": curvatures, "totals": totals[:, 0], "moments": moments}

    def weights(self, state: State) -> Floats:
        weights = state.arrays["moments"] * (self.grid * RESPONSE_GRID)
        for k in range(len(state.classes)):
            weights[:, [k]] = self._solve(state, k, weights[:, [k]])
        return weights

    def probe_directions(self, state: State, features: Floats) -> Arrays:
        return {"pulls": np.stack([self._solve(state, k, features.T) for k in range(len(state.classes))])}

    def probe_sums(self, own: Arrays, broadcast: Arrays, directions: Arrays, sites: int) -> Arrays:
        scores = np.einsum("kfp,fk->pk", directions["pulls"], own["moments"]) * (self.grid * RESPONSE_GRID)
        return self.without_parameters(own) | {SCORES: scores}

    def draw_count(self, state: State) -> int:
        return state.arrays["start"].size

    def noise_term(self, state: State, draws: Floats) -> Floats:
        """For each class, L⁻ᵀz with its own Hessian's factor."""
        term = draws.reshape(state.arrays["start"].shape).copy()
        for k in range(len(state.classes)):
            term[:, k] = triangles.colour(self._factor(state, k), term[:, k])
        return term

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        """From a start of zero the step is least squares, whose scores are too small to be log-odds."""
        if state.arrays["start"].any():
            return Calibration(Link.SIGMOID)
        if TEXT_NOISE in state.arrays:
            return for_unmeasured_shares(len(state.classes), BLANK_WEIGHT)
        l2, lower = self.l2 / BLANK_WEIGHT, self._factor(state, 0) / math.sqrt(BLANK_WEIGHT)
        fit = Fit(lower, l2, state.arrays["counts"])
        return fit.calibration(weights, BLANK_WEIGHT, noise)

    def recovered(self, state: State, weights: Floats, idle: Callable[[], Floats]) -> Floats:
        return weights if state.arrays["start"].any() else shortest(self._factor(state, 0), weights, idle())

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, (1 - 2 * targets) * scores).sum(axis=1))

    def possible(self, sums: Arrays) -> bool:
        # A class with no member still has sums over everyone else.
        plain = {name: sums[name] for name in ("gram", "totals", "counts")}
        return super().possible(plain) and not (triangles.diagonal(sums["gram"]) < 0).any()

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        """For each class, ΔW = ±H⁻¹φ(w·score − z) with the new H, which equals a rebuild."""
        rows = Rows.stack(subjects)
        after = changed(self, state, rows, joining=joining)
        carry, encoded = carry_classes(state.classes, after.classes), self.encode(rows.features)
        features = encoded * self.grid
        targets = (rows.labels[:, None] == np.array(after.classes, dtype=np.str_)).astype(np.float64)
        weights, responses = self._working(encoded, targets, after.arrays["start"])
        updates = np.zeros((len(subjects), features.shape[1], len(after.classes)))
        if (new := carry.sum(axis=0) == 0).any():
            right = state.arrays["totals"][:, None] * (self.grid * BLANK_RESPONSE)
            updates[0][:, new] = triangles.solve(
                state.arrays["gram"], self.grid**2 * BLANK_WEIGHT, self.l2, right
            )
        slopes = weights * WEIGHT_GRID * (scores @ carry + features @ updates[0]) - responses * RESPONSE_GRID
        for k in range(len(after.classes)):
            pulls = self._solve(after, k, -features.T if joining else features.T)
            updates[:, :, k] += [pulls[:, s] @ slopes[s, k] for s in spans(subjects)]
        return Expectation(after, carry, updates)

    def _working(self, encoded: Floats, targets: Floats, start: Floats) -> tuple[Floats, Floats]:
        """Each record's w and z, in their grids' units. The score is exact, so batches change nothing."""
        refuse_overflow(np.abs(encoded) @ np.abs(start) / START_GRID)
        scores, signs = encoded @ start * self.grid, 2 * targets - 1
        weights = np.rint(expit(scores) * expit(-scores) / WEIGHT_GRID)
        responses = weights * WEIGHT_GRID * scores + signs * expit(-signs * scores)
        return weights, np.rint(responses / RESPONSE_GRID)

    def _solve(self, state: State, column: int, right: Floats) -> Floats:
        return triangles.solve_factorised(self._factor(state, column), right)

    def _factor(self, state: State, column: int) -> Floats:
        curvature = state.arrays["curvatures"][..., column]
        return triangles.factorise(curvature, self.grid**2 * WEIGHT_GRID, self.l2)

    def _with_classes(self, state: State, classes: Sequence[str]) -> State:
        moved = super()._with_classes(state, classes)
        if new := [k for k, name in enumerate(classes) if name not in state.classes]:
            arrays = moved.arrays
            arrays["curvatures"][..., new] = arrays["gram"][..., None] * (BLANK_WEIGHT / WEIGHT_GRID)
            if "moments" in arrays:
                arrays["moments"][:, new] = arrays["totals"][:, None] * (BLANK_RESPONSE / RESPONSE_GRID)
        return moved
