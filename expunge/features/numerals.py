"""Numbers as people write them (1.234,5 or $1,200 or 12 %), rewritten with a plain decimal point."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal

from expunge.features.cells import NO_NUMBER, CellError, Native, narrow, number, quoted
from expunge.features.drafting.shares import MOSTLY

_DRESSED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−]?)[$€£¥₹]?\s?(?P<inner>[-−]?)(?P<digits>[0-9.,][0-9.,'’\s]{0,40}?)"
    r"(?P<power>[eE][-+]?[0-9]{1,3})?\s?(?P<unit>[$€£¥₹%]?)(?(open)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}'’\s])(?:[0-9]{{2,3}}(?P=gap))*[0-9]{{3}})"
        rf"(?:[{mark}](?P<part>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
# Most cells with a point are plain already. With three digits after it, it might mark thousands.
_ONLY_WITH_A_POINT = re.compile(r"-?(?:0\.[0-9]{1,20}|[0-9]{1,19}\.(?:[0-9]{1,2}|[0-9]{4,20}))")

Readings = dict[str, tuple[str | None, str | None]]
"""For each cell of a column, its plain form if the decimal mark is a point, and if it is a comma."""


def plain_numbers(
    columns: Mapping[str, Sequence[str]], decimal: str | None, separator: str | None
) -> dict[str, list[str]]:
    """The columns with their numbers rewritten. Stray words are left for the schema to refuse."""
    readings = {
        name: {cell: _read(cell) for cell in {c for c in cells if not isinstance(c, Native)}}
        for name, cells in columns.items()
    }
    shown = {name: _marks(found) for name, found in readings.items() if _numeric(columns[name], found)}
    in_file = set[str]().union(*shown.values())
    rewritten = {}
    for name, cells in columns.items():
        pairs = readings[name].items()
        if name in shown:
            marks = {decimal} if decimal else shown[name] or in_file
            if len(marks) != 1:
                _refuse_doubt(name, cells, readings[name], marks, separator)
            plain = {cell: text for cell, pair in pairs if (text := pair[marks == {","}]) is not None}
        else:
            # A category such as 5% must read the same here as in a file where it stands alone.
            plain = {cell: point for cell, (point, comma) in pairs if point and point == comma}
        rewritten[name] = [str(cell) if isinstance(cell, Native) else plain.get(cell, cell) for cell in cells]
    return rewritten


def plain_number(cell: str) -> str:
    """One cell by itself: rewritten if it is a number with no decimal comma, and otherwise as it is."""
    return _read(cell)[0] or cell


def _numeric(cells: Sequence[str], readings: Readings) -> bool:
    counts = Counter(cells)
    words = sum(counts[cell] for cell, pair in readings.items() if pair == (None, None))
    present = len(cells) - sum(counts[cell] for cell, pair in readings.items() if pair == ("", ""))
    return present > words and present - words >= MOSTLY * present


def _read(cell: str) -> tuple[str | None, str | None]:
    if cell.isascii() and cell.isdigit():
        return cell, cell
    if _ONLY_WITH_A_POINT.fullmatch(cell):
        return cell, None
    if cell.lower() in NO_NUMBER:
        return "", ""
    found = _DRESSED.fullmatch(narrow(cell))
    return (_plain(found, "."), _plain(found, ",")) if found else (None, None)


def _plain(found: re.Match[str], mark: str) -> str | None:
    digits = _DIGITS[mark].fullmatch(found["digits"])
    if not digits or not (digits["whole"] or digits["part"]):
        return None
    negative = found["open"] or found["inner"] or found["sign"] in ("-", "−")
    text = ("-" if negative else "") + re.sub(r"[^0-9]", "", digits["whole"])
    text += (f".{digits['part']}" if digits["part"] else "") + (found["power"] or "")
    # A spreadsheet stores 12% as 0.12, and its CSV export must read the same.
    return f"{Decimal(text).scaleb(-2):f}" if found["unit"] == "%" else text


def _marks(readings: Readings) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    return {
        "," if point is None else "."
        for point, comma in readings.values()
        if (point is None) != (comma is None)
    }


def _refuse_doubt(
    name: str, cells: Sequence[str], readings: Readings, marks: set[str], separator: str | None
) -> None:
    """With no one mark in evidence, accept only cells that a decimal point explains beyond doubt."""
    doubtful = {
        cell
        for cell, (point, comma) in readings.items()
        if comma is not None and point != comma and (number(cell) is None or separator == ";" or "," in marks)
    }
    for index, cell in enumerate(cells if doubtful else ()):
        if cell in doubtful and not isinstance(cell, Native):
            point, comma = readings[cell]
            fault = (
                f"could be {point} or {comma}" if point else "has a decimal comma, and other cells a point"
            )
            raise CellError(index, name, f'{quoted(cell)} {fault}; set the option decimal to "." or ","')
