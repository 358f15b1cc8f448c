"""How well an attack's scores tell members from others, with 95% intervals.

The unit is the subject, whose score is the mean over their records. One person's records are not
independent, and counting them apart would make every interval too narrow.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from expunge.arrays import Floats
from expunge.errors import InputError

Z = 1.959963984540054
# With fewer expected false positives, the sample cannot bound the threshold from above.
FEWEST_FALSE_POSITIVES = 5
ROC_POINTS = 50


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval."""

    value: float
    low: float
    high: float

    def includes(self, value: float) -> bool:
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Exposure:
    """The member whom the attack is surest of."""

    subject: str
    false_positive_rate: float
    """The share of others who score at least as high."""
    chance: float
    """How often a blind attack would single some member out as well."""


@dataclass(frozen=True)
class Separation:
    """How well one attack tells a model's members from other people."""

    attack: str
    members: int
    others: int
    auc: Estimate
    tpr_at_1_percent: Estimate | None
    """The true-positive rate at 1% false positives. None with fewer than 500 others."""
    tpr_at_tenth_percent: Estimate | None
    """At 0.1%. None with fewer than 5,000 others."""
    roc: list[tuple[float, float]]
    """(false-positive rate, true-positive rate), thinned for both linear and logarithmic axes."""
    worst_off: Exposure


def separation(
    attack: str, scores: Floats, member: ArrayLike, subjects: ArrayLike | None = None
) -> Separation:
    """A higher score means "member". Without `subjects`, each row is one, numbered from 1."""
    names, means, flags = _by_subject(scores, member, subjects)
    inside, outside = means[flags], np.sort(means[~flags])
    ahead = int((outside >= inside.max()).sum())
    chance = float(scipy.stats.hypergeom.sf(0, len(means), len(inside), ahead + 1))
    return Separation(
        attack,
        len(inside),
        len(outside),
        _auc(inside, outside),
        _true_positive_rate(inside, outside, 100),
        _true_positive_rate(inside, outside, 1_000),
        _roc(inside, outside),
        Exposure(str(names[flags][inside.argmax()]), ahead / len(outside), chance),
    )


def proportion(hits: float, count: int, confidence: float = 0.95) -> Estimate:
    """With Clopper and Pearson's interval, widened to whole numbers of hits."""
    low = scipy.stats.binomtest(math.floor(hits), count).proportion_ci(confidence).low
    high = scipy.stats.binomtest(math.ceil(hits), count).proportion_ci(confidence).high
    return Estimate(hits / count, float(low), float(high))


def mean_share(shares: ArrayLike) -> Estimate:
    """The mean of a share a subject. A 0 and a 1 are added, so that few subjects give a wide interval."""
    return _mean([np.asarray(shares, dtype=np.float64)], 0.0)


def excess(outcomes: ArrayLike, reference: ArrayLike) -> Estimate:
    """By how much an attack's outcomes, from 0 to 1 a subject, beat a reference's on the same subjects.

    Whatever makes these subjects easy to attack cancels. The interval is Bonett and Price's.
    """
    ours, theirs = (np.asarray(each, dtype=np.float64) for each in (outcomes, reference))
    if ours.shape != theirs.shape:
        raise InputError("an attack and its reference are compared on the same subjects")
    return _mean([ours - theirs], -1.0)


def auc_excess(
    scores: Floats, reference: Floats, member: ArrayLike, subjects: ArrayLike | None = None
) -> Estimate:
    """As `excess`, for the AUC of two lots of scores of the same records, with DeLong's paired variance."""
    placed = []
    for each in (scores, reference):
        _, means, flags = _by_subject(each, member, subjects)
        placed.append(
            [_placements(means[flags], means[~flags]), 1 - _placements(means[~flags], means[flags])]
        )
    return _mean([ours - theirs for ours, theirs in zip(*placed, strict=True)], -1.0)


