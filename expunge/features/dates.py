"""Dates as people and spreadsheets write them, and the column that encodes one as a number of years.

No clock, time zone or locale has a part in reading a cell, so it encodes the same on every machine.
"""

import calendar
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Literal

import numpy as np

from expunge.arrays import Floats
from expunge.features.cells import NO_NUMBER, CellError, narrow, quoted
from expunge.features.columns import NumberColumn

Order = Literal["dmy", "mdy", "ymd"]
"""How the day, the month and the year follow one another in a date such as 01/02/2024."""
ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")

NO_DATE = NO_NUMBER | {"nat", "0000-00-00", "0000-00-00 00:00:00"}

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)
}
_CLOCK = (
    r"(?:(?:t|,? | at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d{1,9}))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<east>\d\d):?(?P<past>\d\d)?)?)?"
)
_DAY, _MONTH, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_ORDERED, *_PLAIN = (
    re.compile(_WEEKDAY + form + _CLOCK, re.ASCII)
    for form in (
        r"(?P<a>\d\d?)(?P<gap>[-/.]|\. )(?P<b>\d\d?)(?P=gap)(?P<c>\d{4}|\d\d)",
        r"(?P<y>\d{4})(?P<gap>[-/.])(?P<m>\d\d?|[a-z]{3,9})(?P=gap)(?P<d>\d\d?)",
        rf"{_DAY}(?:[-/ ]| of )?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<y>\d{4})年(?P<m>\d\d?)月(?P<d>\d\d?)日",
        r"(?P<y>1\d{3}|2[01]\d\d)(?:[-/](?P<m>\d\d))?",
        r"(?P<m>\d\d?|[a-z]{3,9})\.?,?[-/ ](?P<y>\d{4})",
    )
)
# A spreadsheet counts days from here, and saves that count where a cell has lost its format.
_COUNTED, _COUNT_START = re.compile(r"[0-9]{4,5}(\.[0-9]+)?"), datetime(1899, 12, 30, tzinfo=UTC)
_LONGEST = 64
# A quick test, which most cells fail.
_TWO_GAPS = re.compile(r"[-/.／] ?\d\d?[-/.／]")
# 24/01/31 is not read year first if that gives at least this many years, and fewer days of the month.
_MANY_YEARS = 8


class DateColumn(NumberColumn):
    """A date, with or without a time, as a number of years: 2024.5 is the middle of 2024.

    A time that names its offset is moved to UTC. A two-digit year is the nearest to the bounds' middle.
    """

    type: Literal["date"] = "date"  # type: ignore[assignment]
    order: Order | None = None
    """How to read 01/02/2024. Without it, a cell that could be two dates is refused."""

    def parse(self, cells: Sequence[str]) -> Floats:
        return years(self.name, cells, self.order, self._middle)

    def in_iso_form(self, cells: Sequence[str], order: Order) -> list[str]:
        """Cells that are written in another order, as ISO 8601 has them. The rest stay as they are."""
        dates = {cell: readings(cell, self._middle).get(order) for cell in set(cells)}
        return [date.replace(tzinfo=None).isoformat() if (date := dates[cell]) else cell for cell in cells]

    @property
    def _middle(self) -> int:
        return math.floor(self.low / 2 + self.high / 2)

    def describe(self) -> str:
        written = {"dmy": "day", "mdy": "month", "ymd": "year"}
        order = f"; written with the {written[self.order]} first" if self.order else ""
        return super().describe().replace("a number", "a date", 1) + order

    def _simplest(self, low: float, middle: float, high: float) -> str:
        return self._shown(middle)

    def _bound(self, low: float, high: float, side: int) -> str:
        # A date is shown to the nearest day, so half a day more keeps every moment inside.
        return self._shown((high if side > 0 else low) + side / 730)

    def _shown(self, value: float) -> str:
        year = math.floor(value := min(max(value, 1), 9999))
        days = round((value - year) * (365 + calendar.isleap(year)))
        return (datetime(year, 1, 1, tzinfo=UTC) + timedelta(days)).date().isoformat()


