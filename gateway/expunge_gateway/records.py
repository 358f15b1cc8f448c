"""Encoding JSON records as the rows of a CSV file would be."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from expunge.arrays import Encoded
from expunge.data.options import ReadOptions
from expunge.data.tables import column_table
from expunge.errors import InputError
from expunge.features.cells import CellError, Native, Record
from expunge.features.names import find_column
from expunge.features.new_data import refuse_unrecognised
from expunge.features.schema import Schema
from expunge_gateway.refusals import bad_field

T = TypeVar("T")
Value = str | bool | int | float | None


def encode_each(
    calls: Sequence[Sequence[Mapping[str, Value]]], schema: Schema, options: ReadOptions | None
) -> list[Encoded | Exception]:
    """Each call's encoded records, or its error. A `Refusal` names the field.

    Each call is read by itself. Encoding goes row by row and costs most, so it is done once for all.
    """
    read = [_or_error(partial(_read, records, schema, options)) for records in calls]
    rows = [row for each in read if not isinstance(each, Exception) for row in each]
    together = _or_error(partial(schema.encode, rows))
    outcomes, start = list[Encoded | Exception](), 0
    for each in read:
        if isinstance(each, Exception):
            outcomes.append(each)
        elif isinstance(together, Exception):
            outcomes.append(_or_error(partial(schema.encode, each)))
        else:
            outcomes.append(together[start : start + len(each)])
            start += len(each)
    return outcomes


def _read(
    records: Sequence[Mapping[str, Value]], schema: Schema, options: ReadOptions | None
) -> list[Record]:
    """Each record needs every column of the schema, and may have others."""
    names = [column.name for column in schema.columns]
    columns = {name: [_cell(record, name, place) for place, record in enumerate(records)] for name in names}
    table = column_table("the call", columns, list(range(len(records))), options or ReadOptions())
    refuse_unrecognised(schema, table.records)
    return table.with_dates_for(schema).records


def _or_error(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except InputError as error:
        # A table words a cell's error by file and row, in place of the one that it caught.
        if isinstance(cell := error if isinstance(error, CellError) else error.__context__, CellError):
            return bad_field(f"records[{cell.index}].{cell.column}", cell.problem)
        return bad_field("records", error.message.removeprefix("the call: "))
    except Exception as error:
        return error


def _cell(record: Mapping[str, Value], name: str, place: int) -> str:
    try:
        value = record[name] if name in record else record[find_column(name, list(record))]
    except InputError:
        raise bad_field(f"records[{place}].{name}", "it is required; give null if it is missing") from None
    if isinstance(value, float):
        # Its point is a decimal point, whatever the options say of text.
        return Native(value)
    return "" if value is None else str(value).strip()
