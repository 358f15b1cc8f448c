"""Smooth convex losses, fitted by Newton's method and erased by one influence step.

Vectors over θ are its columns end to end. Erasing S applies H ← H − H_S, then θ ← θ + H⁻¹g_S.
It clears the entries of H, θ and the displacement whose features no remaining record uses.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve, cholesky, solve_triangular

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.models import capabilities
from expunge.models.convex.rounds import NewtonChecks
from expunge.models.kind import Expectation, Rows, State, carry_classes, remaining_classes, spans
from expunge.models.releases import AddsNoise
from expunge.models.rounds import NO_STEP, RoundChecks, StepsBack, Terms
from expunge.models.seal_sums import SCORES, Converges
from expunge.models.text_noise import KeepsPairs
from expunge.models.users import BLOCKS, USERS, count_users, given_blocks, project, unused_pairs, users_left

# Newton's method stops when gᵀH⁻¹g is below this share of the risk, and takes that last step.
CONVERGED = 1e-18
# A seal estimates gᵀH⁻¹g along random directions. The chance that it overstates it so much is 1e-38.
ESTIMATE_MARGIN = 25


@dataclass(frozen=True, kw_only=True)
class Convex(
    capabilities.Drifts,
    Converges,
    capabilities.Rankable,
    capabilities.TakesGiven,
    AddsNoise,
    KeepsPairs,
    StepsBack,
):
    """State: `theta`, `hessian` (λ included), `counts`, `mass` (Σw), `displacement`, `users` and `blocks`."""

    parameters = frozenset({"theta"})
    exact_arrays = frozenset({"counts", USERS, BLOCKS})
    noise_scale = 2.0

    @abstractmethod
    def _curvature(
        self, features: Floats, scores: Floats, targets: Floats, columns: int
    ) -> tuple[Floats, Floats]:
        """The Hessian of Σℓ, and Σw, where a record's w is the trace of its curvature in θ's columns."""

    def _columns(self, classes: int) -> int:
        return classes

    def _reach(self) -> float:
        """How far a score moves before the curvature has changed by a factor of e: the unit of drift."""
        return 1.0

    def _mixing(self, classes: int) -> Floats:
        """What is done to the columns that remain when a class has gone."""
        return np.eye(classes)

    def curvature_size(self, width: int, classes: int) -> int:
        return width * self._columns(classes)

    def given_for(self, layout: Layout) -> Arrays:
        return given_blocks(layout)

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        return {"theta": np.zeros((width, self._columns(len(classes))))}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        return self.risk_sums(rows, classes, broadcast) | {USERS: count_users(rows.features)}

    def risk_sums(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """The `loss`, `gradient`, `hessian`, `mass` and `counts` of these records at the broadcast θ."""
        theta, targets = broadcast["theta"], rows.targets(classes)
        coding = _coding(theta.shape[1], len(classes))
        scores = rows.features @ theta @ coding
        hessian, mass = self._curvature(rows.features, scores, targets, len(coding))
        return {
            "loss": np.asarray(self.loss(scores, targets).sum()),
            "gradient": rows.features.T @ (self.slopes(scores, targets) @ coding.T),
            "hessian": hessian,
            "mass": mass,
            "counts": targets.sum(axis=0),
        }

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        theta = broadcast["theta"]
        risk = total["loss"] + 0.5 * self.l2 * np.square(theta).sum()
        if "risk" in broadcast and not risk <= broadcast["risk"] * (1 + 1e-9):
            return self.step_back(broadcast)
        gradient = total["gradient"] + self.l2 * theta
        hessian = total["hessian"] + self.l2 * np.eye(theta.size)
        try:
            step = _solve(hessian, gradient[None])[0]
        except LinAlgError:
            message = f"the Hessian is singular: λ (l2 = {self.l2}) is too small for features of this size"
            raise InputError(message) from None
        if not np.vdot(gradient, step) <= CONVERGED * max(1.0, float(risk)):
            return {"theta": theta - step, "accepted": theta, "risk": np.asarray(risk)}
        unused = unused_pairs(total[USERS]).diagonal()
        noise = _anchor_noise(hessian, float(total["mass"]), unused, theta.shape) * self._reach()
        arrays = {"theta": theta - step, "hessian": hessian, "displacement": noise, USERS: total[USERS]}
        return State(tuple(classes), arrays | {"mass": np.asarray(total["mass"]), "counts": total["counts"]})

    def step_back(self, broadcast: Arrays) -> Arrays:
        if "accepted" not in broadcast:
            raise InputError(NO_STEP)
        return broadcast | {"theta": (broadcast["theta"] + broadcast["accepted"]) / 2}

    def round_checks(self, terms: Terms) -> RoundChecks:
        return NewtonChecks(self, terms, self.l2, self._first_loss(len(terms.classes)))

    def last_point(self, broadcast: Arrays) -> Arrays:
        return {"theta": broadcast["theta"]}

    def probe_directions(self, state: State, features: Floats) -> Arrays:
        """The probes p, H⁻¹p for each column of θ, and L⁻ᵀz, whose products with g have variance gᵀH⁻¹g."""
        hessian, (width, columns) = state.arrays["hessian"], state.arrays["displacement"].shape
        probes, upper = np.kron(np.eye(columns), features.T), cholesky(hessian)
        draws = np.random.default_rng().standard_normal((len(hessian), len(features)))
        pulls = cho_solve((upper, False), probes).reshape(width * columns, columns, len(features))
        return {"probes": features.T, "pulls": pulls, "random": solve_triangular(upper, draws)}

    def probe_sums(self, own: Arrays, broadcast: Arrays, directions: Arrays, sites: int) -> Arrays:
        """A score is pᵀθ − (H⁻¹p)ᵀg. Each site takes an equal share of θ and of the penalty."""
        theta, share = broadcast["theta"], broadcast["theta"] / sites
        gradient = (own["gradient"] + self.l2 * share).T.ravel()
        scores = directions["probes"].T @ share - np.einsum("icp,i->pc", directions["pulls"], gradient)
        return {name: array for name, array in own.items() if name != "gradient"} | {
            "loss": np.asarray(own["loss"] + 0.5 * self.l2 * np.vdot(theta, share)),
            "slopes": gradient @ directions["random"],
            SCORES: scores @ _coding(theta.shape[1], len(own["counts"])),
        }

    def converged_state(self, classes: Sequence[str], total: Arrays) -> State | None:
        if not np.square(total["slopes"]).mean() <= ESTIMATE_MARGIN * CONVERGED * max(
            1, float(total["loss"])
        ):
            return None
        zeros = np.zeros(len(total["hessian"])).reshape(-1, self._columns(len(classes)))
        outcome = self.advance(classes, {"theta": zeros}, total | {"gradient": zeros})
        return outcome if isinstance(outcome, State) else None

    def record_count(self, state: State) -> float:
        return float(state.arrays["counts"].sum())

    def _first_loss(self, classes: int) -> float:
        return float(self.loss(np.zeros((1, classes)), np.eye(1, classes))[0])

    def weights(self, state: State) -> Floats:
        theta = state.arrays["theta"]
        return theta @ _coding(theta.shape[1], len(state.classes))

    def draw_count(self, state: State) -> int:
        return state.arrays["displacement"].size

    def noise_term(self, state: State, draws: Floats) -> Floats:
        """L⁻ᵀz on θ, for H = LLᵀ. A softmax's columns always add up to zero, and so do these."""
        shape, classes = state.arrays["displacement"].shape, len(state.classes)
        if classes < 2:
            return np.zeros((shape[0], classes))
        noise = _coloured(state.arrays["hessian"], draws, shape)
        return noise @ _coding(shape[1], classes) @ self._mixing(classes)

    def solve(self, state: State, gradients: Floats) -> Floats:
        coding = _coding(state.arrays["displacement"].shape[1], len(state.classes))
        return _solve(state.arrays["hessian"], gradients @ coding.T) @ coding

    def penalty_slope(self, weights: Floats) -> Floats:
        """Where two classes share a column of θ, each column of W is half of it."""
        return np.asarray(self.l2 * weights * weights.shape[1] / self._columns(weights.shape[1]))

    def forget(self, state: State, rows: Rows) -> State:
        return self.expect(state, [rows], rows.features @ self.weights(state)).state

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        rows, before = Rows.stack(subjects), state.arrays
        if joining:
            capabilities.require(self, capabilities.Joinable)
        targets = rows.targets(state.classes)
        counts = before["counts"] - targets.sum(axis=0)
        classes = remaining_classes(state.classes, counts)
        if len(classes) < 2:
            return self._trivial(state, classes, counts, len(subjects))
        coding = _coding(before["displacement"].shape[1], len(state.classes))
        curvature, mass = self._curvature(rows.features, scores, targets, len(coding))
        slopes = self.slopes(scores, targets) @ coding.T
        hessian, projection = before["hessian"] - curvature, None
        kept = {name: before[name] for name in before.keys() & {BLOCKS}}
        if USERS in before:
            kept[USERS] = users_left(before[USERS], count_users(rows.features))
            unused = unused_pairs(kept[USERS])
            hessian = np.where(np.tile(unused, (len(coding),) * 2), self.l2 * np.eye(len(hessian)), hessian)
            blocks = kept.get(BLOCKS, np.zeros(len(unused)))
            projection = partial(project, unused=unused.diagonal(), blocks=blocks)
        try:
            updates = _solve(hessian, np.stack([rows.features[s].T @ slopes[s] for s in spans(subjects)]))
        except LinAlgError:
            # θ has moved so far that the stored Hessian no longer describes these records.
            return self._trivial(state, (), counts * 0, len(subjects))
        moved = {
            name: before[name] + updates.sum(axis=0) for name in ("theta", "displacement") if name in before
        }
        if projection:
            moved["displacement"][unused.diagonal()] = 0
            moved |= {name: projection(moved[name]) for name in moved.keys() & {"theta"}}
        carry = carry_classes(state.classes, classes)
        if classes != state.classes:
            carry = carry @ self._mixing(len(classes))
            hessian = self._carry_hessian(hessian, carry)
            moved = {name: array @ carry for name, array in moved.items()}
        arrays = moved | kept | {"hessian": hessian, "mass": np.asarray(before["mass"] - mass)}
        after = State(classes, arrays | {"counts": counts[counts > 0]})
        return Expectation(after, carry, updates @ coding @ carry, projection)

    def drift(self, state: State) -> float:
        """√(ΔθᵀHΔθ / Σw) since sealing, with `ANCHOR_NOISE` subtracted in quadrature."""
        if len(state.classes) < 2:
            return 0.0
        if not state.arrays["mass"] > 0:
            return math.inf
        moved = state.arrays["displacement"].T.ravel() / self._reach()
        squared = moved @ state.arrays["hessian"] @ moved / state.arrays["mass"]
        return float(np.sqrt(np.maximum(0.0, squared - capabilities.ANCHOR_NOISE**2)))

    def _carry_hessian(self, hessian: Floats, carry: Floats) -> Floats:
        old, new = carry.shape
        width = len(hessian) // old
        blocks = (hessian - self.l2 * np.eye(len(hessian))).reshape(old, width, old, width)
        carried = np.einsum("aibj,ac,bd->cidj", blocks, carry, carry, optimize=True).reshape(new * width, -1)
        return np.asarray((carried + carried.T) / 2 + self.l2 * np.eye(new * width))

    def _trivial(self, state: State, classes: tuple[str, ...], counts: Floats, subjects: int) -> Expectation:
        """With at most one class left there is nothing to decide, so only a count is kept."""
        shape = (len(state.arrays["displacement"]), len(classes))
        arrays: Arrays = {name: np.zeros(shape) for name in ("theta", "displacement") if name in state.arrays}
        arrays |= {"hessian": self.l2 * np.eye(math.prod(shape)), "mass": np.zeros(())}
        after = State(classes, arrays | {"counts": counts[counts > 0]})
        return Expectation(after, np.zeros((len(state.classes), len(classes))), np.zeros((subjects, *shape)))


