"""Drafting at one site: what enough of its subjects share, for a merge with the other sites' drafts."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import NDArray

from expunge.arrays import Floats
from expunge.data.tables import Table, naming
from expunge.errors import InputError
from expunge.features.cells import CellError, fold, text_of
from expunge.features.choices import ColumnType
from expunge.features.dates import Order
from expunge.features.drafting import count_texts
from expunge.features.drafting.categories import coded, first_characters, with_one_spelling
from expunge.features.drafting.contents import FEW, numbers_to_draft, varied_content_of
from expunge.features.drafting.dates import drafted_years, shared_order
from expunge.features.drafting.identifiers import IDS
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.quantities import is_quantity
from expunge.features.drafting.scales import MOST_BINS, draft_bounds, quantile_knots
from expunge.features.drafting.span import Span
from expunge.features.names import column_key
from expunge.features.schema import cells_of
from expunge.site_drafts.crosses import try_crosses
from expunge.site_drafts.format import ColumnDraft, Holds, Range, Scale, SharedValue, SiteDraft
from expunge.site_drafts.merging import merge_drafts

HOLDS: dict[str, Holds] = {
    ColumnType.CATEGORY: Holds.CATEGORIES,
    ColumnType.NUMBER: Holds.NUMBERS,
    ColumnType.TEXT: Holds.TEXT,
    ColumnType.DATE: Holds.DATES,
    IDS: Holds.IDS,
}
"""By what a column is found or said to hold."""
# So many of a column's numbers at most are listed as values, given a row a subject.
_MOST_NUMBERS = 500
# Ranges are narrower than the merged bins, so that each knot finds one of its own.
_MOST_RANGES = 2 * MOST_BINS
# A number that this share of the subjects have is compared as a category is.
_COMMON = 1 / 16
# Rare values are compared if there are this many subjects for each.
_SUBJECTS_A_RARE_VALUE = 20
# In spans of the bounds.
_BEYOND = 8


def draft_site(
    site: str,
    table: Table,
    skip: Collection[str] = (),
    subjects: Collection[str] | None = None,
    *,
    types: Mapping[str, ColumnType] | None = None,
    label: str = "",
    apart: bool = False,
    holdout: float = 0,
    earlier: Sequence[ColumnDraft] = (),
) -> SiteDraft:
    """The draft of a site's table, which counts only these `subjects`. Two calls differ, so keep the result.

    If they are `apart` from those who will be trained on, nobody else's rows have any effect on the draft.
    If a share `holdout` of them is yet to be held out at random, a feature needs more users.
    `types` may name columns that this site lacks, and `label` is the name of the labels' column.
    A column that the site drafted `earlier` keeps that draft.
    Raises `InputError` at a word among numbers or dates, whoever is counted.
    """
    if len({column_key(name) for name in table.columns}) < len(table.columns):
        raise InputError(f"{table.name}: two columns' names differ only in _, - and space; rename one")
    wanted, skipped = set(table.subjects if subjects is None else subjects), set(map(column_key, skip))
    counted = table.taken([row for row, subject in enumerate(table.subjects) if subject in wanted])
    drafts = {
        name: ColumnDraft(name=name, holds=Holds.IMAGES, size=size) for name, size in table.images.items()
    }
    drafts |= {n: ColumnDraft(name=n, holds=Holds.SKIPPED) for n in table.columns if column_key(n) in skipped}
    everyone, owners = Owners(table.subjects), Owners(counted.subjects)
    chosen = {column_key(name): HOLDS[given] for name, given in (types or {}).items()}
    holds = dict[str, Holds]()
    for name in (name for name in table.columns if name not in drafts):
        cells, given, order = (
            cells_of(table.records, name),
            chosen.get(column_key(name)),
            table.orders.get(name),
        )
        with naming(table.name, table.lines):
            holds[name] = _holds(name, cells, everyone, given, order)
        if apart:
            holds[name] = _holds_apart(name, cells_of(counted.records, name), owners, given, order)
    drafter = _Drafter(owners, _least(holdout))
    # Every site takes the columns in this order, so that of two that repeat each other all blame the same.
    for name in sorted(holds, key=lambda n: (holds[n] in (Holds.NUMBERS, Holds.DATES), column_key(n))):
        cells = cells_of(counted.records, name)
        drafts[name] = drafter.column(name, holds[name], cells, table.orders.get(name))
    kept = {column_key(column.name): column for column in earlier}
    drafts |= {n: kept[column_key(n)].model_copy(update={"name": n}) for n in holds if column_key(n) in kept}
    draft = SiteDraft(
        format="expunge site draft 1",
        site=site,
        apart=apart,
        subjects=_in_tens(owners.count, Noisy(owners.count)),
        labels=_shared_labels(counted.labels, owners),
        quantity=not table.images and is_quantity(counted.labels, counted.subjects, label),
        columns=tuple(drafts[name] for name in table.columns),
    )
    try:
        trial = try_crosses(merge_drafts([draft]).schema, counted, holdout)
    except InputError:
        # The site has no usable column by itself, or its file no longer suits an earlier draft.
        trial = None
    return draft.model_copy(update={"trials": (trial,) if trial else ()})


def _holds(
    name: str, cells: Sequence[str], owners: Owners, given: Holds | None, order: Order | None
) -> Holds:
    """A column that is the same throughout may differ at another site, so it is told like any other."""
    filled = np.array([bool(fold(cell)) for cell in cells], dtype=np.bool_)
    if owners.having(filled) < Noisy(owners.count).threshold():
        return Holds.LITTLE
    holds = given or HOLDS.get(varied_content_of(name, cells, owners), Holds.PERSONAL)
    if holds is Holds.NUMBERS:
        numbers_to_draft(name, cells)
    elif holds is Holds.DATES:
        drafted_years(name, cells, order)
    return holds


def _holds_apart(
    name: str, cells: Sequence[str], owners: Owners, given: Holds | None, order: Order | None
) -> Holds:
    """An error would tell the caller about the rows that it chose. The whole file has none."""
    try:
        return _holds(name, cells, owners, given, order)
    except CellError:
        return Holds.CATEGORIES


def _least(holdout: float) -> int:
    """How many subjects it takes for ten to be left, but for a chance of one in a thousand."""
    if not 0 <= holdout < 1:
        raise InputError("the share that is held out must be at least 0, and below 1")
    # How many are held out before the tenth is left has a negative binomial distribution.
    held_out = scipy.special.nbdtrik(0.999, LEAST_SUBJECTS, 1 - holdout) if holdout else 0
    return LEAST_SUBJECTS + math.ceil(held_out)


def _shared(holders: NDArray[np.intp], noisy: Noisy) -> list[int]:
    """The codes that enough subjects have."""
    possible = np.flatnonzero(holders >= int(noisy.least)).tolist()
    return [code for code in possible if holders[code] >= noisy.threshold()]


def _shared_labels(labels: Sequence[str], owners: Owners) -> tuple[str, ...]:
    distinct, codes = np.unique(np.array(labels, dtype=np.str_), return_inverse=True)
    shared = _shared(owners.holders(codes), Noisy(owners.count))
    return tuple(str(distinct[code]) for code in shared if distinct[code])


class _Drafter:
    """Drafts one column after another, and compares each with those before it."""

    def __init__(self, owners: Owners, least: int) -> None:
        self._owners, self._noisy, self._span = owners, Noisy(owners.count, least), Span(owners)

    def column(self, name: str, holds: Holds, cells: Sequence[str], order: Order | None) -> ColumnDraft:
        """The next column's draft."""
        match holds:
            case Holds.NUMBERS if cells:
                return self._numbers(name, numbers_to_draft(name, cells))
            case Holds.DATES if cells:
                years = self._numbers(name, drafted_years(name, cells, order))
                shared = shared_order(cells, order, self._owners)
                return years.model_copy(update={"holds": holds, "order": shared})
            case Holds.CATEGORIES if cells:
                drafted = self._categories(name, cells)
                if any(shared.value for shared in drafted.values) or not (
                    firsts := first_characters(cells, self._owners)
                ):
                    return drafted
                return self._categories(name, firsts).model_copy(update={"leading": True})
            case Holds.TEXT if cells:
                return ColumnDraft(name=name, holds=holds, count=round(count_texts(cells, self._owners), -1))
            case Holds.LITTLE if cells:
                blank = self._owners.having(np.array([not fold(cell) for cell in cells]))
                values = (self._listed("", blank),) if blank >= self._noisy.threshold() else ()
                return ColumnDraft(name=name, holds=holds, values=values)
            case _:
                return ColumnDraft(name=name, holds=holds)

    def _categories(self, name: str, cells: Sequence[str]) -> ColumnDraft:
        values, codes = coded(with_one_spelling(cells, self._owners))
        if not values[0]:
            # A missing value goes last, as its slot does.
            values, codes = [*values[1:], ""], (codes - 1) % len(values)
        shared = _shared(self._owners.holders(codes), self._noisy)
        return ColumnDraft(
            name=name,
            holds=Holds.CATEGORIES,
            values=tuple(self._compared(values, codes, shared)),
            others=self._owners.having(~np.isin(codes, shared)) >= self._noisy.threshold(),
        )

    def _numbers(self, name: str, parsed: Floats) -> ColumnDraft:
        owners, noisy, span = self._owners, self._noisy, self._span
        missing, (values, codes) = np.isnan(parsed), coded(list(map(text_of, parsed.tolist())))
        holders, having = owners.holders(codes), owners.taken(~missing)
        sparing = replace(noisy, least=max(noisy.least, owners.count / _MOST_NUMBERS))
        shared = [code for code in _shared(holders, sparing) if values[code]]
        scale, line, ranges, repeated = None, None, tuple[Range, ...](), None
        if isinstance(bounds := draft_bounds(parsed[~missing], having, noisy.threshold()), tuple):
            low, median, high = bounds
            scale, rest = Scale(low=low, median=median, high=high), ~missing & ~np.isin(codes, shared)
            ranges = _ranges(parsed[rest], owners.taken(rest), scale, noisy)
            # The merged bounds are wider than these, so the line is compared well beyond them.
            reach = _BEYOND * (high - low)
            line = (np.where(missing, median, parsed).clip(low - reach, high + reach) - low) / (high - low)
            repeated = span.repeats(line, noisy.threshold())
        # Where there are only a few numbers, a knot marks one of them as a category's slot would.
        if len(shared) <= FEW and not ranges:
            listed = self._compared(values, codes, shared)
        else:
            listed = [self._number(values[code], int(holders[code]), codes, code) for code in shared]
        if line is not None:
            span.include(line)
        if (blank := owners.having(missing)) >= noisy.threshold():
            listed.append(self._listed("", blank, span.repeats(missing.astype(float), noisy.threshold())))
        span.include(missing.astype(float))
        return ColumnDraft(
            name=name,
            holds=Holds.NUMBERS,
            count=_in_tens(having.count, noisy),
            values=tuple(listed),
            scale=scale,
            ranges=ranges,
            repeated=repeated,
        )

    def _number(self, value: str, holders: int, codes: NDArray[np.intp], code: int) -> SharedValue:
        """One of many numbers. A common one may get a knot right beside it, and those two would mark it."""
        if holders < self._noisy.threshold(_COMMON * self._owners.count):
            return self._listed(value, holders)
        repeated = self._span.repeats(feature := (codes == code).astype(float), self._noisy.threshold())
        self._span.include(feature)
        return self._listed(value, holders, repeated)

    def _compared(
        self, values: Sequence[str], codes: NDArray[np.intp], shared: Sequence[int]
    ) -> list[SharedValue]:
        """The shared values, each compared with all that a merged schema could have before it.

        That includes values that are rare here, as another site may list them, unless they are very many. The
        last value is 1 less the others whatever the other columns hold, so nothing can be told of it.
        """
        owners, noisy, listed, found = self._owners, self._noisy, set(shared), []
        holders = owners.holders(codes)
        few = shared and len(values) - len(shared) <= noisy.about(owners.count) / _SUBJECTS_A_RARE_VALUE
        for code in range(len(values)) if few else shared:
            feature = (codes == code).astype(float)
            if code in listed:
                last = owners.having(codes > code) < noisy.threshold()
                repeated = None if last else self._span.repeats(feature, noisy.threshold())
                found.append(self._listed(values[code], int(holders[code]), repeated))
            self._span.include(feature)
        return found

    def _listed(self, value: str, holders: int, repeated: bool | None = None) -> SharedValue:
        return SharedValue(value=value, at_least=_at_least(holders, self._noisy), repeated=repeated)


