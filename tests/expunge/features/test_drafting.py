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
    cells = ["common"] * 10 + ["nine"] * 9 + ["mine"] * 50
    assert draft([*map(str, range(19)), *["x"] * 50], c=cells).schema.columns[0].values == ("common",)


def test_one_subjects_outliers_do_not_move_the_bounds():
    subjects = [*map(str, range(200)), *["x"] * 40]
    usual = draft(subjects, age=AGES + [45] * 40).schema
    assert draft(subjects, age=AGES + [987654, -4321] * 20).schema == usual
    assert (usual.columns[0].low, usual.columns[0].high) == (20, 70)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", range(200), "id"),
        ("patientId", [i * 7919 for i in range(200)], "id"),
        ("email", [f"p{i}@example.org" for i in range(200)], "shared by 10"),
        ("same", ["a", "A"] * 100, "same in every"),
        ("blank", [""] * 200, "empty"),
        ("rare", [1] + [0] * 199, "all but a few"),
        ("sparse", [1, 2, 3] + [""] * 197, "fewer than 10"),
        ("born", ["1990-01-02", "1985-12-30"] * 100, "dates"),
    ],
)
def test_unusable_columns_are_left_out(name, cells, reason):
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
    with pytest.raises(InputError, match="age: fewer than 10 subjects"):
        draft(age=[1, 2, 3])


def test_a_wide_table_is_coarsened_and_then_refused():
    values = np.random.default_rng(0).random(12).round(3)
    assert draft(**{f"x{i}": values for i in range(1300)}).schema.layout.width == 3900 <= limits.FEATURES
    with pytest.raises(InputError, match=r"5,001 features.*'town'") as caught:
        draft(town=[f"t{i // 10}" for i in range(50_000)])
    assert caught.value.reason is Reason.TOO_LARGE
