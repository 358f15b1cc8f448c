"""Merging the sites' drafts of a column of numbers."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from expunge.arrays import Floats
from expunge.features.cells import number
from expunge.features.columns import NumberColumn
from expunge.features.drafting.categories import ALIKE, REPEATED
from expunge.features.drafting.scales import TOO_FEW, TOO_LARGE, bins_for, used_knots
from expunge.site_drafts.columns import SiteColumns, SiteMarks, is_repeated
from expunge.site_drafts.format import ColumnDraft, Holds, Scale, SharedValue

# Less than encoding's rounding. It takes a range's upper end out of the range.
_NEARLY = 1e-9


def merge_numbers(column: SiteColumns, marks: SiteMarks, notes: list[str], most: int) -> NumberColumn | str:
    """The column, or the reason to leave it out. It spans every site's bounds, in at `most` so many bins."""
    drafts = {site: column.drafts[site] for site in column.holding(Holds.NUMBERS)}
    points = {site: _points(draft) for site, draft in drafts.items()}
    scales = {site: draft.scale for site, draft in drafts.items() if draft.scale}
    # Where the numbers hardly vary, the values that many have stand for the bounds and the median.
    ends = {site: [*values] for site, values in points.items() if values}
    ends |= {site: [scale.low, scale.median, scale.high] for site, scale in scales.items()}
    if not ends:
        return f"{TOO_FEW} at any one site"
    low, high = min(map(min, ends.values())), max(map(max, ends.values()))
    if not 0 < high - low < 1e300:
        return ALIKE if low == high else TOO_LARGE
    if is_repeated(draft.repeated for draft in drafts.values()):
        return REPEATED
    if not scales and not marks.admit([site for site in ends if high in ends[site]]):
        return REPEATED
    bins = min(most, bins_for(sum(draft.count for draft in drafts.values())))
    knots = _knots(_groups(list(drafts.values())), low, high, bins)
    medians = sorted((sorted(values)[len(values) // 2], drafts[site].count) for site, values in ends.items())
    weights = np.cumsum([count for _, count in medians])
    usual = medians[int(np.searchsorted(weights, weights[-1] / 2))][0]
    notes += _notes(column.name, scales)
    return NumberColumn(
        name=column.name,
        low=low,
        high=high,
        bins=len(knots) + 1,
        knots=knots or None,
        missing=None if _marks_missing(column, marks) else usual,
    )


def _points(draft: ColumnDraft) -> dict[float, SharedValue]:
    """The numbers that many have."""
    parsed = ((number(shared.value), shared) for shared in draft.values)
    return {value: shared for value, shared in parsed if value is not None and not math.isnan(value)}


def _groups(drafts: Sequence[ColumnDraft]) -> Floats:
    """A row for each range and shared number that is not repeated: its two ends, and its least subjects."""
    listings = defaultdict[float, list[SharedValue]](list)
    for value, shared in (point for draft in drafts for point in _points(draft).items()):
        listings[value].append(shared)
    points = [
        (value, value, sum(shared.at_least for shared in listed))
        for value, listed in listings.items()
        if not is_repeated(shared.repeated for shared in listed)
    ]
    ranges = [
        (
            -math.inf if each.low is None else each.low,
            math.inf if each.high is None else each.high,
            each.at_least,
        )
        for draft in drafts
        for each in draft.ranges
    ]
    return np.array([*points, *ranges], dtype=np.float64).reshape(-1, 3)


def _knots(groups: Floats, low: float, high: float, bins: int) -> tuple[float, ...]:
    """The inner knots: the pooled quantiles, less any that lacks a group of subjects of its own."""
    starts, ends, sizes = groups[groups[:, 1].argsort(kind="stable")].T
    possible = [low, *_quantiles(ends, sizes, low, high, bins), high]
    firsts, lasts = (np.interp(each, possible, np.arange(len(possible))) for each in (starts, ends))
    lasts = np.maximum(firsts, lasts - _NEARLY * (ends <= high))
    used = used_knots(len(possible) - 1, lambda above: float(lasts[firsts > above].min(initial=math.inf)))
    return tuple(possible[knot] for knot in used)


def _quantiles(ends: Floats, sizes: Floats, low: float, high: float, bins: int) -> list[float]:
    """Those of the groups' sorted upper ends that share the subjects about evenly among the bins.

    A number that many have gets one knot, and the bins that are left go to the subjects above it.
    """
    knots = [low]
    for left in range(bins, 1, -1):
        rest = ends > knots[-1]
        inner, totals = ends[rest] < high, sizes[rest].cumsum()
        if not inner.any():
            break
        knots.append(float(ends[rest][np.abs(totals[inner] - totals[-1] / left).argmin()]))
    return knots[1:]


def _marks_missing(column: SiteColumns, marks: SiteMarks) -> bool:
    """Whether a missing value gets a feature of its own."""
    blanks = {site: s for site, draft in column.drafts.items() for s in draft.values if not s.value}
    if any(shared.repeated is False for shared in blanks.values()):
        return True
    if empty := [site for site in column.holding(Holds.LITTLE) if site in blanks]:
        return marks.admit(empty)
    return bool(blanks) and not is_repeated(shared.repeated for shared in blanks.values())


def _notes(name: str, scales: dict[str, Scale]) -> list[str]:
    return [
        f"{name!r} runs from {one.low:,.12g} to {one.high:,.12g} at {first}, and from {other.low:,.12g} to "
        f"{other.high:,.12g} at {second}. Check that the sites use the same unit."
        for first, one in scales.items()
        for second, other in scales.items()
        if one.high < other.low
    ][:1]
