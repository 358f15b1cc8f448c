"""A date encodes the same however it is written, and is refused where it could be two dates."""

import time
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from expunge.data.tables import ReadOptions, read_table
from expunge.errors import InputError
from expunge.features.columns import NumberColumn
from expunge.features.dates import DateColumn
from expunge.features.schema import Schema

COLUMN = DateColumn(name="signed", low=2020, high=2025, bins=5)
DAYS = [date(1990, 1, 1) + timedelta(day * 7919 % 11_000) for day in range(300)]


def table(tmp_path, cells, name="signed", **options):
    rows = [f'"{cell}",{row * 7 % 50}' for row, cell in enumerate(cells)]
    (tmp_path / "t.csv").write_text("\n".join([f"{name},age", *rows]))
    return read_table(tmp_path / "t.csv", label=None, options=ReadOptions(**options))


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        *((cell, 0) for cell in ("2024-03-15", "2024/3/15", "2024.03.15", "20240315", "2024年3月15日")),
        *((cell, 0) for cell in ("15/03/2024", "3/15/2024", "15.3.2024", "15-Mar-24", "15MAR2024")),
        *((cell, 0) for cell in ("March 15, 2024", "Fri, 15 Mar 2024", "15th of March 2024", "2024-Mar-15")),
        *((cell, 18) for cell in ("2024-03-15 18:00", "2024-03-15T18:00:00.000Z", "3/15/2024 6:00 PM")),
        *((cell, 18) for cell in ("2024-03-15T23:30:00+05:30", "2024-03-15 13:00:00 -0500")),
        ("3/15/2024 12:00 AM", 0),
        ("45366.75", 18),
        *((cell, -14 * 24) for cell in ("2024-03", "Mar 2024", "03/2024")),
    ],
)
def test_a_date_is_its_share_of_the_year(cell, hours):
    # 15 March is 74 days into a leap year.
    assert COLUMN.parse([cell])[0] == pytest.approx(2024 + (74 + hours / 24) / 366, abs=1e-11)


def test_it_encodes_as_that_number_does_in_every_time_zone(monkeypatch):
    expected = NumberColumn(name="signed", low=2020, high=2025, bins=5).encode(["2023.5", "", "", "1999"])
    try:
        for zone in ("UTC0", "XYZ-14", "EST5EDT"):
            monkeypatch.setenv("TZ", zone)
            time.tzset()
            assert (COLUMN.encode(["2023-07-02 12:00", "", "NaT", "1999-01-01"]) == expected).all()
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize(
    "cell", ["2023-02-29", "13/13/2024", "soon", "450", "2024-03-15 25:00", "0001-01-01T00:00+01:00"]
)
def test_what_is_no_date_is_refused(cell):
    with pytest.raises(InputError, match=r"record 2, column 'signed': .* is not a date"):
        COLUMN.encode(["2024-01-01", cell])


def test_a_date_needs_version_4():
    with pytest.raises(ValueError, match="a date needs version = 4"):
        Schema(version=3, columns=(COLUMN,))


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y %H:%M", "%y/%m/%d", "%d %b %Y", "%B %d, %Y"]
)
def test_a_drafted_column_reads_each_record_alone_as_its_iso_date(tmp_path, form):
    written = table(tmp_path, [day.strftime(form) for day in DAYS])
    schema = Schema.model_validate_json(written.draft().schema.model_dump_json())
    assert (schema.columns[0].type, schema.version) == ("date", 4)
    expected = table(tmp_path, DAYS).encode(schema)
    assert len(np.unique(expected, axis=0)) > 250
    assert (np.vstack([schema.encode([record]) for record in written.records]) == expected).all()


def test_a_birth_with_a_two_digit_year_is_in_the_past(tmp_path):
    births = [f"13/06/{year % 100:02}" for year in range(1940, 2000)] * 5
    column = table(tmp_path, births, "date_of_birth").draft().schema.columns[0]
    assert column.parse(["13/06/41", "13/06/99"]).astype(int).tolist() == [1941, 1999]


def test_an_ambiguous_column_is_an_error_until_the_option_or_another_column_decides(tmp_path):
    firsts = [day.strftime("01/%m/%Y") for day in DAYS]
    with pytest.raises(InputError, match=r"row 3, .*could be 2011-09-01 or 2011-01-09.*option dates"):
        table(tmp_path, firsts).draft()
    assert table(tmp_path, firsts, dates="dmy").draft().schema.columns[0].order == "dmy"
    assert table(tmp_path, firsts).draft(["signed"]).left_out == {"signed": "it was skipped"}
    (tmp_path / "t.csv").write_text("a,b\n01/02/2024,02/13/2024\n")
    assert read_table(tmp_path / "t.csv", label=None).orders == {"a": "mdy", "b": "mdy"}


def test_both_orders_in_one_column_are_an_error(tmp_path):
    with pytest.raises(InputError, match="could be"):
        table(tmp_path, [day.strftime("%d/%m/%Y") for day in DAYS] + ["12/31/2000"]).draft()


def test_a_file_in_another_order_than_the_schemas_is_read_in_its_own(tmp_path):
    schema = table(tmp_path, [day.strftime("%d/%m/%Y") for day in DAYS]).draft().schema
    american = table(tmp_path, [day.strftime("%m/%d/%Y") for day in DAYS])
    expected = table(tmp_path, DAYS).encode(schema)
    assert (american.encode(schema) == expected).all()
    assert (schema.encode(american.with_dates_for(schema).records) == expected).all()
    with pytest.raises(InputError, match="not a date in the column's order"):
        schema.encode(american.records)


def test_one_persons_way_of_writing_seldom_reaches_the_schema(tmp_path):
    people = table(tmp_path, [*DAYS, "31/01/2000"])
    assert sum(people.draft().schema.columns[0].order is not None for _ in range(20)) < 10


def test_digits_are_a_date_by_the_columns_name_or_its_given_type(tmp_path):
    def drafted(name, **types):
        digits = table(tmp_path, [day.strftime("%Y%m%d") for day in DAYS], name)
        return digits.draft(types=types).schema.columns[0].type

    assert [drafted("SignupDate"), drafted("x"), drafted("x", x="date")] == ["date", "number", "date"]


def test_workbooks_and_parquet_files_hold_dates(tmp_path):
    schema = (plain := table(tmp_path, DAYS)).draft(["age"]).schema
    book = openpyxl.Workbook()
    for row in [["signed", "age"], *([day, 1] for day in DAYS)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    moments = pd.to_datetime(DAYS, utc=True).tz_convert("-09:00")
    pd.DataFrame({"signed": moments}).to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        assert (read_table(tmp_path / name, label=None).encode(schema) == plain.encode(schema)).all()
