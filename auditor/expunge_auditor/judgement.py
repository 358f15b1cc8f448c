"""Comparing what a holder did with what it had to do. No I/O."""

from dataclasses import dataclass

import numpy as np

from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Drifts, Penalised
from expunge.models.kind import Kind, State
from expunge.models.releases import Noisy
from expunge.vocabulary import Verdict

# The error allowed, as a share of a subject's own update.
TOLERANCE = 1e-3
# The same for curvature, which is only ever added and subtracted.
CURVATURE_TOLERANCE = 1e-6
# Rounding in curvature, as a share of its size.
CURVATURE_RESOLUTION = 1e-13
# Rounding in weights and scores, as a share of their size, for a well-conditioned model.
RESOLUTION = 1e-10
# An update must be this many times the resolution before it can be told from doing nothing.
MARGIN = 10.0

NOT_TRAINED = (
    "the model served is not what the consenting subjects' records give: "
    "training has not converged, or used other records"
)
OWN_NOISE = "the holder's version does not have the noise that the auditor drew for it"


class Discrepancy(ExpungeError):
    """The evidence does not match."""

    def __init__(self, message: str, relative_error: float | None = None) -> None:
        super().__init__(Reason.AUDIT_FAILED, message)
        self.relative_error = relative_error


class Unrepeatable(ExpungeError):
    """Two honest trainings differ, so the holder's cannot be judged. That is no fault of the holder's."""

    def __init__(self, kind: str, where: str = "") -> None:
        super().__init__(
            Reason.NOT_REPEATABLE,
            f"{kind} does not train repeatably: two trainings{where} with the same records and seed gave "
            "different models. It must draw only from the seed that it is given, and keep no time or address",
        )


@dataclass(frozen=True)
class Judgement:
    """One subject's verdict, and the error as a share of their update."""

    verdict: Verdict
    relative_error: float | None


def size(array: Floats) -> float:
    """The root mean square."""
    return float(np.linalg.norm(array) / np.sqrt(max(array.size, 1)))


def resolution_for(kind: Kind, subjects: int, width: int, *, most: float = 100) -> float:
    """Rounding grows with the Hessian's condition number, which is at most about subjects × width / λ."""
    curvature = kind.l2 if isinstance(kind, Penalised) else 1.0
    return RESOLUTION * float(np.clip(subjects * width / curvature / 1e7, 1, most))


def noise_in(values: Floats, resolution: float) -> float:
    """The largest error in these values that rounding explains."""
    return resolution * max(1.0, size(values))


def agree(expected: Floats, observed: Floats, resolution: float) -> bool:
    """Whether the arrays are equal up to rounding."""
    return expected.shape == observed.shape and size(observed - expected) <= noise_in(expected, resolution)


def two_digits(value: float) -> float:
    return float(f"{min(value, 1e30):.1e}")


def judge_updates(
    expected: Floats, observed: Floats, updates: Floats, noise: float, what: str
) -> list[Judgement]:
    """A verdict for each subject of a change, from the size of their own update.

    Measuring against the whole change would let a small one hide beside a large one.
    """
    if expected.shape != observed.shape:
        raise Discrepancy(f"the {what} have the wrong shape")
    error, judgements = size(observed - expected), []
    for update in map(float, updates):
        relative = two_digits(error / update) if update else None
        if update >= MARGIN * noise and error <= TOLERANCE * update:
            judgements.append(Judgement(Verdict.VERIFIED, relative))
        elif error <= noise:
            judgements.append(Judgement(Verdict.INCONCLUSIVE, None))
        else:
            raise Discrepancy(f"the {what} did not change as this erasure requires", relative)
    return judgements


def check_draws(kind: Kind, state: State, expected: Floats, shown: Floats) -> None:
    """Raises `Discrepancy` unless a version has the expected draws, and they fit its state."""
    fitting = not shown.size or (isinstance(kind, Noisy) and len(shown) == kind.draw_count(state))
    if not (fitting and np.array_equal(expected, shown)):
        raise Discrepancy(OWN_NOISE)


def check_form(expected: State, shown: State) -> None:
    """Raises `Discrepancy` unless the states have the same classes, arrays and shapes."""
    shapes = [{name: array.shape for name, array in state.arrays.items()} for state in (expected, shown)]
    if shown.classes != expected.classes or shapes[0] != shapes[1]:
        raise Discrepancy("the state does not have the classes and arrays that it should")


def check_state(kind: Kind, before: State, expected: State, shown: State) -> bool:
    """Check all that a holder shows but an approximate model's parameters, which `judge_updates` does.

    Returns whether the change was large enough for a stale state to be noticed.
    """
    resolved = True
    for name, array in sorted(expected.arrays.items()):
        if not isinstance(kind, Drifts) or name in kind.exact_arrays:
            if not np.array_equal(array, shown.arrays[name]):
                raise Discrepancy(f"the stored sums ({name}) are not those of the remaining subjects")
        elif name not in kind.parameters:
            old = before.arrays[name]
            change = size(array - old) if old.shape == array.shape else size(array)
            noise = CURVATURE_RESOLUTION * size(array)
            if name == kind.displacement:
                allowed = TOLERANCE * change + RESOLUTION
            else:
                allowed = CURVATURE_TOLERANCE * change + noise
                resolved &= not 0 < change < MARGIN * noise
            if not size(shown.arrays[name] - array) <= allowed:
                raise Discrepancy(f"the stored {name} is not that of the remaining subjects")
    return resolved
