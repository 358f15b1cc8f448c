"""Merging the sites' drafts of a column of numbers."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from expunge.features.cells import number
from expunge.features.columns import NumberColumn
from expunge.features.drafting.categories import ALIKE, REPEATED
from expunge.features.drafting.scales import TOO_FEW, TOO_LARGE, bins_for, used_knots
from expunge.site_drafts.columns import SiteColumns, SiteMarks, is_repeated
from expunge.site_drafts.format import ColumnDraft, Holds, Scale

# Less than encoding's rounding. It takes a range's upper end out of the range.
_NEARLY = 1e-9


def merge_numbers(column: SiteColumns, marks: SiteMarks, notes: list[str]) -> NumberColumn | str:
    """The column, or the reason to leave it out. Its bounds take in every site's."""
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
    whole = all(draft.whole for draft in drafts.values())
    bins = bins_for(sum(draft.count for draft in drafts.values()))
    bins = max(1, round(high - low)) if whole and high - low <= bins else bins
    medians = sorted((sorted(values)[len(values) // 2], drafts[site].count) for site, values in ends.items())
    weights = np.cumsum([count for _, count in medians])
    usual = medians[int(np.searchsorted(weights, weights[-1] / 2))][0]
    notes += _notes(column.name, scales)
    return NumberColumn(
        name=column.name,
        low=low,
        high=high,
        bins=bins,
        missing=None if _marks_missing(column, marks) else usual,
    ).keeping(_knots(list(drafts.values()), low, high, bins))


def _points(draft: ColumnDraft) -> dict[float, bool | None]:
    """The numbers that many have, and whether each is repeated."""
    parsed = ((number(shared.value), shared.repeated) for shared in draft.values)
    return {value: repeated for value, repeated in parsed if value is not None and not math.isnan(value)}


def _knots(drafts: Sequence[ColumnDraft], low: float, high: float, bins: int) -> list[int]:
    """Each range and shared value is a group of enough subjects, and each knot needs a group of its own."""
    verdicts = defaultdict[float, list[bool | None]](list)
    for value, repeated in (point for draft in drafts for point in _points(draft).items()):
        verdicts[value].append(repeated)
    points = [(value, value) for value in verdicts if not is_repeated(verdicts[value])]
    ranges = [
        (-math.inf if each.low is None else each.low, math.inf if each.high is None else each.high)
        for draft in drafts
        for each in draft.ranges
    ]
    groups = np.array([*points, *ranges]).reshape(-1, 2)
    firsts, lasts = ((groups.clip(low, high) - low) / (high - low) * bins).T
    lasts = np.maximum(firsts, lasts - _NEARLY * (groups[:, 1] <= high))
    return used_knots(bins, lambda above: float(lasts[firsts > above].min(initial=math.inf)))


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
