import tomllib
from hashlib import sha256

import numpy as np
import pytest
import tomli_w
from pydantic import ValidationError

from expunge.arrays import UNIT
from expunge.errors import InputError
from expunge.features.columns import CategoryColumn, NumberColumn
from expunge.features.images import ImageColumn, cell_of
from expunge.features.schema import Schema
from expunge.features.text import TextColumn, tokens

SCHEMA = Schema(
    columns=(
        NumberColumn(name="age", low=-5, high=35, bins=4),
        CategoryColumn(name="city", values=("Zürich", "New York", "1")),
        TextColumn(name="note", buckets=32, cap=4),
        ImageColumn(name="scan", height=13, width=11, filters=3, pool=2),
    )
)


def records(count):
    rng = np.random.default_rng(0)
    return [
        {
            "age": "" if i % 7 == 0 else str(rng.normal(15, 20)),
            "city": str(rng.choice(["zürich", "New York", "Oslo", ""])),
            "note": " ".join(rng.choice(["win", "cash", "now", "£", "12345"], i % 9)),
            "scan": cell_of(rng.integers(0, 256, (13, 11), dtype=np.uint8)),
        }
        for i in range(count)
    ]


def test_a_record_encodes_the_same_alone_and_in_a_batch():
    batch = records(400)
    encoded = SCHEMA.encode(batch)
    SCHEMA.layout.check(encoded)
    assert encoded.dtype == np.int16
    assert np.array_equal(encoded, np.vstack([SCHEMA.encode([record]) for record in batch]))
    assert SCHEMA.encode([]).shape == (0, SCHEMA.layout.width)


def test_a_schema_survives_toml():
    text = tomli_w.dumps(SCHEMA.model_dump(mode="json", exclude_none=True))
    assert Schema.model_validate(tomllib.loads(text)) == SCHEMA
    assert SCHEMA.describe()[0] == "age: a number from -5 to 35, in 4 bins"


def test_numbers_match_linear_interpolation():
    values = np.r_[np.random.default_rng(1).uniform(-20, 50, 500), -5, 5, 35, 1e308, -1e308]
    encoded = SCHEMA.columns[0].encode([*map(str, values), "", "None"])
    hats = np.stack([np.interp(values, np.linspace(-5, 35, 5), knot) for knot in np.eye(5)], axis=1)
    assert np.abs(encoded[:-2, :-1] - hats * UNIT).max() <= 0.5 + 1e-9
    assert encoded[-2:].tolist() == [[0, 0, 0, 0, 0, UNIT]] * 2


@pytest.mark.parametrize("word", ["forty", "inf", "1e999", "1_000", "1,5"])
def test_a_word_among_numbers_is_refused(word):
    with pytest.raises(InputError, match=r"record 2, column 'age': .* is not a number"):
        SCHEMA.columns[0].encode(["1", word])


def test_categories_ignore_case_spacing_and_composition():
    encoded = SCHEMA.columns[1].encode([" ZU\u0308RICH ", "new  york", "1.0", "Oslo", ""])
    assert encoded.argmax(axis=1).tolist() == [0, 1, 2, 3, 3]


def test_uneven_knots_interpolate_and_a_missing_value_can_stand_for_a_number():
    column = NumberColumn(name="x", low=0, high=100, bins=3, knots=(1, 30), missing=30)
    values = np.r_[np.random.default_rng(1).uniform(-20, 120, 500), 0, 0.5, 1, 30, 100]
    hats = np.stack([np.interp(values, [0, 1, 30, 100], knot) for knot in np.eye(5, 4)], axis=1)
    assert np.abs(column.encode(list(map(str, values))) - hats * UNIT).max() <= 0.5 + 1e-9
    assert column.encode(["", "30"]).tolist() == [[0, 0, UNIT, 0, 0]] * 2


def test_anything_else_can_take_a_values_slot():
    column = CategoryColumn(name="c", values=("a", "b"), other="b")
    assert column.encode(["a", "b", "c", ""]).tolist() == [[UNIT, 0], *[[0, UNIT]] * 3]


def test_version_1_means_what_it_meant_and_has_no_later_settings():
    stored = SCHEMA.model_dump(exclude_none=True) | {"version": 1}
    assert np.array_equal(Schema.model_validate(stored).encode(records(20)), SCHEMA.encode(records(20)))
    with pytest.raises(ValidationError, match="other needs version = 2"):
        Schema(version=1, columns=(CategoryColumn(name="c", values=("a",), other="a"),))


def test_the_digest_is_of_the_documented_text():
    text = '[{"bins":1,"high":90.0,"low":10.0,"name":"\\u00e5r","type":"number"}]'
    column = {"type": "number", "name": "år", "low": 10, "high": 90}
    for rest in ({}, {"version": 1}, {"drafted_from_subjects": True}):
        assert Schema.model_validate({"columns": [column]} | rest).digest == sha256(text.encode()).hexdigest()
    changes = [{}, {"high": 91}, {"bins": 2}, {"missing": 10}, {"name": "x"}]
    assert len({Schema.model_validate({"columns": [column | change]}).digest for change in changes}) == 5


def test_an_absent_column_is_not_a_missing_value():
    with pytest.raises(InputError, match="record 1, column 'city'"):
        SCHEMA.encode([{"age": "3"}])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([{"type": "number", "low": 1, "high": 1}], "low must be below high"),
        ([{"type": "number", "low": 0, "high": 1, "bnis": 3}], "bnis"),
        ([{"type": "category", "values": ["a", "A"]}], "must differ"),
        ([{"type": "category", "values": ["a"], "other": "b"}], "one of the values"),
        ([{"type": "number", "low": 0, "high": 1, "knots": [0.5]}], "bins - 1 rising"),
        ([{"type": "number", "low": 0, "high": 1, "bins": 2, "knots": [1]}], "bins - 1 rising"),
        ([{"type": "text"}, {"type": "text", "name": "X"}], "declared twice"),
        ([{"type": "image", "height": 100, "width": 100}], "limit is 4,096"),
        ([{"type": "image", "height": 6, "width": 6, "filters": 2}], "8 or more pixels"),
    ],
)
def test_unusable_schemas_are_refused(columns, cause):
    with pytest.raises(ValidationError, match=cause):
        Schema.model_validate({"columns": [{"name": "x"} | column for column in columns]})


def test_text_is_counted_in_the_bucket_of_its_crc():
    assert tokens("Call 08001 NOW, £5 你好") == ["call", "00000", "now", ",", "£", "5", "你", "好"]
    encoded = TextColumn(name="t", buckets=100, cap=4).encode(["a A", "a " * 9, ""])
    assert encoded[:, 0xE8B7BE43 % 100].tolist() == encoded.sum(axis=1).tolist() == [UNIT // 2, UNIT, 0]
