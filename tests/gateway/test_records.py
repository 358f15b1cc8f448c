"""JSON records are encoded as the same cells of a file are."""

import numpy as np
import pytest

from expunge.data.options import ReadOptions
from expunge.data.tables import read_table
from expunge.features.schema import Schema
from expunge_gateway.records import encode_each
from expunge_gateway.refusals import Refusal

SCHEMA = Schema.model_validate(
    {
        "version": 4,
        "columns": [
            {"type": "number", "name": "price", "low": 0, "high": 2_000},
            {"type": "number", "name": "member", "low": 0, "high": 1},
            {"type": "category", "name": "floor", "values": ["1", "2", "roof"]},
            {"type": "date", "name": "joined", "low": 2020, "high": 2030, "order": "dmy"},
        ],
    }
)
RECORD = {"price": 1.234, "member": True, "floor": 2.0, "joined": "2024-03-01"}


def test_numbers_truths_and_dates_are_read_as_in_a_file(tmp_path):
    (path := tmp_path / "same.csv").write_text(
        "price;member;floor;joined\n1,234;yes;2;03/01/2024\n1.234;0;NA;\n"
    )
    options = ReadOptions(decimal=",", dates="mdy")
    records = [RECORD, {"price": "1.234", "member": False, "floor": None, "joined": None}]
    expected = read_table(path, label=None, options=options).encode(SCHEMA)
    both, one = encode_each([records, [RECORD | {"joined": "03/01/2024"}]], SCHEMA, options)
    np.testing.assert_array_equal(both, expected)
    np.testing.assert_array_equal(one, expected[:1])


def test_calls_that_arrive_together_are_encoded_as_they_would_be_alone():
    cells = [{"price": "1,5"}, {"price": "1.5"}, {"member": "yes"}, {"member": 0.5}, {"joined": "12/31/2024"}]
    calls = [[RECORD | each] for each in (*cells, {"joined": "01/02/2024"})]
    for call, together in zip(calls, encode_each(calls, SCHEMA, None), strict=True):
        assert isinstance(together, np.ndarray)
        np.testing.assert_array_equal(together, encode_each([call], SCHEMA, None)[0])


@pytest.mark.parametrize(
    ("records", "field"),
    [
        ([RECORD, RECORD | {"joined": "soon"}], "records[1].joined"),
        ([RECORD | {"floor": "first"}] * 12, "records"),
    ],
)
def test_what_is_not_recognised_is_named(records, field):
    good, refused = encode_each([[RECORD], records], SCHEMA, None)
    assert (good.shape, type(refused), refused.field) == ((1, SCHEMA.layout.width), Refusal, field)
