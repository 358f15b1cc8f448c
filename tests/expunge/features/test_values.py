"""Reading an encoded cell back. What it says must be true of the cell that was encoded."""

import re
from datetime import date, timedelta

import numpy as np
import pytest

from expunge.features.columns import CategoryColumn, NumberColumn
from expunge.features.dates import DateColumn
from expunge.features.images import ImageColumn, cell_of
from expunge.features.text import TextColumn
from expunge.features.values import Value


def back(column, cell):
    return column.decode(column.encode([cell])[0])


def bounds(doubt):
    """The two ends as text, with None for an open one."""
    found = re.fullmatch(r"(?:from (\S+) to (\S+)|(\S+) or more|(\S+) or less)", doubt)
    return found[1] or found[3], found[2] or found[4]


@pytest.mark.parametrize(
    "column",
    [
        NumberColumn(name="x", low=0, high=100),
        NumberColumn(name="x", low=-3e-7, high=5e-6, bins=7),
        NumberColumn(name="x", low=-5, high=1e9, bins=4, knots=(0, 2, 1_000)),
        NumberColumn(name="x", low=1.7e9, high=1.7e9 + 50, bins=2),
    ],
)
def test_a_number_lies_in_its_range_and_its_value_encodes_the_same(column):
    rng, width = np.random.default_rng(0), column.high - column.low
    for number in (column.low + width * rng.uniform(-0.1, 1.05, 150) ** rng.choice([1, 15], 150)).tolist():
        found = back(column, repr(number))
        low, high = bounds(found.doubt)
        assert float(low or "-inf") <= number <= float(high or "inf")
        assert np.array_equal(*column.encode([repr(found.value), repr(number)]))
        assert not (low and high) or float(high) - float(low) < 1.3 * width / 1024


def test_whole_numbers_come_back_whole_and_a_missing_one_is_told():
    column = NumberColumn(name="age", low=17, high=90, bins=2, knots=(37,))
    assert [back(column, str(age)).value for age in range(17, 91)] == list(range(17, 91))
    assert back(column, "") == Value(None)
    filled = column.model_copy(update={"missing": 40})
    assert back(filled, "").doubt.endswith(", or missing") and "missing" not in back(filled, "41").doubt


def test_a_date_lies_in_its_range():
    column = DateColumn(name="born", low=1940, high=2010, bins=3)
    for day in (date(1939, 6, 1) + timedelta(131 * step) for step in range(200)):
        found = back(column, day.isoformat())
        low, high = bounds(found.doubt)
        assert (low or "0") <= day.isoformat() <= (high or "9") and (low or "0") <= found.value <= (
            high or "9"
        )


def test_a_category_is_exact_only_if_nothing_else_shares_its_slot():
    column = CategoryColumn(name="c", values=("Red", "Blue"))
    assert back(column, "red") == Value("Red")
    assert back(column, "green").value is None and back(column, "green").doubt
    shared = column.model_copy(update={"other": "Blue"})
    assert back(shared, "green") == back(shared, "blue") != Value("Blue") and not back(shared, "red").doubt
    assert back(CategoryColumn(name="c", values=("4",), leading=1), "428").doubt


def test_pixels_come_back_and_text_does_not():
    cell = cell_of(np.arange(256, dtype=np.uint8).reshape(16, 16))
    column = ImageColumn(name="i", height=16, width=16)
    assert back(column, cell) == Value(cell)
    assert back(column.model_copy(update={"shrink": 2}), cell).doubt == "shrunk to 8 × 8"
    assert back(column.model_copy(update={"filters": 2}), cell).value is None
    text = back(TextColumn(name="t", buckets=64), "two words")
    assert (text.value, sum(text.features)) == (None, 2) and "cannot be read back" in text.doubt
