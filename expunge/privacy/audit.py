"""An empirical lower bound on a mechanism's ε, from telling its runs on two neighbouring inputs apart.

If a mechanism is (ε, δ)-private, any test has TPR ≤ e^ε · FPR + δ (Jagielski, Ullman and Oprea, 2020).
A bound above the claim proves a fault. A bound below it proves nothing, and is evidence only so far as
the same audit catches a weakened copy.
"""

from collections.abc import Callable

import numpy as np
import scipy

from expunge.arrays import Floats
from expunge.errors import InputError


def audit(
    first: Callable[[], float],
    second: Callable[[], float],
    *,
    trials: int,
    delta: float,
    confidence: float = 0.99,
) -> float:
    """The lower bound. Each callable runs the mechanism on one input and reduces its output to a number."""
    if trials < 8 or not 0 < confidence < 1:
        raise InputError("an audit needs at least 8 trials, and a confidence between 0 and 1")
    a, b = (np.array([run() for _ in range(trials)]) for run in (first, second))
    if not np.isfinite([a, b]).all():
        raise InputError("the mechanism gave a result that is not a finite number")
    # The test is chosen on a quarter of the runs and scored on the rest, so choosing it cannot flatter it.
    split, risk = trials // 4, (1 - confidence) / 2
    candidates = []
    for high, low in ((a, b), (b, a), (-a, -b), (-b, -a)):
        cuts = np.unique([high[:split], low[:split]])
        cuts = np.append(cuts[0], (cuts[:-1] + cuts[1:]) / 2)
        bounds = _bounds(high[:split], low[:split], cuts, delta, risk)
        candidates.append((bounds.max(), high[split:], low[split:], cuts[[bounds.argmax()]]))
    _, high, low, cut = max(candidates, key=lambda candidate: candidate[0])
    return max(0.0, float(_bounds(high, low, cut, delta, risk)[0]))


def _bounds(high: Floats, low: Floats, cuts: Floats, delta: float, risk: float) -> Floats:
    """log((TPR − δ) / FPR) of the test "at least the cut", with Clopper-Pearson limits on both rates."""
    runs = len(high)
    hits, alarms = (runs - np.searchsorted(np.sort(side), cuts) for side in (high, low))
    least_hits = np.nan_to_num(scipy.stats.beta.ppf(risk, hits, runs - hits + 1), nan=0.0)
    most_alarms = np.nan_to_num(scipy.stats.beta.isf(risk, alarms + 1, runs - alarms), nan=1.0)
    return np.asarray(np.log(np.maximum(least_hits - delta, 1e-300) / most_alarms))
