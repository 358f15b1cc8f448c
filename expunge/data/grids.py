"""CSV, TSV, xlsx and Parquet files as numbered rows of text."""

import csv
import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from expunge import limits
from expunge.data.options import ReadOptions
from expunge.errors import InputError, Reason
from expunge.features.cells import Native, fold, text_of

# How many rows are looked at to find the separator and the header.
HEAD = 50

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """The rows that are not empty, each with its number in the file."""

    rows: list[Row]
    separator: str | None = None
    header: list[str] | None = None
    """The names of the columns, in a format that keeps them apart from the rows."""


def check_size(rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a file that is past a limit."""
    for count, limit, unit in (
        (size, limits.FILE_BYTES, "bytes"),
        (rows, limits.ROWS, "rows"),
        (columns, limits.COLUMNS, "columns"),
    ):
        if count > limit:
            raise InputError(f"it has more than {limit:,} {unit}, which is the limit", Reason.TOO_LARGE)


def read_delimited(path: Path, options: ReadOptions) -> Grid:
    text = _decode(path.read_bytes(), options.encoding or "utf-8")
    csv.field_size_limit(limits.FILE_BYTES)
    separator = options.separator or _find_separator(text, "\t" if path.suffix.lower() == ".tsv" else ",")
    if text.count("\n") > limits.ROWS:
        # Counting rows is far quicker than keeping them.
        rows = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if options.quotes is False else csv.QUOTE_MINIMAL,
        )
        check_size(rows=sum(islice((1 for row in rows if any(row)), limits.ROWS + HEAD + 1)) - HEAD)
    literal = options.quotes is False or (options.quotes is None and _literal_quotes(text, separator))
    return Grid(_collect(_parse(text, separator, literal)), separator)


def _decode(data: bytes, encoding: str) -> str:
    advice = 'save it as UTF-8, or set the option encoding (such as "cp1252" or "utf-16")'
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"row {line} is not {encoding} text; {advice}") from None
    except (LookupError, UnicodeError):
        raise InputError(f"there is no text encoding called {encoding!r}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"row {line} holds a NUL character; remove it, or {advice}")
    return text.removeprefix("\ufeff")


def _find_separator(text: str, usual: str) -> str:
    """The separator that gives the most rows one width. A header has no decimal commas, so it breaks ties."""
    head = text[: limits.MIB]
    if head[:4].lower() == "sep=" and head[5:6] in ("\r", "\n"):
        return head[4]

    def agreement(separator: str) -> tuple[int, int]:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
        rows = islice((row for row in reader if any(row)), HEAD)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max((usual, "\t", ";", ",", "|"), key=agreement)


def _literal_quotes(text: str, separator: str) -> bool:
    """Whether this is tab-separated text with a row a line, and quotes that no CSV writer would write."""
    if separator != "\t" or '"' not in text:
        return False
    tabs = [line.count("\t") for line in io.StringIO(text, newline="") if line.strip()]
    if len(set(tabs[next((i for i, count in enumerate(tabs) if count), 0) :])) > 1:
        return False
    try:
        return sum(any(cells) for _, cells in _parse(text, separator, literal=False)) < len(tabs)
    except InputError:
        return True


def _parse(text: str, separator: str, literal: bool) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"row {line} has a quotation mark that does not close at the end of its cell; "
            "mend it, or set the option quotes = false if quotation marks are ordinary characters here"
        ) from None


def _collect(rows: Iterable[Row]) -> list[Row]:
    kept = []
    for line, cells in rows:
        if any(cells):
            kept.append((line, cells))
            if len(kept) > limits.ROWS + HEAD or any(cells[limits.COLUMNS :]):
                check_size(len(kept) - HEAD, len(cells))
    return kept


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    import openpyxl

    # openpyxl warns of styles and extensions that it drops, and raises whatever its XML parser does.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            check_size(size=sum(item.file_size for item in zipfile.ZipFile(file).infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(book.worksheets, options.sheet)
            rows = ([_sheet_text(cell) for cell in row] for row in sheet.iter_rows())
            return Grid(_collect(enumerate(rows, 1)))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"it is not a readable xlsx workbook ({error}); save it again") from None


def _choose_sheet(sheets: Sequence[Any], wanted: str | None) -> Any:
    for sheet in sheets:
        # Some writers record the wrong extent, and a reader that believes it drops rows.
        sheet.reset_dimensions()
    if wanted is not None:
        found = [sheet for sheet in sheets if fold(sheet.title) == fold(wanted)]
    else:
        found = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _holds_table(sheet)]
        found = found or list(sheets[:1])
    if len(found) != 1:
        names = ", ".join(repr(sheet.title) for sheet in found or sheets)
        fault = "it has several sheets" if wanted is None else f"it has no sheet {wanted!r}"
        raise InputError(f"{fault}; set the option sheet to one of {names}")
    return found[0]


def _holds_table(sheet: Any) -> bool:
    rows = islice(sheet.iter_rows(values_only=True), HEAD)
    return sum(sum(value is not None for value in row) > 1 for row in rows) > 1


def _sheet_text(cell: Any) -> str:
    # An id shown as 007 is stored as 7, with the format "000".
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return typed_text(cell.value)


def read_parquet(path: Path) -> Grid:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            about = file.metadata
            size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            check_size(about.num_rows, about.num_columns, size)
            table = file.read()
        names, columns = [], []
        for name, column in zip(table.column_names, table.columns, strict=True):
            if pyarrow.types.is_nested(column.type):
                raise InputError(f"column {name!r} holds lists or structures; a cell must be one value")
            if pyarrow.types.is_float32(column.type):
                # By way of text, 0.1 stays 0.1 and does not become 0.10000000149.
                column = column.cast(pyarrow.string()).cast(pyarrow.float64())
            if not name.startswith("__index_level_"):
                names.append(name.strip())
                columns.append([typed_text(value) for value in column.to_pylist()])
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"it is not a readable Parquet file ({error})") from None
    return Grid(_collect(enumerate(map(list, zip(*columns, strict=True)), 1)), header=names)


def typed_text(value: object) -> str:
    """A typed value as text, marked if it was a number."""
    return Native(text_of(value)) if isinstance(value, float | Decimal) else text_of(value)
