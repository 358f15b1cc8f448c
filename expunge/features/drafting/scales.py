"""Drafting a column of numbers: round bounds, and knots that many subjects use."""

import math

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


def draft_number(name: str, cells: Floats, everyone: Owners, span: Span) -> NumberColumn | str:
    """The column, or the reason to leave it out. A missing cell is NaN."""
    missing = np.isnan(cells)
    values, owners = cells[~missing], everyone.taken(~missing)
    noisy = Noisy(everyone.count)
    if owners.count < (least := noisy.threshold()):
        return f"too few subjects have a value ({LEAST_SUBJECTS} at the very least)"
    lowest, highest = np.sort(owners.lowest(values)), -np.sort(owners.lowest(-values))
    ranks, aside = Noisy(owners.count), min(LEAST_SUBJECTS, max(3, owners.count / 50)) - 1
    low, high = ranks.ranked(lowest, aside), ranks.ranked(highest, aside)
    if not 0 < high - low < 1e300:
        return ALIKE if high <= low else "its values are too large"
    median = ranks.ranked(lowest, (owners.count - ranks.width) / 2)
    low, usual, high = _rounded(low, median, high)
    values = values.clip(low, high)
    if _unlike_commonest(values, owners) < least:
        return ALIKE
    bins = _bins(values, owners, high - low, noisy)
    places = (np.where(missing, usual, cells).clip(low, high) - low) / (high - low) * bins
    if not span.admit(places / bins, least):
        return REPEATED
    # Given the line, a knot adds a hinge. Either side of it would do, and the emptier is quicker.
    middle = np.median(places)
    kept = [
        knot
        for knot, enough in _used_knots(places[~missing], owners, bins, noisy).items()
        if span.admit(np.maximum(places - knot if knot > middle else knot - places, 0), enough)
    ]
    enough = noisy.threshold()
    own_slot = everyone.having(missing) >= enough and span.admit(missing.astype(float), enough)
    return NumberColumn(
        name=name, low=low, high=high, bins=bins, missing=None if own_slot else usual
    ).keeping(kept)


def _rounded(low: float, middle: float, high: float) -> tuple[float, float, float]:
    """The three on multiples of a round step, a tenth to a quarter of the span. The bounds move outward."""
    power = max(-300, math.floor(math.log10((high - low) / 4)))
    digit = max(d for d in (1, 2, 5) if d == 1 or d * 10.0**power <= (high - low) / 4)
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


def _bins(values: Floats, owners: Owners, length: float, noisy: Noisy) -> int:
    bins = min(MOST_BINS, max(2, round(math.sqrt(max(0, noisy.about(owners.count))) / 10)))
    # Knots closer together than the values themselves would never be used.
    if length <= bins and not noisy.any(owners.having(values % 1 != 0) - owners.count / 100):
        return max(1, round(length))
    return bins


def _used_knots(places: Floats, owners: Owners, bins: int, noisy: Noisy) -> dict[int, int]:
    """The inner knots to keep, of the even ones 0 to `bins`, each with the threshold that it met.

    From left to right, each knot that is kept gets subjects of its own: enough of them, between its two
    neighbours, and all above those of the knot before. One value from each such group fixes a function that
    is linear between the knots (Schoenberg and Whitney). So any combination of the column's features that is
    not zero throughout is other than zero for a whole group.
    """
    met: dict[int, int] = {}
    knot, above = 0, -math.inf
    while knot <= bins:
        enough = noisy.threshold()
        reached = np.sort(owners.lowest(np.where(places > above, places, np.inf)))
        if enough > len(reached) or math.isinf(last := reached[enough - 1]):
            break
        met[knot] = enough
        knot, above = max(knot + 1, math.ceil(last + _MARGIN)), max(last, knot + _MARGIN)
    # The first knot is the lower bound, and the last moves up to the upper bound with its subjects.
    return dict(list(met.items())[1:-1])
