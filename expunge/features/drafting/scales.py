"""Drafting a column of numbers: round bounds, and round knots near its quantiles."""

import math
from collections.abc import Callable

import numpy as np

from expunge.arrays import Floats
from expunge.features.columns import NumberColumn
from expunge.features.drafting.categories import ALIKE, REPEATED
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.span import Span

MOST_BINS, _BINS_A_RECORD = 48, 384
# A subject counts towards a knot only from this share of a bin inside its reach, and so gives it some weight.
_MARGIN = 0.25
TOO_FEW = f"too few subjects have a value ({LEAST_SUBJECTS} at the very least)"
TOO_LARGE = "its values are too large"


def draft_number(
    name: str, cells: Floats, everyone: Owners, span: Span, most: int = MOST_BINS
) -> NumberColumn | str:
    """The column, with at `most` so many bins, or the reason to leave it out. A missing cell is NaN."""
    missing = np.isnan(cells)
    owners, noisy = everyone.taken(~missing), Noisy(everyone.count)
    if isinstance(bounds := draft_bounds(cells[~missing], owners, least := noisy.threshold()), str):
        return bounds
    low, usual, high = bounds
    values = np.where(missing, usual, cells).clip(low, high)
    if not span.admit((values - low) / (high - low), least):
        return REPEATED
    bins = min(most, bins_for(noisy.about(owners.count)))
    possible = [low, *quantile_knots(np.sort(values[~missing][owners.one_each()]), low, high, bins), high]
    places = np.interp(values[~missing], possible, np.arange(len(possible)))
    knots, middle = [low], np.median(values)
    for number, enough in _knots_with_thresholds(places, owners, len(possible) - 1, noisy).items():
        # Given the line, a knot adds a ramp up to it. One down would do as well, and the emptier is quicker.
        ramp = ((values - knots[-1]) / ((knot := possible[number]) - knots[-1])).clip(0, 1)
        if span.admit(ramp if knot > middle else 1 - ramp, enough):
            knots.append(knot)
    enough = noisy.threshold()
    own_slot = everyone.having(missing) >= enough and span.admit(missing.astype(float), enough)
    return NumberColumn(
        name=name,
        low=low,
        high=high,
        bins=len(knots),
        knots=tuple(knots[1:]) or None,
        missing=None if own_slot else usual,
    )


def quantile_knots(ordered: Floats, low: float, high: float, bins: int) -> list[float]:
    """Inner knots that share these sorted values, one a subject, about evenly among the bins.

    Each is the roundest number between two values that are many subjects apart, from a noisy rank. A value
    that many have gets one knot, and the bins that are left go to the subjects above it.
    """
    noisy, knots = Noisy(len(ordered)), [low]
    for left in range(bins, 1, -1):
        rest = ordered[np.searchsorted(ordered, knots[-1], side="right") :]
        share = max(len(rest) / left, 3 * LEAST_SUBJECTS)
        apart = max(LEAST_SUBJECTS, int(share / 4))
        first = noisy.threshold(max(0, share - (apart + noisy.width) / 2))
        if first + apart >= len(rest) or (knot := roundest(rest[first], rest[first + apart])) >= high:
            break
        knots.append(knot)
    return knots[1:]


def roundest(low: float, high: float) -> float:
    """The number from `low` to `high` with the fewest digits, and of those the nearest to the middle."""
    if low <= 0 <= high:
        return 0.0
    first = math.floor(math.log10(max(abs(low), abs(high))))
    rounded = (round(float(low / 2 + high / 2), -power) for power in range(first + 1, first - 17, -1))
    return next((number for number in rounded if low <= number <= high), float(low))


def draft_bounds(values: Floats, owners: Owners, least: int) -> tuple[float, float, float] | str:
    """A round lower bound, median and upper bound, or why there are none, as when under `least` differ."""
    if owners.count < least:
        return TOO_FEW
    lowest, highest = np.sort(owners.lowest(values)), -np.sort(owners.lowest(-values))
    ranks, aside = Noisy(owners.count), min(LEAST_SUBJECTS, max(3, owners.count / 50)) - 1
    low, high = ranks.ranked(lowest, aside), ranks.ranked(highest, aside)
    if not 0 < high - low < 1e300:
        return ALIKE if high <= low else TOO_LARGE
    low, median, high = _rounded(low, ranks.ranked(lowest, (owners.count - ranks.width) / 2), high)
    return ALIKE if _unlike_commonest(values.clip(low, high), owners) < least else (low, median, high)


def _round_step(most: float) -> tuple[int, int]:
    """The digit (1, 2 or 5) and the power of ten of the largest round number up to `most`."""
    power = max(-300, math.floor(math.log10(max(most, 1e-300))))
    return max(digit for digit in (1, 2, 5) if digit == 1 or digit * 10.0**power <= most), power


def _rounded(low: float, middle: float, high: float) -> tuple[float, float, float]:
    """The three on multiples of a round step, a tenth to a quarter of the span. The bounds move outward."""
    digit, power = _round_step((high - low) / 4)
    step = digit * 10.0**power
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    nearest = min(max(round(min(max(middle, low), high) / step), first), last)
    low, middle, high = (float(f"{steps * digit}e{power}") for steps in (first, nearest, last))
    return low, middle, high


def _unlike_commonest(values: Floats, owners: Owners) -> int:
    """The fewest subjects for whom a sloping line through the values can be other than zero."""
    lowest = owners.lowest(values)
    constant = lowest[lowest == -owners.lowest(-values)]
    return owners.count - int(np.unique(constant, return_counts=True)[1].max(initial=0))


def bins_for(subjects: float) -> int:
    """How many bins suit about this many subjects: one for each 300, or for each 100 after 1,600."""
    return min(MOST_BINS, round(max(2, subjects / 300, (subjects - 1_600) / 100)))


def most_bins(columns: int) -> int:
    """How many bins each of so many columns of numbers may have, so that a record stays small."""
    return min(MOST_BINS, max(4, _BINS_A_RECORD // max(1, columns)))


def used_knots(bins: int, group_above: Callable[[float], float]) -> list[int]:
    """The inner knots to keep, of those numbered 0 to `bins`.

    `group_above` takes a place, and says where a group of enough subjects who are all above it ends, or
    infinity. From left to right, each knot that is kept gets a group of its own: between its two neighbours,
    and all above that of the knot before. One value from each such group fixes a function that is linear
    between the knots (Schoenberg and Whitney). So any combination of the column's features that is not zero
    throughout is other than zero for a whole group.
    """
    met, knot, above = [], 0, -math.inf
    while knot <= bins and math.isfinite(last := group_above(above)):
        met.append(knot)
        knot, above = max(knot + 1, math.ceil(last + _MARGIN)), max(last, knot + _MARGIN)
    # The first knot is the lower bound, and the last moves up to the upper bound with its subjects.
    return met[1:-1]


def _knots_with_thresholds(places: Floats, owners: Owners, bins: int, noisy: Noisy) -> dict[int, int]:
    """The inner knots to keep, each with the threshold that it met."""
    thresholds = []

    def group_above(above: float) -> float:
        thresholds.append(enough := noisy.threshold())
        reached = np.sort(owners.lowest(np.where(places > above, places, np.inf)))
        return float(reached[enough - 1]) if enough <= len(reached) else math.inf

    return dict(zip(used_knots(bins, group_above), thresholds[1:], strict=False))
