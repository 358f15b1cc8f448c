"""Drafting a column of categories, in which every slot is used by many subjects."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from expunge.features.cells import fold
from expunge.features.columns import CategoryColumn
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.span import Span

ALIKE = "all but a few subjects have the same value"
REPEATED = "other columns give its value for all but a few subjects"


def coded(cells: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The different values in sorted order, and each cell's place among them."""
    folded = {cell: fold(cell) for cell in set(cells)}
    places = {value: place for place, value in enumerate(sorted(set(folded.values())))}
    return list(places), np.array([places[folded[cell]] for cell in cells], dtype=np.intp)


def draft_category(name: str, cells: Sequence[str], owners: Owners, span: Span) -> CategoryColumn | str:
    """The column, or the reason to leave it out."""
    noisy, (values, codes) = Noisy(owners.count), coded(cells)
    holders = owners.holders(codes)
    least = {code: noisy.threshold() for code in np.flatnonzero(holders >= LEAST_SUBJECTS) if values[code]}
    shared = {values[code]: code for code in least if holders[code] >= least[code]}
    if not shared:
        return f"no value is shared by enough subjects ({LEAST_SUBJECTS} at the very least)"
    # The commonest value's slot is 1 less all the others, so the span holds it already.
    usual = noisy.commonest({value: int(holders[code]) for value, code in shared.items()})
    kept = {
        value: code
        for value, code in shared.items()
        if value == usual or span.admit((codes == code).astype(float), least[code])
    }
    others, enough = ~np.isin(codes, list(kept.values())), noisy.threshold()
    several = owners.having(others) >= enough
    if several and span.admit(others.astype(float), enough):
        return CategoryColumn(name=name, values=tuple(kept))
    if len(kept) == 1:
        return REPEATED if several else ALIKE
    return CategoryColumn(name=name, values=tuple(kept), other=usual)