def _coding(columns: int, classes: int) -> Floats:
    """Maps θ's columns to one score a class. Two classes may share a column."""
    return np.eye(classes) if columns == classes else np.array([[-0.5, 0.5]])


def _solve(hessian: Floats, gradients: Floats) -> Floats:
    """H⁻¹g for a stack of gradients, each shaped like θ."""
    count, width, columns = gradients.shape
    right = gradients.transpose(2, 1, 0).reshape(-1, count)
    solved = cho_solve(cho_factor(hessian, check_finite=False), right, check_finite=False)
    return np.asarray(solved, dtype=np.float64).reshape(columns, width, count).transpose(2, 1, 0)


def _anchor_noise(hessian: Floats, mass: float, unused: NDArray[np.bool_], shape: tuple[int, ...]) -> Floats:
    """Unused features get none, since clearing them would otherwise lower the drift."""
    direction = np.random.default_rng().standard_normal(len(hessian))
    if not unused.all():
        direction[np.tile(unused, shape[1])] = 0
    direction *= capabilities.ANCHOR_NOISE * math.sqrt(mass) / np.linalg.norm(direction)
    return _coloured(hessian, direction, shape)


def _coloured(hessian: Floats, draws: Floats, shape: tuple[int, ...]) -> Floats:
    """L⁻ᵀ times the draws, shaped like θ."""
    return np.asarray(solve_triangular(cholesky(hessian), draws), dtype=np.float64).reshape(shape[::-1]).T
