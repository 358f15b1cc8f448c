"""Drafting at one site: what enough of its subjects share, for a merge with the other sites' drafts."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Floats
from expunge.data.headers import column_key
from expunge.data.tables import Table, naming
from expunge.errors import InputError
from expunge.features.cells import CellError, fold
from expunge.features.columns import numbers
from expunge.features.drafting import count_texts
from expunge.features.drafting.categories import coded
from expunge.features.drafting.contents import DATES, FEW, IDS, Content, varied_content_of
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.scales import are_whole, draft_bounds, round_step
from expunge.features.drafting.span import Span
from expunge.features.schema import cells_of
from expunge.site_drafts.format import ColumnDraft, Holds, Range, Scale, SharedValue, SiteDraft

_HOLDS = {
    Content.CATEGORIES: Holds.CATEGORIES,
    Content.NUMBERS: Holds.NUMBERS,
    Content.TEXT: Holds.TEXT,
    IDS: Holds.IDS,
    DATES: Holds.DATES,
}
# So many of a column's numbers at most are listed as values, given a row a subject.
_MOST_NUMBERS = 500
# Ranges end on a grid, with a step for about each so many subjects, and within these numbers of steps.
_SUBJECTS_A_STEP, _STEPS = 20, (8, 64)


def draft_site(
    site: str,
    table: Table,
    skip: Collection[str] = (),
    subjects: Collection[str] | None = None,
    *,
    apart: bool = False,
) -> SiteDraft:
    """The draft of a site's table, which counts only these `subjects`. Two calls differ, so keep the result.

    If they are `apart` from those who will be trained on, nobody else's rows have any effect on the draft.
    Raises `InputError` at a word among numbers, whoever is counted.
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
    with naming(table.name, table.lines):
        holds = {n: _holds(n, cells_of(table.records, n), everyone) for n in table.columns if n not in drafts}
    if apart:
        holds = {name: _holds_apart(name, cells_of(counted.records, name), owners) for name in holds}
    span = Span(owners)
    # Every site takes the columns in this order, so that of two that repeat each other all blame the same.
    for name in sorted(holds, key=lambda name: (holds[name] is Holds.NUMBERS, column_key(name))):
        drafts[name] = _draft_column(name, holds[name], cells_of(counted.records, name), owners, span)
    return SiteDraft(
        format="expunge site draft 1",
        site=site,
        apart=apart,
        labels=_shared_labels(counted.labels, owners),
        columns=tuple(drafts[name] for name in table.columns),
    )


def _holds(name: str, cells: Sequence[str], owners: Owners) -> Holds:
    """A column that is the same throughout may differ at another site, so it is told like any other."""
    filled = np.array([bool(fold(cell)) for cell in cells], dtype=np.bool_)
    if owners.having(filled) < Noisy(owners.count).threshold():
        return Holds.LITTLE
    return _HOLDS[varied_content_of(name, cells, owners)]


def _holds_apart(name: str, cells: Sequence[str], owners: Owners) -> Holds:
    """An error would tell the caller about the rows that it chose. The whole file has none."""
    try:
        return _holds(name, cells, owners)
    except CellError:
        return Holds.CATEGORIES


def _shared_labels(labels: Sequence[str], owners: Owners) -> tuple[str, ...]:
    distinct, codes = np.unique(np.array(labels, dtype=np.str_), return_inverse=True)
    return tuple(str(distinct[code]) for code in _shared(owners.holders(codes), owners) if distinct[code])


def _shared(holders: NDArray[np.intp], owners: Owners, least: float = LEAST_SUBJECTS) -> list[int]:
    """The codes that enough subjects have."""
    noisy = Noisy(owners.count)
    return [c for c in np.flatnonzero(holders >= int(least)).tolist() if holders[c] >= noisy.threshold(least)]


def _roughly(count: float, owners: Owners) -> int:
    return max(0, int(round(Noisy(owners.count).about(count), -1)))


def _draft_column(name: str, holds: Holds, cells: Sequence[str], owners: Owners, span: Span) -> ColumnDraft:
    if holds in (Holds.IDS, Holds.DATES) or not cells:
        return ColumnDraft(name=name, holds=holds)
    if holds is Holds.TEXT:
        return ColumnDraft(name=name, holds=holds, count=int(round(count_texts(cells, owners), -1)))
    if holds is Holds.NUMBERS:
        return _draft_numbers(name, cells, owners, span)
    if holds is Holds.LITTLE:
        blank = owners.having(np.array([not fold(cell) for cell in cells]))
        listed = [_listed("", blank, owners)] * (blank >= Noisy(owners.count).threshold())
        return ColumnDraft(name=name, holds=holds, values=tuple(listed))
    values, codes = _coded_with_blank_last(cells)
    shared = _shared(owners.holders(codes), owners)
    return ColumnDraft(
        name=name,
        holds=holds,
        count=_roughly(owners.having(np.array(values, dtype=np.bool_)[codes]), owners),
        values=_judged(values, codes, shared, owners, span),
        others=owners.having(~np.isin(codes, shared)) >= Noisy(owners.count).threshold(),
    )


