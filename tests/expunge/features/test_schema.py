import tomllib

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


def test_an_absent_column_is_not_a_missing_value():
    with pytest.raises(InputError, match="record 1, column 'city'"):
        SCHEMA.encode([{"age": "3"}])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([{"type": "number", "low": 1, "high": 1}], "low must be below high"),
        ([{"type": "number", "low": 0, "high": 1, "bnis": 3}], "bnis"),
        ([{"type": "category", "values": ["a", "A"]}], "must differ"),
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
