"""Telling what a column holds: numbers, categories, free text, or something that a model should not see."""

import math
import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import compress

import numpy as np

from expunge.arrays import Floats
from expunge.features.cells import fold, number
from expunge.features.columns import numbers
from expunge.features.drafting.categories import coded
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Mask, Owners
from expunge.features.text import count_words

# Up to this many different numbers may be the levels of a scale.
FEW = 20
# A column is one of numbers, and any word in it a mistake, when this share of its cells are numbers.
MOSTLY = 0.8
# Free text averages more words than this, which names and most street addresses do not.
_PROSE_WORDS = 4.5

_ID_NAME = re.compile(r"(^|[^a-z])(id|no|nr|number|index|key|mrn|ssn|phone|row)([^a-z]|$)|^unnamed")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"([T ]\d\d?:.*)?"
)

IDS = "it looks like an id or a row number"
DATES = "it holds dates; to use it, turn them into a number such as an age"


class Content(Enum):
    """What a usable column holds."""

    CATEGORIES = auto()
    NUMBERS = auto()
    TEXT = auto()


def content_of(name: str, cells: Sequence[str], owners: Owners) -> Content | str:
    """What the column holds, or the reason to leave it out. Raises `CellError` at a word among numbers."""
    if all(fold(cell) == fold(cells[0]) for cell in set(cells)):
        return "it is the same in every record" if fold(cells[0]) else "it is empty"
    return varied_content_of(name, cells, owners)


def varied_content_of(name: str, cells: Sequence[str], owners: Owners) -> Content | str:
    """The same, but a column is left out only as `IDS` or `DATES`, and not because its cells are alike."""
    parsed = _each(cells, lambda cell: math.inf if (value := number(cell)) is None else value)
    words, numeric = np.isinf(parsed), np.isfinite(parsed)
    if numeric.any() and not words.any():
        if _are_codes(list(compress(cells, numeric)), holders := owners.taken(numeric)):
            return Content.CATEGORIES
        identifies = _identifies(name, parsed[numeric], holders)
        return IDS if identifies else Content.NUMBERS
    noisy, dated = Noisy(owners.count), _each(cells, lambda cell: bool(_DATE.fullmatch(cell)))
    # Where only one or two subjects have a value, the noise alone could make it a date.
    if noisy.any(owners.having(dated > 0)) and _exceeds(dated, MOSTLY, owners, words | numeric):
        return DATES
    _, codes = coded(cells)
    sharing = owners.holders(codes)
    # 0, 1, 2, 3+ are categories. A rare word among numbers, or "unknown" among many, is a mistake. This
    # needs no noise: it gives an error, and so no schema.
    levels, different_words = (len(np.unique(codes[rows])) for rows in (numeric, words))
    graded = levels <= FEW and (sharing[codes[words]] >= LEAST_SUBJECTS).all()
    mostly = numeric.sum() >= MOSTLY * (numeric | words).sum() or (levels > FEW and different_words <= 3)
    if numeric.any() and mostly and not graded:
        numbers(name, cells)
    shared = np.array([count >= LEAST_SUBJECTS and count >= noisy.threshold() for count in sharing.tolist()])
    rare = words & ~shared[codes]
    if owners.having(rare) < noisy.threshold():
        return Content.CATEGORIES
    # Beyond twice the limit, a longer text says no more. So one long text cannot outweigh the others.
    lengths = _each(cells, lambda cell: min(1, count_words(cell) / (2 * _PROSE_WORDS)))
    prose = _exceeds(rare.astype(float), 0.5, owners, words) and _exceeds(lengths, 0.5, owners, rare)
    return Content.TEXT if prose else Content.CATEGORIES


def _each(cells: Sequence[str], measure: Callable[[str], float]) -> Floats:
    measured = {cell: measure(cell) for cell in set(cells)}
    return np.fromiter(map(measured.__getitem__, cells), np.float64, len(cells))


def _exceeds(values: Floats, mean: float, owners: Owners, rows: Mask) -> bool:
    """Whether these rows' values, which lie between 0 and 1, average more than `mean` over their subjects."""
    among = owners.taken(rows)
    return among.count > 0 and Noisy(among.count).about(among.total(values[rows] - mean)) > 0


def _are_codes(cells: Sequence[str], owners: Owners) -> bool:
    """Whether these are digits of one length, some with a leading zero, as postcodes are."""
    if not any(cell.startswith("0") and cell.isdigit() for cell in set(cells)):
        return False
    noisy, lengths = Noisy(owners.count), _each(cells, lambda cell: len(cell) * cell.isdigit())
    padded = (lengths > 1) & (_each(cells, lambda cell: cell.startswith("0")) > 0)
    return any(
        not noisy.any(owners.having(lengths != length))
        and noisy.any(owners.having(padded & (lengths == length)))
        for length in np.unique(lengths[padded])
    )


def _identifies(name: str, values: Floats, owners: Owners) -> bool:
    """Whether subjects do not share these whole numbers, and the name or an unbroken count says why."""
    noisy, (distinct, codes) = Noisy(owners.count), np.unique(values, return_inverse=True)
    # Of those who share a value, all but one are counted, so that a subject who leaves takes only one away.
    first = np.full(len(distinct), owners.count)
    np.minimum.at(first, codes, owners.numbers)
    if noisy.any(owners.having((values % 1 != 0) | (owners.numbers != first[codes]))):
        return False
    if _ID_NAME.search(fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))):
        return True
    followed = np.isin(values + 1, distinct).astype(float)
    many = owners.count >= noisy.threshold(2 * LEAST_SUBJECTS)
    return many and noisy.about(owners.total(followed - MOSTLY)) > 0
