"""Writing CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

Cell = str | float | None

# A spreadsheet takes such a cell for a formula, also after spaces, and in the full-width forms.
_FORMULA = re.compile(r"\s*[-=+@－＝＋＠]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def csv_text(rows: Iterable[Iterable[Cell]]) -> str:
    """None is an empty cell. Text that a spreadsheet would run gets an apostrophe in front."""
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: Cell) -> Cell:
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell
