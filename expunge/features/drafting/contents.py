"""Telling what a column holds: numbers, dates, categories, text, or something that a model should not see."""

import math
import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from expunge.arrays import Floats
from expunge.features.cells import CellError, fold, number, quoted
from expunge.features.choices import ColumnType
from expunge.features.columns import numbers
from expunge.features.dates import NO_DATE, readings
from expunge.features.drafting.categories import coded
from expunge.features.drafting.identifiers import (
    IDS,
    are_codes,
    are_padded,
    are_serial,
    identifier_in,
    is_code,
    named_as_codes,
)
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Mask, Owners
from expunge.features.drafting.shares import MOSTLY, each, exceeds
from expunge.features.names import words_of
from expunge.features.text import count_words
from expunge.features.truths import TRUTHS

# Up to this many different numbers may be the levels of a scale.
FEW = 20
# Free text averages more words than this, which names and most street addresses do not.
_PROSE_WORDS = 4.5
# With fewer subjects than this, a code among numbers may be a slip.
_LEAST_CODES = 3
# Such as <5 or 12.5-.
_NEARLY_NUMBER = re.compile(r"\W{0,2}[0-9][0-9.,]*\W{0,2}")
_DATE_NAME = re.compile(
    r"(^| )(date|fecha)( of| de|$)|^date |(?<!candi)(?<!up)(?<!man)(?<!vali)(date|datum)$|"
    r"(^| )(dob|born|birthday|created|updated|signed|joined|hired|opened|closed|seen)( at| on)?$"
)
# In a column with such a name, a number is a date if it falls in these years.
_LIKELY_YEARS = range(1900, 2051)

PERSONAL = "which could identify someone"


def content_of(name: str, cells: Sequence[str], owners: Owners) -> ColumnType | str:
    """What the column holds, or the reason to leave it out. Raises `CellError` at a word among numbers."""
    if all(fold(cell) == fold(cells[0]) for cell in set(cells)):
        return "it is the same in every record" if fold(cells[0]) else "it is empty"
    return varied_content_of(name, cells, owners)


def varied_content_of(name: str, cells: Sequence[str], owners: Owners) -> ColumnType | str:
    """The same, but a column is left out only as `IDS` or as `PERSONAL`, and not because it is constant."""
    parsed = each(cells, lambda cell: math.inf if (value := number(cell)) is None else value)
    words, numeric = np.isinf(parsed), np.isfinite(parsed)
    if _are_dates(name, cells, owners, words, numeric):
        return ColumnType.DATE
    if what := identifier_in(name, cells, owners, words, words | numeric):
        return f"it holds {what}, {PERSONAL}"
    if numeric.any() and not words.any():
        return _content_of_numbers(
            name, list(compress(cells, numeric)), parsed[numeric], owners.taken(numeric)
        )
    if numeric.any() and {fold(cell) for cell in set(compress(cells, words | numeric))} <= TRUTHS.keys():
        digits = exceeds(numeric.astype(float), 0.5, owners, words | numeric)
        return ColumnType.NUMBER if digits else ColumnType.CATEGORY
    noisy, (_, codes) = Noisy(owners.count), coded(cells)
    sharing = owners.holders(codes)
    # 0, 1, 2, 3+ are categories. A rare word among numbers, or "unknown" among many, is a mistake. This
    # needs no noise: it gives an error, and so no schema.
    levels, different_words = (len(np.unique(codes[rows])) for rows in (numeric, words))
    graded = levels <= FEW and (sharing[codes[words]] >= LEAST_SUBJECTS).all()
    nearly = numeric.any() and all(map(_NEARLY_NUMBER.fullmatch, set(compress(cells, words))))
    most = numeric.sum() >= MOSTLY * (numeric | words).sum()
    most = most or (levels > FEW and (different_words <= 3 or nearly))
    if numeric.any() and most and not graded:
        if named_as_codes(name) or owners.having(each(cells, is_code) > 0) >= _LEAST_CODES:
            return ColumnType.CATEGORY
        index = int(words.argmax())
        raise CellError(
            index,
            name,
            f"{quoted(cells[index])} is not a number; correct it, or leave the cell empty if it is missing, "
            'or give the column the type "category"',
        )
    shared = np.array([count >= LEAST_SUBJECTS and count >= noisy.threshold() for count in sharing.tolist()])
    rare = words & ~shared[codes]
    if owners.having(rare) < noisy.threshold():
        return ColumnType.CATEGORY
    # Beyond twice the limit, a longer text says no more. So one long text cannot outweigh the others.
    lengths = each(cells, lambda cell: min(1, count_words(cell) / (2 * _PROSE_WORDS)))
    prose = exceeds(rare.astype(float), 0.5, owners, words) and exceeds(lengths, 0.5, owners, rare)
    return ColumnType.TEXT if prose else ColumnType.CATEGORY


def numbers_to_draft(name: str, cells: Sequence[str]) -> Floats:
    """The cells' values. Where the only numbers are 0 and 1, some may be written as no and yes."""
    others = (value for cell in set(cells) if (value := number(cell)) and not math.isnan(value))
    return numbers(name, cells, truths=all(value == 1 for value in others))


def _are_dates(name: str, cells: Sequence[str], owners: Owners, words: Mask, numeric: Mask) -> bool:
    """A number such as 20240131, or a spreadsheet's 45322, is a date only if the column's name says so."""
    named = bool(_DATE_NAME.search(words_of(name)))
    if not (named or words.any()):
        return False

    def is_date(cell: str) -> bool:
        if (value := number(cell)) is None:
            return bool(readings(cell))
        return (
            named and value >= 10_000 and any(each.year in _LIKELY_YEARS for each in readings(cell).values())
        )

    filled = (words | numeric) & (each(cells, lambda cell: cell.lower() in NO_DATE) == 0)
    return exceeds(each(cells, is_date), MOSTLY, owners, filled)


def _content_of_numbers(name: str, cells: Sequence[str], values: Floats, owners: Owners) -> ColumnType | str:
    if are_serial(name, values, owners):
        return IDS
    codes = are_codes(name, values, owners) or are_padded(cells, owners)
    return ColumnType.CATEGORY if codes else ColumnType.NUMBER
