"""Encoding JSON records as the rows of a CSV file would be."""

from collections.abc import Mapping, Sequence

from expunge.arrays import Encoded
from expunge.data.options import ReadOptions
from expunge.data.tables import column_table
from expunge.errors import InputError
from expunge.features.cells import CellError, Native
from expunge.features.names import find_column
from expunge.features.new_data import refuse_unrecognised
from expunge.features.schema import Schema
from expunge_gateway.refusals import bad_field

Value = str | bool | int | float | None


def encode(records: Sequence[Mapping[str, Value]], schema: Schema, options: ReadOptions | None) -> Encoded:
    """Each record needs every column of the schema, and may have others. A `Refusal` names the field."""
    names = [column.name for column in schema.columns]
    columns = {name: [_cell(record, name, place) for place, record in enumerate(records)] for name in names}
    try:
        table = column_table("the call", columns, list(range(len(records))), options or ReadOptions())
        refuse_unrecognised(schema, table.records)
        return schema.encode(table.with_dates_for(schema).records)
    except InputError as error:
        # A table words a cell's error by file and row, in place of the one that it caught.
        if isinstance(cell := error if isinstance(error, CellError) else error.__context__, CellError):
            raise bad_field(f"records[{cell.index}].{cell.column}", cell.problem) from None
        raise bad_field("records", error.message.removeprefix("the call: ")) from None


def _cell(record: Mapping[str, Value], name: str, place: int) -> str:
    try:
        value = record[name] if name in record else record[find_column(name, list(record))]
    except InputError:
        raise bad_field(f"records[{place}].{name}", "it is required; give null if it is missing") from None
    if isinstance(value, float):
        # Its point is a decimal point, whatever the options say of text.
        return Native(value)
    return "" if value is None else str(value).strip()
