"""Data frames, arrays and lists of dicts as records.

A cell is read by itself, whatever its column's dtype and the other rows. So a row that is forgotten alone is
encoded as it was in training.
"""

import datetime
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_matrix, issparse

from expunge import limits
from expunge.arrays import GRID, Floats
from expunge.errors import InputError, Reason
from expunge.features.cells import MISSING, CellError, Record, fold, text_of
from expunge.features.columns import CategoryColumn, Column
from expunge.features.images import ImageColumn
from expunge.features.layout import Layout
from expunge.features.names import distinct_names, find_column
from expunge.features.numerals import plain_number
from expunge.features.pretrained import ModuleColumn
from expunge.features.schema import Schema
from expunge.features.text import TextColumn

_DAY = pd.Timedelta(days=1)


def as_frame(table: Any) -> pd.DataFrame:
    """The table as a data frame, with no copy if it is one. Raises `InputError` if it is no table."""
    if not isinstance(table, pd.DataFrame):
        try:
            table = _converted(table)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"give a data frame, a 2-D array or a list of dicts ({error})") from None
    frame: pd.DataFrame = table
    if not frame.size:
        lacks = "feature(s)" if len(frame) else "row(s)"
        raise InputError(f"the table has 0 {lacks} (shape={frame.shape}) while a minimum of 1 is required.")
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise InputError("Complex data not supported: give the real and imaginary parts a column each")
    return frame


def _converted(table: Any) -> pd.DataFrame:
    if issparse(table):
        matrix = csr_matrix(cast(Any, table))
        if matrix.shape[1] > limits.COLUMNS:
            message = f"the matrix has {matrix.shape[1]:,} columns, and the limit is {limits.COLUMNS:,}"
            raise InputError(f"{message}; ExactClassifier takes it as it is", Reason.TOO_LARGE)
        return pd.DataFrame(matrix.toarray())
    if hasattr(table, "to_pandas"):
        return pd.DataFrame(table.to_pandas())
    if isinstance(table, pd.Series | dict):
        return pd.DataFrame(table)
    if hasattr(table, "__array__"):
        array = np.asarray(table)
        if array.ndim == 2 or array.dtype.names:
            return pd.DataFrame(array)
    elif all(map(pd.api.types.is_list_like, rows := list(table))):
        # As objects, long whole numbers are not rounded because another row has none.
        return pd.DataFrame(rows, dtype=object)
    raise InputError("Reshape your data: a table has a row for each record, even if it has only one column")


def names_of(frame: pd.DataFrame) -> list[str]:
    """The columns' names as text, made distinct as a file's are."""
    return distinct_names([_name(name) or f"unnamed {at + 1}" for at, name in enumerate(frame.columns)])


def position_of(name: object, names: Sequence[str]) -> int:
    """Where a column is among the `names_of` a frame. Raises `InputError` if it is not."""
    return names.index(find_column(_name(name), names))


def _name(name: object) -> str:
    """The levels of a name are joined."""
    return " ".join((" ".join(map(str, name)) if isinstance(name, tuple) else str(name)).split())


def is_name(given: object) -> bool:
    """Whether an argument stands for a column, and not for a value for each row."""
    return isinstance(given, str | int | np.integer)


def values_for(frame: pd.DataFrame, given: Any, what: str) -> "pd.Series[Any]":
    """The column with this name, or the values that are given, one a row. None may be missing."""
    if is_name(given):
        values = frame.iloc[:, position_of(given, names_of(frame))]
    else:
        if not isinstance(given, pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray):
            given = given if isinstance(given, list | tuple | range) else np.asarray(given)
        if not np.ndim(given) or (columns := pd.DataFrame(given)).shape != (len(frame), 1):
            raise InputError(
                f"give a column's name, or one {what} for each of the {len(frame):,} rows, "
                f"and not something of shape {np.shape(given)}"
            )
        values = given if isinstance(given, pd.Series) else columns.iloc[:, 0]
    if (missing := np.flatnonzero(values.isna())).size:
        raise InputError(f"row {_row(frame, missing[0])}: the {what} is missing; fill it in or drop the row")
    return values