def readings(cell: str, near: int = 2000) -> dict[Order, datetime]:
    """The moment that a cell means in each order that can read it. A two-digit year is put `near` that."""
    if len(cell) > _LONGEST:
        return {}
    if found := _ORDERED.fullmatch(text := _plain(cell)):
        fields = {order: dict(zip(order, found.group("a", "b", "c"), strict=True)) for order in ORDERS}
        moments = {order: _moment(found.groupdict() | own, near) for order, own in fields.items()}
        return {order: moment for order, moment in moments.items() if moment}
    for form in _PLAIN:
        if (found := form.fullmatch(text)) and (moment := _moment(found.groupdict(), near)):
            return dict.fromkeys(ORDERS, moment)
    if _COUNTED.fullmatch(text) and (days := Fraction(text)) >= 2200:
        return dict.fromkeys(ORDERS, _COUNT_START + timedelta(seconds=round(days * 86_400)))
    return {}


def _moment(fields: Mapping[str, str | None], near: int) -> datetime | None:
    def whole(name: str, otherwise: int = 0) -> int:
        return int(fields.get(name) or otherwise)

    year, month, hour = whole("y"), fields.get("m") or "1", whole("hour")
    if (digits := len(fields["y"] or "")) == 2:
        year = near - 49 + (year - near + 49) % 100
    if digits == 1 or len(fields.get("d") or "") > 2 or (fields["half"] and hour > 12):
        return None
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"] == "p")
    clock = hour, whole("minute"), whole("second"), int((fields["part"] or "").ljust(6, "0")[:6])
    offset = timedelta(hours=whole("east"), minutes=whole("past")) * (-1 if fields["sign"] == "-" else 1)
    with suppress(ValueError, OverflowError):
        return datetime(year, _MONTHS.get(month) or int(month), whole("d", 1), *clock, tzinfo=UTC) - offset
    return None


def needs_order(cell: str) -> bool:
    """Whether a cell has the form of 01/02/2024."""
    return bool(len(cell) <= _LONGEST and _TWO_GAPS.search(cell) and _ORDERED.fullmatch(_plain(cell)))


def _plain(cell: str) -> str:
    return " ".join(narrow(cell).lower().split())


def shown_orders(columns: Mapping[str, Iterable[str]], given: Order | None = None) -> dict[str, Order]:
    """The order of each column that needs one: that `given`, or the one that its cells or the others show."""
    ordered = {name: list(filter(needs_order, set(cells))) for name, cells in columns.items()}
    if given:
        return {name: given for name, cells in ordered.items() if cells}
    possible = {name: _possible_orders(cells) for name, cells in ordered.items() if cells}
    in_table = {orders[0] for orders in possible.values() if len(orders) == 1}
    if len(in_table) == 1:
        possible = {name: [o for o in orders if o in in_table] for name, orders in possible.items()}
    return {name: orders[0] for name, orders in possible.items() if len(orders) == 1}


def _possible_orders(cells: Iterable[str]) -> list[Order]:
    dates = list(filter(None, map(readings, cells)))
    possible = [order for order in ORDERS if all(order in each for each in dates)]
    if "ymd" in possible and len(possible) > 1:
        spanned, days = ({getattr(each["ymd"], part) for each in dates} for part in ("year", "day"))
        if len(spanned) > max(len(days), _MANY_YEARS - 1):
            possible.remove("ymd")
    return possible


def years(column: str, cells: Sequence[str], order: Order | None, near: int) -> Floats:
    """The cells' dates in years, with NaN for the missing. Raises `CellError` unless each is one date."""
    values: dict[str, float] = {}
    for cell in dict.fromkeys(cells):
        found = readings(cell, near)
        moments = {moment for each, moment in found.items() if order in (None, each)}
        if len(moments) == 1:
            values[cell] = _in_years(moments.pop())
        elif cell.strip().lower() in NO_DATE:
            values[cell] = math.nan
        else:
            raise CellError(cells.index(cell), column, f"{quoted(cell)} {_problem(found, order)}")
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def _in_years(moment: datetime) -> float:
    """By one division of whole numbers and one addition, which every machine rounds alike."""
    length = timedelta(365 + calendar.isleap(moment.year))
    return moment.year + (moment - datetime(moment.year, 1, 1, tzinfo=UTC)) / length


def _problem(found: Mapping[Order, datetime], order: Order | None) -> str:
    if not found:
        return "is not a date; correct it, or leave the cell empty if it is missing"
    if order:
        return f"is not a date in the column's order, {order}; write it as in 2024-01-31"
    meanings = " or ".join(dict.fromkeys(moment.date().isoformat() for moment in found.values()))
    orders = " or ".join(f'"{each}"' for each in found)
    return (
        f"could be {meanings}, as day and month are ambiguous; write the dates in that form, "
        f"or set the option dates to {orders}"
    )