def _mean(groups: list[Floats], lowest: float) -> Estimate:
    """Of the first group, whose values lie from `lowest` to 1. Every group adds to the variance."""
    if not all(group.ndim == 1 and group.size for group in groups):
        raise InputError("an attack is measured on at least one subject")
    padded = [np.append(group, [lowest, 1.0]) for group in groups]
    margin = Z * math.sqrt(sum(float(group.var()) / len(group) for group in padded))
    value, middle = float(groups[0].mean()), float(padded[0].mean())
    return Estimate(value, max(lowest, min(value, middle - margin)), min(1.0, max(value, middle + margin)))


def _by_subject(
    scores: Floats, member: ArrayLike, subjects: ArrayLike | None
) -> tuple[NDArray[Any], Floats, NDArray[np.bool_]]:
    """Each subject's name, their mean score, and whether they are a member."""
    flags = np.asarray(member, dtype=np.bool_)
    owners: NDArray[Any] = np.arange(1, flags.size + 1) if subjects is None else np.asarray(subjects)
    if not scores.shape == flags.shape == owners.shape == (scores.size,) or not np.isfinite(scores).all():
        raise InputError("each record needs one finite score, one membership flag and one subject")
    names, index, counts = np.unique(owners, return_inverse=True, return_counts=True)
    means, share = np.bincount(index, scores) / counts, np.bincount(index, flags) / counts
    if (share % 1).any():
        raise InputError("a subject has records both among the members and among the others")
    if share.all() or not share.any():
        raise InputError("an attack is measured on at least one member and one other subject")
    return names, means, share == 1


def _placements(values: Floats, among: Floats) -> Floats:
    """The share of `among` below each value, with ties counted as half."""
    ordered = np.sort(among)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (
        2 * len(among)
    )


def _auc(inside: Floats, outside: Floats) -> Estimate:
    """The wider of two intervals: DeLong's fits any scores, but collapses on few or separated subjects."""
    placements = _placements(inside, outside), _placements(outside, inside)
    auc, m, n = float(placements[0].mean()), len(inside), len(outside)
    margin = Z * math.sqrt(sum(float(p.var()) / max(1, len(p) - 1) for p in placements))

    def beyond(true: float) -> float:
        """Newcombe's score interval ends where this is 0. The variance is Hanley and McNeil's."""
        spread = 1 + ((m + n) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return (auc - true) ** 2 - Z**2 * true * (1 - true) * spread / (m * n)

    inner = min(max(auc, 1e-12), 1 - 1e-12)
    low = float(scipy.optimize.brentq(beyond, 0, inner)) if auc > 0 else 0.0
    high = float(scipy.optimize.brentq(beyond, inner, 1)) if auc < 1 else 1.0
    return Estimate(auc, max(0.0, min(low, auc - margin)), min(1.0, max(high, auc + margin)))


def _true_positive_rate(inside: Floats, outside: Floats, one_in: int) -> Estimate | None:
    """Half of the interval's 5% goes to the threshold, an order statistic, and half to the rate."""
    if len(outside) < FEWEST_FALSE_POSITIVES * one_in:
        return None

    def rate(false_positives: float) -> Estimate:
        return proportion(int((inside > outside[-1 - int(false_positives)]).sum()), len(inside), 0.975)

    fewest, most = scipy.stats.binom.interval(0.975, len(outside), 1 / one_in)
    return Estimate(rate(len(outside) // one_in).value, rate(fewest - 1).low, rate(most).high)


def _roc(inside: Floats, outside: Floats) -> list[tuple[float, float]]:
    thresholds = np.append(np.inf, np.unique(np.concatenate([inside, outside]))[::-1])
    false, true = ((len(s) - np.searchsorted(np.sort(s), thresholds)) / len(s) for s in (outside, inside))
    logarithmic = np.searchsorted(false, [0, *np.geomspace(1 / len(outside), 1, ROC_POINTS)], "right") - 1
    linear = np.searchsorted(false + true, np.linspace(0, 2, ROC_POINTS))
    return [(float(false[i]), float(true[i])) for i in np.union1d(logarithmic, linear)]