def records_of(frame: pd.DataFrame) -> list[Record]:
    """The rows in canonical text, to draft from. The frame's own names must be distinct text."""
    return _records({str(name): plain_texts(values) for name, values in frame.items()})


def _records(columns: Mapping[str, Sequence[str]]) -> list[Record]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


@dataclass(frozen=True)
class LazyFeatures:
    """A frame's features, which are worked out only for the rows that are asked for.

    The frame has just the schema's columns, in their order. Like a sparse matrix, it has `shape`, slices of
    rows and `toarray`.
    """

    frame: pd.DataFrame
    schema: Schema
    layout: Layout

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.frame), self.layout.design_width - 1

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, frame=self.frame.iloc[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.toarray(), dtype)

    def toarray(self) -> Floats:
        """The features. Raises `InputError` for a cell that its column cannot hold."""
        with naming_rows(self.frame):
            blocks = [column.encode(_cells(values, column)) for column, values in self._columns()]
        return np.asarray(self.layout.expand(np.hstack(blocks)) * GRID)

    def categories(self) -> list[Record]:
        """The rows, with only the cells that are categories."""
        cells = {c.name: _cells(values, c) for c, values in self._columns() if isinstance(c, CategoryColumn)}
        return _records(cells)

    def _columns(self) -> Iterator[tuple[Column, "pd.Series[Any]"]]:
        return zip(self.schema.columns, (values for _, values in self.frame.items()), strict=True)


@contextmanager
def naming_rows(frame: pd.DataFrame) -> Iterator[None]:
    """Have an error in a cell name its row by the frame's index."""
    try:
        yield
    except CellError as error:
        raise InputError(
            f"row {_row(frame, error.index)}, column {error.column!r}: {error.problem}"
        ) from None


def _row(frame: pd.DataFrame, position: int) -> str:
    return repr(frame.index[[position]].tolist()[0])


def cell_text(value: object) -> str:
    """One value as text. Any of pandas' missing values is empty, and a duration is a number of days."""
    if type(value) is str:
        return value.strip()
    if not pd.api.types.is_scalar(value):
        return text_of(value)
    if pd.isna(value):
        return ""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return text_of(pd.Timedelta(value) / _DAY)
    if isinstance(value, np.datetime64):
        return text_of(pd.Timestamp(value))
    # Adding zero turns −0.0 into 0.0.
    return text_of(float(value) + 0.0 if isinstance(value, float | np.floating) else value)


def texts_of(values: "pd.Series[Any]") -> list[str]:
    """Each value as `cell_text` gives it."""
    if values.dtype == object:
        # Factorising would merge True with 1.
        return [cell_text(value) for value in values.tolist()]
    codes, distinct = pd.factorize(values)
    texts = np.array([*map(cell_text, distinct.tolist()), ""], dtype=object)
    return list(texts[codes].tolist())


def _cells(values: "pd.Series[Any]", column: Column) -> list[str]:
    if isinstance(column, TextColumn | ImageColumn | ModuleColumn):
        return texts_of(values)
    # A schema may have a category that is written like a number or a missing value, such as "5%" or "NA".
    return plain_texts(values, column.slots if isinstance(column, CategoryColumn) else ())


def plain_texts(values: "pd.Series[Any]", kept: Collection[str] = ()) -> list[str]:
    """The texts, with "?" and its like empty, and with "$1,200" as 1200, unless they are to be `kept`."""
    texts = texts_of(values)
    if values.dtype.kind in "biufMm":
        return texts
    folded = {text: fold(text) for text in set(texts)}
    plain = {
        text: text if key in kept else "" if key in MISSING else plain_number(text)
        for text, key in folded.items()
    }
    return [plain[text] for text in texts]
