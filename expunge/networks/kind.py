"""A neural classifier with cross-entropy loss, adopted or trained, and erased by one influence step.

Erasing S takes its share out of the curvature H, then applies θ ← θ + H⁻¹g_S. Convergence is not checked.
The step is a linear estimate. One that moves the erased records' own scores far has left the region where
that estimate holds, and the network is spent.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field
from scipy.special import softmax

from expunge import limits
from expunge.arrays import Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.models.capabilities import ANCHOR_NOISE, Drifts, Joinable, Penalised, TrustedWeights, require
from expunge.models.kind import Expectation, Rows, State, remaining_classes
from expunge.models.releases import AddsNoise
from expunge.models.rounds import ChecksRounds, OneRound, Replay, RoundChecks, Terms
from expunge.models.settings import Whole
from expunge.models.text_noise import KeepsPairs
from expunge.models.users import USERS, users_left
from expunge.networks.curvature import apply_function, apply_power
from expunge.networks.descent import descend
from expunge.networks.users import cleared, counted

if TYPE_CHECKING:
    from expunge.networks.function import Function

ARCHITECTURE = ("architecture", "input_shape")
# The share of λ that noise counts as the records' curvature in every direction, so that none is free of it.
LEAST_CURVATURE = 0.05


@dataclass(frozen=True, kw_only=True)
class Network(Drifts, TrustedWeights, Penalised, ChecksRounds, AddsNoise, KeepsPairs):
    """State: the architecture, `theta`, the curvature (without λ), `counts`, `mass` and `displacement`.

    The curvature is `hessian` or the arrays of `kronecker_factors`. The rest are as for `Logistic`.
    A network whose first layer is linear also has `users`.
    Given no architecture, it is one hidden layer of tanh units. Given no `theta`, it is trained.
    """

    name = "network"
    parameters = frozenset({"theta"})
    exact_arrays = frozenset({"counts", USERS})
    adoptable, descriptive = ("theta",), ("architecture", "input_shape")
    max_rounds = 2_001

    move_budget: Annotated[float, Field(gt=0)] = 1.0
    """The most that one step may change an erased record's log-odds between any two classes."""
    full_hessian_up_to: Annotated[Whole, Field(ge=0, le=limits.CURVATURE)] = 1_024
    """A network with more weights than this gets Kronecker factors."""
    hidden: Annotated[Whole, Field(ge=1, le=limits.FEATURES)] = 16
    rounds: Annotated[Whole, Field(ge=1, lt=max_rounds)] = 150
    seed: Annotated[Whole, Field(ge=0, le=2**32)] = 0

    def function(self, arrays: Arrays) -> "Function":
        _require_torch()
        from expunge.networks.layers import build

        return build(arrays)

    def curvature_size(self, width: int, classes: int) -> int:
        """For the built-in architecture. `start` holds a given one to the same limit."""
        weights = width * self.hidden + (self.hidden + 1) * classes
        return weights if weights <= self.full_hessian_up_to else max(width, self.hidden + 1, classes)

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        """The network's outputs are taken to be in this order: by value if all are whole numbers."""
        names = sorted(set(labels))
        return self.decidable(tuple(sorted(names, key=int) if all(map(str.isdecimal, names)) else names))

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        _require_torch()
        from expunge.networks.layers import perceptron

        given = given or perceptron(width - 1, self.hidden, len(classes))
        function, frozen = self.function(given), _architecture(given)
        if (math.prod(function.input_shape), function.output_shape) != (width - 1, (len(classes),)):
            raise InputError(
                f"the network maps shape {function.input_shape} to {function.output_shape}, "
                f"but the records have {width - 1} features and {len(classes)} classes"
            )
        sides = [side for layer in function.layers for side in function.matrix_shape(layer)]
        if max(sides, default=0) > limits.CURVATURE or sum(s * s for s in sides) > 2 * limits.CURVATURE**2:
            message = f"the network's curvature is too large: a layer may have {limits.FEATURES:,} inputs "
            raise InputError(message + "or outputs, and only two sides may be near that", Reason.TOO_LARGE)
        if "theta" not in given:
            return frozen | {"trial": self._initial(function), "round": np.ones(())}
        if given["theta"].shape != (function.size,) or not np.isfinite(given["theta"]).all():
            raise InputError(f"the network needs {function.size:,} finite weights")
        return frozen | {"theta": given["theta"]}

    def round_checks(self, terms: Terms) -> RoundChecks:
        if "theta" in terms.given:
            return OneRound(self, terms)
        checks = Replay(self, terms)
        checks.most_rounds = self.rounds + 1
        return checks

    def frozen(self, state: State) -> Arrays:
        return _architecture(state.arrays)

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        function, inputs, targets = self.function(broadcast), rows.features[:, :-1], rows.targets(classes)
        if "theta" not in broadcast:
            loss, gradient = function.loss_and_gradient(broadcast["trial"], inputs, targets)
            return {"loss": np.asarray(loss), "gradient": gradient}
        from expunge.networks.factors import kronecker_factors

        theta = broadcast["theta"]
        if function.size <= self.full_hessian_up_to:
            sums = {"hessian": function.hessian(theta, inputs, targets)}
        else:
            sums = kronecker_factors(function, theta, inputs)
        sums |= counted(function, rows.features, full_hessian="hessian" in sums)
        p = softmax(function.scores(theta, inputs), axis=1)
        # Two classes have one degree of freedom, and count once, as in a logistic model.
        mass = (p * (1 - p)).sum() / (2 if len(classes) == 2 else 1)
        return sums | {"mass": np.asarray(mass), "counts": targets.sum(axis=0)}

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        if "theta" not in broadcast:
            trial = broadcast["trial"]
            risk = float(total["loss"] + 0.5 * self.l2 * trial @ trial)
            search = descend(broadcast, risk, total["gradient"] + self.l2 * trial)
            if broadcast["round"] >= self.rounds:
                return _architecture(broadcast) | {"theta": search["best"]}
            return broadcast | search | {"round": np.asarray(broadcast["round"] + 1)}
        if not all(np.isfinite(array).all() for array in total.values()) or not total["mass"] > 0:
            raise InputError(
                "the network has no usable curvature on these records: check how they are scaled"
            )
        noise = np.random.default_rng().standard_normal((1, len(broadcast["theta"])))
        noise[0, cleared(self.function(broadcast), total)[1]] = 0
        noise *= ANCHOR_NOISE * math.sqrt(total["mass"]) / np.linalg.norm(noise)
        displacement = apply_power(total, self.l2, -0.5, noise)[0]
        return State(tuple(classes), broadcast | total | {"displacement": displacement})

    def weights(self, state: State) -> Floats:
        """θ as one column."""
        return state.arrays["theta"][:, None]

    def record_count(self, state: State) -> float:
        return float(state.arrays["counts"].sum())

    def draw_count(self, state: State) -> int:
        return state.arrays["displacement"].size

    def noise_term(self, state: State, draws: Floats) -> Floats:
        return apply_function(state.arrays, self.l2, self.deviations, draws[None]).T

    def deviations(self, curvatures: Floats) -> Floats:
        """The noise that a draw of 1 adds along each eigenvector of H, given the eigenvalues.

        Its covariance is about H⁻¹(H − λI)H⁻¹. The records have no gradient in a direction in which they have
        no curvature, so noise there would hide nothing, and a large network has enough of those to ruin it.
        """
        return np.asarray(np.sqrt(np.abs(curvatures - self.l2) + LEAST_CURVATURE * self.l2) / curvatures)

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        return self.function(frozen).scores(weights[:, 0], features[:, :-1])

    def forget(self, state: State, rows: Rows) -> State:
        return self.expect(state, [rows], np.zeros(0)).state

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        """Scores do not determine a network's gradients, so this reads θ from the state."""
        rows, before = Rows.stack(subjects), state.arrays
        if joining:
            require(self, Joinable)
        share = self.summarise(rows, state.classes, before)
        left = {name: np.asarray(before[name] - share[name]) for name in share.keys() - {USERS}}
        if remaining_classes(state.classes, left["counts"]) != state.classes:
            # Every layer has learnt to recognise the class, and no step undoes that.
            return self._nothing_left(state, len(subjects))
        if USERS in before:
            left[USERS] = users_left(before[USERS], share[USERS])
        left, unused = cleared(function := self.function(before), left)
        gradients = [
            function.loss_and_gradient(before["theta"], own.features[:, :-1], own.targets(state.classes))[1]
            for own in subjects
        ]
        updates = apply_power(left, self.l2, -1, np.stack(gradients))
        moved = {name: before[name] + updates.sum(axis=0) for name in ("theta", "displacement")}
        old, new = (function.scores(arrays["theta"], rows.features[:, :-1]) for arrays in (before, moved))
        if not np.ptp(new - old, axis=1).max(initial=0) <= self.move_budget:
            return self._nothing_left(state, len(subjects))
        moved = {name: np.where(unused, 0.0, array) for name, array in moved.items()}
        after, used = State(state.classes, before | left | moved), ~unused[:, None]
        return Expectation(after, np.ones((1, 1)), updates[:, :, None], lambda theta: theta * used)

    def drift(self, state: State) -> float:
        if not state.classes:
            return 0.0
        if not state.arrays["mass"] > 0:
            return math.inf
        scaled = apply_power(state.arrays, self.l2, 0.5, state.arrays["displacement"][None])
        return math.sqrt(max(0.0, float(np.square(scaled).sum() / state.arrays["mass"]) - ANCHOR_NOISE**2))

    def _nothing_left(self, state: State, subjects: int) -> Expectation:
        """A spent state of zeros, which says neither who was erased nor how far their scores moved."""
        blank = {name: np.zeros_like(array) for name, array in state.arrays.items()} | {"counts": np.zeros(0)}
        updates = np.zeros((subjects, len(blank["theta"]), 1))
        return Expectation(State((), blank | self.frozen(state)), np.zeros((1, 1)), updates)

    def _initial(self, function: "Function") -> Floats:
        """Matrices drawn with variance 1 / inputs. Of the other weights, biases are 0 and scales are 1."""
        rng = np.random.default_rng(self.seed)
        shapes = [function.matrix_shape(layer) for layer in function.layers]
        parts = [rng.standard_normal(rows * columns) / math.sqrt(columns) for rows, columns in shapes]
        for name in function.loose:
            shape = function.shapes[name]
            drawn = rng.standard_normal(shape.numel()) / math.sqrt(math.prod(shape[1:]))
            parts.append(drawn if len(shape) > 1 else np.full(shape.numel(), float(name.endswith("weight"))))
        return np.concatenate([np.zeros(0), *parts])


def _architecture(arrays: Arrays) -> Arrays:
    return {name: arrays[name] for name in ARCHITECTURE}


def _require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError("a network needs torch: install expunge[torch]")
