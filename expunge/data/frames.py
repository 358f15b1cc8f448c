"""A data frame as the table that its CSV file would be, for a client that asks a served model."""

from decimal import Decimal
from typing import Any

import pandas as pd

from expunge.data.options import ReadOptions
from expunge.data.tables import Table, column_table, naming
from expunge.features.cells import Native
from expunge.features.frames import as_frame, names_of
from expunge.features.names import find_column

_NAME = "the data frame"


def frame_table(
    table: Any, options: ReadOptions | None, label: str | None = None, subject: str | None = None
) -> Table:
    """A record for each of the frame's rows, even an empty one. Errors count the rows from 1."""
    frame = as_frame(table)
    columns = {name: _cells(frame.iloc[:, position]) for position, name in enumerate(names_of(frame))}
    with naming(_NAME, ()):
        label, subject = (name and find_column(name, list(columns)) for name in (label, subject))
    return column_table(
        _NAME, columns, list(range(1, len(frame) + 1)), options or ReadOptions(), label, subject
    )


def _cells(values: "pd.Series[Any]") -> list[str]:
    """As `to_csv` writes them. A number's point is a decimal point, whatever the options say of text."""
    texts = values.astype(str).where(values.notna(), "").tolist()
    return [
        Native(text) if text and isinstance(value, float | Decimal) else text.strip()
        for value, text in zip(values.tolist(), texts, strict=True)
    ]
