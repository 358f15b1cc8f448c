"""Drafting a column of dates, as one of numbers."""

from collections.abc import Sequence
from datetime import UTC, datetime

from expunge.arrays import Floats
from expunge.features.columns import NumberColumn
from expunge.features.dates import DateColumn, Order, needs_order, years
from expunge.features.drafting.noisy import Noisy
from expunge.features.drafting.owners import Owners
from expunge.features.drafting.shares import each
from expunge.features.names import words_of

# A two-digit year is at most this many years ahead, unless it is that of a birth.
_AHEAD = 20


def drafted_years(name: str, cells: Sequence[str], order: Order | None) -> Floats:
    """The dates in years, before there are bounds to give a two-digit year its century."""
    birth = any(word in words_of(name) for word in ("birth", "born", "dob"))
    return years(name, cells, order, datetime.now(UTC).year + (0 if birth else _AHEAD) - 50)


def shared_order(cells: Sequence[str], order: Order | None, owners: Owners) -> Order | None:
    """The order, unless only a few subjects' dates are written in it."""
    return order if order and Noisy(owners.count).any(owners.having(each(cells, needs_order) > 0)) else None


def as_dates(drafted: NumberColumn | str, order: Order | None) -> DateColumn | str:
    """A column of years as one of dates. A reason to leave it out stays as it is."""
    if isinstance(drafted, str):
        return drafted
    return DateColumn(**drafted.model_dump(exclude={"type"}), order=order)