def _coded_with_blank_last(cells: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    values, codes = coded(cells)
    return (values, codes) if values[0] else ([*values[1:], ""], (codes - 1) % len(values))


def _listed(value: str, holders: int, owners: Owners, repeated: bool | None = None) -> SharedValue:
    fewer = max(LEAST_SUBJECTS, holders - Noisy(owners.count).threshold(0))
    at_least = LEAST_SUBJECTS << (fewer // LEAST_SUBJECTS).bit_length() - 1
    return SharedValue(value=value, at_least=at_least, repeated=repeated)


def _judged(
    values: Sequence[str], codes: NDArray[np.intp], shared: Sequence[int], owners: Owners, span: Span
) -> tuple[SharedValue, ...]:
    """The shared values, each compared with all that a merged schema could have before it.

    That includes values that are rare here, as another site may list them, unless they are very many. The
    last value is 1 less the others whatever the other columns hold, so nothing can be told of it.
    """
    noisy, holders, found, listed = Noisy(owners.count), owners.holders(codes), [], set(shared)
    few = shared and len(values) - len(shared) <= noisy.about(owners.count) / 20
    for code in range(len(values)) if few else shared:
        feature = (codes == code).astype(float)
        if code in listed:
            last = owners.having(codes > code) < noisy.threshold()
            repeated = None if last else span.repeats(feature, noisy.threshold())
            found.append(_listed(values[code], int(holders[code]), owners, repeated))
        span.include(feature)
    return tuple(found)


def _draft_numbers(name: str, cells: Sequence[str], owners: Owners, span: Span) -> ColumnDraft:
    parsed, noisy = numbers(name, cells), Noisy(owners.count)
    missing = np.isnan(parsed)
    values, codes = coded(["" if absent else cell for cell, absent in zip(cells, missing, strict=True)])
    holders, having = owners.holders(codes), owners.taken(~missing)
    shared = [
        c for c in _shared(holders, owners, max(LEAST_SUBJECTS, owners.count / _MOST_NUMBERS)) if values[c]
    ]
    scale, line, ranges, repeated = None, None, tuple[Range, ...](), None
    if isinstance(bounds := draft_bounds(parsed[~missing], having, noisy.threshold()), tuple):
        scale = Scale(low=bounds[0], median=bounds[1], high=bounds[2])
        rest = ~missing & ~np.isin(codes, shared)
        ranges = _ranges(parsed[rest], owners.taken(rest), scale, noisy)
        # The merged bounds are wider than these, so the line is compared well beyond them.
        line = ((np.where(missing, scale.median, parsed) - scale.low) / (scale.high - scale.low)).clip(-8, 9)
        repeated = span.repeats(line, noisy.threshold())
    if len(shared) <= FEW and not ranges:
        listed = list(_judged(values, codes, shared, owners, span))
    else:
        listed = [_listed(values[code], int(holders[code]), owners) for code in shared]
    if line is not None:
        span.include(line)
    if (blank := owners.having(missing)) >= noisy.threshold():
        listed.append(_listed("", blank, owners, span.repeats(missing.astype(float), noisy.threshold())))
    span.include(missing.astype(float))
    return ColumnDraft(
        name=name,
        holds=Holds.NUMBERS,
        count=_roughly(having.count, owners),
        values=tuple(listed),
        scale=scale,
        ranges=ranges,
        whole=are_whole(parsed[~missing], having, noisy),
        repeated=repeated,
    )


def _ranges(values: Floats, owners: Owners, scale: Scale, noisy: Noisy) -> tuple[Range, ...]:
    """From left to right, steps of a round grid are run together until enough subjects are in them."""
    steps = min(max(noisy.about(noisy.subjects) / _SUBJECTS_A_STEP, _STEPS[0]), _STEPS[1])
    digit, power = round_step((scale.high - scale.low) / steps)
    first, last = math.floor(scale.low / (digit * 10.0**power)), math.ceil(scale.high / (digit * 10.0**power))
    grid = [float(f"{step * digit}e{power}") for step in range(first, last + 1)]
    edges, places = [None, *grid, None], np.searchsorted(grid, values, side="right")
    start, found = 0, list[Range]()
    while True:
        reached = np.sort(owners.lowest(np.where(places >= start, places, np.inf)))
        if (enough := noisy.threshold()) > len(reached) or math.isinf(reached[enough - 1]):
            return tuple(found)
        end = int(reached[enough - 1]) + 1
        # A step that has enough by itself says more without the few before it.
        alone = owners.having(places == end - 1) >= enough
        found.append(Range(low=edges[end - 1 if alone else start], high=edges[end]))
        start = end