def _in_tens(subjects: int, noisy: Noisy) -> int:
    return max(0, int(round(noisy.about(subjects), -1)))


def _at_least(subjects: int, noisy: Noisy) -> int:
    """10, 20, 40 and so on, for ten or more subjects."""
    return 10 << int(math.log2(max(1, (subjects - noisy.threshold(0)) // 10)))


def _ranges(values: Floats, owners: Owners, scale: Scale, noisy: Noisy) -> tuple[Range, ...]:
    """From left to right, steps between round quantiles are run together until they have enough subjects."""
    quantiles = quantile_knots(np.sort(values[owners.one_each()]), scale.low, scale.high, _MOST_RANGES)
    grid = sorted({scale.low, scale.median, scale.high, *quantiles})
    edges, places = [None, *grid, None], np.searchsorted(grid, values, side="right")
    start, found = 0, list[Range]()
    while True:
        reached = np.sort(owners.lowest(np.where(places >= start, places, np.inf)))
        if (enough := noisy.threshold()) > len(reached) or math.isinf(reached[enough - 1]):
            return tuple(found)
        end = int(reached[enough - 1]) + 1
        # A step that has enough by itself says more without the few before it.
        if owners.having(places == end - 1) >= enough:
            start = end - 1
        inside = owners.having((places >= start) & (places < end))
        found.append(Range(low=edges[start], high=edges[end], at_least=_at_least(inside, noisy)))
        start = end
