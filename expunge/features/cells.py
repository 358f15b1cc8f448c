"""The canonical text of a cell: what counts as a number, and when two spellings are the same."""

import datetime
import math
import re
import reprlib
import unicodedata

from expunge.errors import InputError

Record = dict[str, str]
"""A cell's text by column name. Numbers have a decimal point, and "" is a missing value."""

# In any column of a table, these mean "missing".
MISSING = frozenset({"?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
# Among numbers these can only mean "missing". Among categories some of them are real values.
NO_NUMBER = frozenset({"", "?", "-", "--", "–", "—", ".", "na", "n/a", "nan", "none", "null", "missing"})

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


class Native(str):
    """The text of a number that was stored as a number, so its point is a decimal point."""


class CellError(InputError):
    """A fault in one cell. A caller that knows the record's file and row can name them instead."""

    def __init__(self, index: int, column: str, problem: str) -> None:
        super().__init__(f"record {index + 1}, column {column!r}: {problem}")
        self.index, self.column, self.problem = index, column, problem


def narrow(text: str) -> str:
    """The text with full-width letters and digits as ordinary ones."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def fold(text: str) -> str:
    """The form in which names and categories are compared: no case, spacing, or ".0" after a whole number."""
    plain = text if text.isascii() else unicodedata.normalize("NFC", narrow(text))
    folded = " ".join(plain.casefold().split())
    return whole[1] if folded.endswith("0") and (whole := _WHOLE.fullmatch(folded)) else folded


def number(cell: str) -> float | None:
    """The cell's value: NaN if it is missing, and None if it is not a finite number."""
    cell = cell.strip()
    if _NUMBER.fullmatch(cell):
        return value if math.isfinite(value := float(cell)) else None
    return math.nan if cell.lower() in NO_NUMBER else None


def text_of(value: object) -> str:
    """A typed value, as the text that a clean CSV file would hold."""
    match value:
        case None:
            return ""
        case bytes():
            return value.decode(errors="backslashreplace").strip()
        case float():
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        case datetime.date() | datetime.time():
            return value.isoformat().removesuffix("T00:00:00")
        case _:
            return str(value).strip()


def quoted(cell: str) -> str:
    """A cell as an error message shows it, with a long one cut short."""
    return reprlib.repr(cell)
