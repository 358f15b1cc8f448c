"""Drafting a column of categories, in which every slot is used by many subjects."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from expunge.features.cells import fold
from expunge.features.columns import CategoryColumn
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.shares import each, mostly
from expunge.features.drafting.span import Span
from expunge.features.truths import TRUTHS, truth_aliases

ALIKE = "all but a few subjects have the same value"
REPEATED = "other columns give its value for all but a few subjects"
UNSHARED = f"no value is shared by enough subjects ({LEAST_SUBJECTS} at the very least)"
_CODE = re.compile(r"[a-z]?\d{2,5}(\.\d+)?[a-z]?")


def coded(cells: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The different values in sorted order, and each cell's place among them."""
    folded = {cell: fold(cell) for cell in set(cells)}
    places = {value: place for place, value in enumerate(sorted(set(folded.values())))}
    return list(places), np.array([places[folded[cell]] for cell in cells], dtype=np.intp)


def with_one_spelling(cells: Sequence[str], owners: Owners) -> Sequence[str]:
    """If what many subjects share shows a column of false and true, the cells with one word for each."""
    if sum(fold(cell) in TRUTHS for cell in set(cells)) < 2:
        return cells
    noisy, (values, codes) = Noisy(owners.count), coded(cells)
    holders = owners.holders(codes).tolist()
    shared = [value for value, count in zip(values, holders, strict=True) if count >= noisy.threshold()]
    aliases = truth_aliases([value for value in shared if value])
    return [aliases.get(values[code], values[code]) for code in codes.tolist()]


def are_repeated(cells: Sequence[str], owners: Owners) -> bool:
    """Whether a third or more of the subjects who have a value have one that someone before them has."""
    values, codes = coded(cells)
    holders = np.bincount(codes[owners.one_each()])[int(not values[0]) :]
    repeats = int((holders - 1).clip(min=0).sum())
    return repeats >= Noisy(owners.count).threshold(max(LEAST_SUBJECTS, holders.sum() / 3))


def first_characters(cells: Sequence[str], owners: Owners) -> list[str] | None:
    """The cells' first characters, if they are codes that subjects share: 414 and 428 are related."""
    filled = each(cells, lambda cell: bool(fold(cell))) > 0
    are_codes = mostly(cells, lambda cell: bool(_CODE.fullmatch(fold(cell))), owners, filled)
    return [fold(cell)[:1] for cell in cells] if are_codes and are_repeated(cells, owners) else None


def draft_category(name: str, cells: Sequence[str], owners: Owners, span: Span) -> CategoryColumn | str:
    """The column, or the reason to leave it out. Codes that are each too rare go by their first character."""
    drafted = _draft_values(name, cells, owners, span)
    if drafted == UNSHARED and (firsts := first_characters(cells, owners)):
        grouped = _draft_values(name, firsts, owners, span)
        if isinstance(grouped, CategoryColumn):
            return grouped.model_copy(update={"leading": 1, "aliases": None})
    return drafted


def _draft_values(name: str, cells: Sequence[str], owners: Owners, span: Span) -> CategoryColumn | str:
    noisy, (values, codes) = Noisy(owners.count), coded(with_one_spelling(cells, owners))
    holders = owners.holders(codes)
    least = {code: noisy.threshold() for code in np.flatnonzero(holders >= LEAST_SUBJECTS) if values[code]}
    shared = {values[code]: code for code in least if holders[code] >= least[code]}
    if not shared:
        return UNSHARED
    # The commonest value's slot is 1 less all the others, so the span holds it already.
    usual = noisy.commonest({value: int(holders[code]) for value, code in shared.items()})
    kept = {
        value: code
        for value, code in shared.items()
        if value == usual or span.admit((codes == code).astype(float), least[code])
    }
    aliases = {alias: value for alias, value in truth_aliases(shared).items() if value in kept}
    known = [code for code, value in enumerate(values) if value in kept or value in aliases]
    others, enough = ~np.isin(codes, known), noisy.threshold()
    several = owners.having(others) >= enough
    if several and span.admit(others.astype(float), enough):
        return CategoryColumn(name=name, values=tuple(kept), aliases=aliases or None)
    if len(kept) == 1:
        return REPEATED if several else ALIKE
    return CategoryColumn(name=name, values=tuple(kept), other=usual, aliases=aliases or None)
