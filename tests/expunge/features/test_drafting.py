import numpy as np
import pytest

from expunge import limits
from expunge.errors import InputError, Reason
from expunge.features.drafting import draft_schema

AGES = [20 + i * 7 % 50 for i in range(200)]


def draft(subjects=None, **columns):
    records = [dict(zip(columns, map(str, row), strict=True)) for row in zip(*columns.values(), strict=True)]
    return draft_schema(records, subjects or [str(i) for i in range(len(records))], list(columns))


def test_a_category_needs_ten_subjects_not_ten_records():
    cells = ["common", "usual"] * 20 + ["nine"] * 9 + ["mine"] * 50
    for _ in range(50):
        (column,) = draft([*map(str, range(49)), *["x"] * 50], c=cells).schema.columns
        assert column.values == ("common", "usual")


def test_one_subjects_outliers_do_not_move_the_bounds():
    subjects = [*map(str, range(200)), *["x"] * 40]
    (column,) = draft(subjects, age=AGES + [987654, -4321] * 20).schema.columns
    assert 20 <= column.low <= 25 and 65 <= column.high <= 70


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", range(200), "id"),
        ("patientId", [i * 7919 for i in range(200)], "id"),
        ("email", [f"p{i}@example.org" for i in range(200)], "email addresses"),
        ("same", ["a", "A"] * 100, "same in every"),
        ("blank", [""] * 200, "empty"),
        ("rare", [1] + [0] * 199, "all but a few"),
        ("sparse", [1, 2, 3] + [""] * 197, "too few subjects"),
        ("note", ["a long note about one person, and nobody else"] + [""] * 199, "shared by enough"),
    ],
)
def test_unusable_columns_are_left_out(name, cells, reason):
    for _ in range(10):
        result = draft(age=AGES, **{name: cells})
        assert reason in result.left_out[name]
        assert [column.name for column in result.schema.columns] == ["age"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([i * 7919 for i in range(200)], "number"),
        (["007", *AGES[1:]], "number"),
        (["01234", "98765"] * 100, "category"),
        (([0, 1, 2] * 3 + ["3+"]) * 20, "category"),
        (["None", "mild"] * 100, "category"),
        (["I do not know how to answer", "it was much as I had hoped"] * 100, "category"),
        ([f"the patient came in {i} times this year" for i in range(200)], "text"),
    ],
)
def test_the_type_of_a_column(cells, expected):
    assert draft(x=cells).schema.columns[0].type == expected


@pytest.mark.parametrize("words", [1, 70])
def test_a_stray_word_does_not_make_a_category(words):
    with pytest.raises(InputError, match="record 101, column 'age': 'old' is not a number"):
        draft(age=AGES[:100] + ["old"] * words + AGES[100 + words :])


def test_nothing_usable_says_why():
    with pytest.raises(InputError, match="age: too few subjects"):
        draft(age=[1, 2, 3])


def test_a_wide_table_is_coarsened_and_then_refused(monkeypatch):
    monkeypatch.setattr(limits, "FEATURES", 40)
    values = np.random.default_rng(0).random((13, 1_200)).round(3)
    assert draft(**{f"x{i}": column for i, column in enumerate(values)}).schema.layout.width == 39
    with pytest.raises(InputError, match=r"41 features.*'town'") as caught:
        draft(town=[f"t{i // 30}" for i in range(1_230)])
    assert caught.value.reason is Reason.TOO_LARGE
