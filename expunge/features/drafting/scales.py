"""Drafting a column of numbers: round bounds, and knots that many subjects use."""

import math
from collections.abc import Callable

import numpy as np

from expunge.arrays import Floats
from expunge.features.columns import NumberColumn
from expunge.features.drafting.categories import ALIKE, REPEATED
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.span import Span

MOST_BINS = 16
# A subject counts towards a knot only from this share of a bin inside its reach, and so gives it some weight.
_MARGIN = 0.25
TOO_FEW = f"too few subjects have a value ({LEAST_SUBJECTS} at the very least)"
TOO_LARGE = "its values are too large"


def draft_number(name: str, cells: Floats, everyone: Owners, span: Span) -> NumberColumn | str:
    """The column, or the reason to leave it out. A missing cell is NaN."""
    missing = np.isnan(cells)
    owners, noisy = everyone.taken(~missing), Noisy(everyone.count)
    if isinstance(bounds := draft_bounds(cells[~missing], owners, least := noisy.threshold()), str):
        return bounds
    low, usual, high = bounds
    whole = are_whole(cells[~missing].clip(low, high), owners, noisy)
    bins = bins_for(noisy.about(owners.count), high - low, whole=whole)
    places = (np.where(missing, usual, cells).clip(low, high) - low) / (high - low) * bins
    if not span.admit(places / bins, least):
        return REPEATED
    # Given the line, a knot adds a hinge. Either side of it would do, and the emptier is quicker.
    middle = np.median(places)
    kept = [
        knot
        for knot, enough in _knots_with_thresholds(places[~missing], owners, bins, noisy).items()
        if span.admit(np.maximum(places - knot if knot > middle else knot - places, 0), enough)
    ]
    enough = noisy.threshold()
    own_slot = everyone.having(missing) >= enough and span.admit(missing.astype(float), enough)
    return NumberColumn(
        name=name, low=low, high=high, bins=bins, missing=None if own_slot else usual
    ).keeping(kept)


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


def round_step(most: float) -> tuple[int, int]:
    """The digit (1, 2 or 5) and the power of ten of the largest round number up to `most`."""
    power = max(-300, math.floor(math.log10(max(most, 1e-300))))
    return max(digit for digit in (1, 2, 5) if digit == 1 or digit * 10.0**power <= most), power


def _rounded(low: float, middle: float, high: float) -> tuple[float, float, float]:
    """The three on multiples of a round step, a tenth to a quarter of the span. The bounds move outward."""
    digit, power = round_step((high - low) / 4)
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


def are_whole(values: Floats, owners: Owners, noisy: Noisy) -> bool:
    """Whether nearly all subjects have whole numbers."""
    return not noisy.any(owners.having(values % 1 != 0) - owners.count / 100)


def bins_for(subjects: float, length: float, *, whole: bool) -> int:
    """How many even bins suit about this many subjects, between bounds that are `length` apart."""
    bins = min(MOST_BINS, max(2, round(math.sqrt(max(0, subjects)) / 10)))
    # Knots closer together than the values themselves would never be used.
    return max(1, round(length)) if whole and length <= bins else bins


def used_knots(bins: int, group_above: Callable[[float], float]) -> list[int]:
    """The inner knots to keep, of the even ones 0 to `bins`.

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
