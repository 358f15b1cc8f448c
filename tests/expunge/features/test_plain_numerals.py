"""A cell that is plain already is read by a shorter way, to the same result."""

import re
from itertools import product

from expunge.features import numerals


def test_the_short_way_reads_a_cell_as_the_long_way_does(monkeypatch):
    runs = ["", "0", "00", "7", "012", "120", "1234", "9" * 19, "9" * 20, "9" * 21, "1.234"]
    cells = [f"{sign}{whole}.{part}" for sign, whole, part in product(("", "-", "+"), runs, runs)]
    assert sum(bool(numerals._ONLY_WITH_A_POINT.fullmatch(cell)) for cell in cells) > 50
    quickly = list(map(numerals._read, cells))
    monkeypatch.setattr(numerals, "_ONLY_WITH_A_POINT", re.compile("(?!)"))
    assert quickly == list(map(numerals._read, cells))
