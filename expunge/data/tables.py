"""A file of records, each with its label and its subject."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from expunge.arrays import Encoded
from expunge.data.grids import Grid, check_size, read_delimited, read_parquet, read_workbook
from expunge.data.headers import NO_HEADER, OTHER_SEPARATOR, refuse_data_as_header, split_header
from expunge.data.labels import refuse_missing, respell, unify
from expunge.data.numpy_files import read_numpy
from expunge.data.options import ReadOptions
from expunge.data.pictures import IDX_NAME, IMAGE_SUFFIXES, Pictures, read_folder, read_idx, read_image
from expunge.data.subject_ids import refuse_respelt
from expunge.errors import InputError, Reason
from expunge.features.cells import MISSING, CellError, Record, fold, number
from expunge.features.dates import DateColumn, Order, shown_orders
from expunge.features.drafting import Draft, draft_schema
from expunge.features.images import ImageColumn, cell_of, fitted_image
from expunge.features.names import find_column
from expunge.features.new_data import refuse_unrecognised
from expunge.features.numerals import plain_numbers
from expunge.features.pretrained import ModuleColumn
from expunge.features.schema import Schema, cells_of

__all__ = ["ReadOptions", "Table", "match_labels", "read_table"]

IMAGE = "image"
_NOT_READ = {".arff": "ARFF", ".json": "JSON", ".jsonl": "JSON", ".xml": "XML", ".html": "HTML"} | {
    suffix: f"a {suffix} file"
    for suffix in [
        ".xls",
        ".ods",
        ".numbers",
        ".zip",
        ".gz",
        ".sav",
        ".dta",
        ".sas7bdat",
        ".rds",
        ".mat",
        ".feather",
        ".h5",
        ".pkl",
        ".sqlite",
    ]
}


@dataclass(frozen=True)
class Table:
    """Records in canonical text. `labels`, `subjects` and `lines` have one entry a record."""

    name: str
    columns: list[str]
    """Without the label and the subject."""
    records: list[Record]
    labels: list[str]
    subjects: list[str]
    lines: list[int]
    """Each record's row in the file."""
    images: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The height and width of each column that holds images."""
    orders: dict[str, Order] = field(default_factory=dict)
    """Of each column with dates such as 01/02/2024, if the file or its options show which comes first."""

    def rows_by_subject(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, subject in enumerate(self.subjects):
            rows.setdefault(subject, []).append(row)
        return rows

    def taken(self, rows: Sequence[int]) -> "Table":
        """These rows, in this order."""
        return replace(
            self,
            records=[self.records[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            subjects=[self.subjects[row] for row in rows],
            lines=[self.lines[row] for row in rows],
        )

    def followed_by(self, more: "Table") -> "Table":
        """With the rows of a table that has the same columns."""
        return replace(
            self,
            records=self.records + more.records,
            labels=self.labels + more.labels,
            subjects=self.subjects + more.subjects,
            lines=self.lines + more.lines,
        )

    def of_subjects(self, subjects: Sequence[str]) -> "Table":
        rows = self.rows_by_subject()
        return self.taken([row for subject in subjects for row in rows[subject]])

    def draft(
        self,
        skip: Collection[str] = (),
        *,
        types: Mapping[str, str] | None = None,
        filters: int | None = None,
        trained: Collection[str] | None = None,
    ) -> Draft:
        """A schema for the usable columns not in `skip`. Images get pixels, or 16 features a filter.

        `types` is as in `draft_schema`. Name the subjects who will be `trained` on, unless all will. Two
        calls differ, so keep the result.
        """
        with naming(self.name, self.lines):
            if filters is not None and not self.images:
                raise InputError("filters are for images, and it holds none")
            declared = [fitted_image(name, *size, filters) for name, size in self.images.items()]
            return draft_schema(
                self.records,
                self.subjects,
                self.columns,
                declared,
                trained,
                skip=skip,
                types=types,
                orders=self.orders,
            )

    def with_dates_for(self, schema: Schema) -> "Table":
        """With ISO dates wherever this file's order is not the schema's, so that its records stand alone."""
        records = self.records
        for column in self._as_named_here(schema).columns if self.orders else ():
            order = self.orders.get(column.name)
            if isinstance(column, DateColumn) and order and order != column.order:
                cells = column.in_iso_form(cells_of(records, column.name), order)
                records = [record | {column.name: cell} for record, cell in zip(records, cells, strict=True)]
        return replace(self, records=records)

    def check_against(self, schema: Schema) -> None:
        """Raise `InputError` if this new data lacks a column, or has one in which nothing is recognised."""
        own = self._as_named_here(schema)
        with naming(self.name, self.lines):
            refuse_unrecognised(own, self.records)

    def _as_named_here(self, schema: Schema) -> Schema:
        with naming(self.name, self.lines):
            named = (c.model_copy(update={"name": find_column(c.name, self.columns)}) for c in schema.columns)
            return schema.model_copy(update={"columns": tuple(named)})

    def encode(self, schema: Schema) -> Encoded:
        """The records' features. The schema's columns are found in any order and letter case."""
        own, records = self._as_named_here(schema), self.with_dates_for(schema).records
        with naming(self.name, self.lines):
            for column in own.columns:
                size = (
                    (column.height, column.width) if isinstance(column, ImageColumn | ModuleColumn) else None
                )
                if (found := self.images.get(column.name, size)) != size and found:
                    raise InputError(
                        f"its images are {found[0]} × {found[1]}, but the schema has {column.describe()}"
                    )
            return own.encode(records)


def read_table(
    path: Path, *, label: str | None, subject: str | None = None, options: ReadOptions | None = None
) -> Table:
    """Read a file or a folder of images.

    With no `label` the labels are "". With no `subject` each row is one, numbered from "1". IDX files
    and folders have no column names, so any `label` but None reads their labels.
    """
    options = options or ReadOptions()
    name = path.name or path.resolve().name
    with naming(name, ()):
        source = _open(path, label, subject, options)
    if isinstance(source, Pictures):
        return picture_table(name, source)
    return grid_table(name, source, label, subject, options)


def grid_table(
    name: str, source: Grid, label: str | None, subject: str | None, options: ReadOptions
) -> Table:
    """The records in a grid of cells, whose `name` goes into errors."""
    with naming(name, ()):
        names, rows = split_header(source, [n for n in (label, subject) if n], options.columns)
        advice = OTHER_SEPARATOR if source.separator and len(names) == 1 else NO_HEADER
        label, subject = (n if n is None else find_column(n, names, advice) for n in (label, subject))
    lines = [line for line, _ in rows]
    columns = {column: [cells[i] for _, cells in rows] for i, column in enumerate(names)}
    if label is not None and not (options.columns or source.header):
        with naming(name, lines):
            refuse_data_as_header(label, columns)
    return column_table(name, columns, lines, options, label, subject, source.separator)


def column_table(
    name: str,
    columns: dict[str, list[str]],
    lines: list[int],
    options: ReadOptions,
    label: str | None = None,
    subject: str | None = None,
    separator: str | None = None,
) -> Table:
    """The records in these columns of cells, one for each of `lines`."""
    with naming(name, lines):
        features, labels = _clean(columns, label, subject, options, separator)
        if subject is not None:
            refuse_respelt(subject, columns[subject], lines)
    records = [dict(zip(features, cells, strict=True)) for cells in zip(*features.values(), strict=True)]
    subjects = range(1, len(lines) + 1) if subject is None else columns[subject]
    orders = shown_orders(features, options.dates)
    return Table(name, list(features), records, labels, [str(s) for s in subjects], lines, orders=orders)


def match_labels(table: Table, known: Collection[str]) -> Table:
    """Respell the labels as in training, whatever their case or final full stop. Others stay as they are."""
    return replace(table, labels=respell(table.labels, set(known)))


def _open(path: Path, label: str | None, subject: str | None, options: ReadOptions) -> Grid | Pictures:
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            return read_folder(path, label is not None)
        check_size(size=path.stat().st_size)
        if IDX_NAME.search(path.name) or suffix in IMAGE_SUFFIXES:
            if subject is not None or (label is not None and suffix in IMAGE_SUFFIXES):
                raise InputError(
                    "it does not say whose images these are; use one folder a person, or an .npz file"
                )
            return (
                Pictures(read_image(path)[None])
                if suffix in IMAGE_SUFFIXES
                else read_idx(path, label is not None)
            )
        match suffix:
            case ".xlsx" | ".xlsm":
                return read_workbook(path, options)
            case ".parquet" | ".pq":
                return read_parquet(path)
            case ".npy" | ".npz":
                return read_numpy(path, label, subject, options)
            case _ if suffix in _NOT_READ:
                raise InputError(
                    f"{_NOT_READ[suffix]} is not read; save the table as CSV, TSV, xlsx or Parquet"
                )
            case _:
                return read_delimited(path, options)
    except FileNotFoundError:
        raise InputError(f"there is no such file in {path.parent.resolve()}", Reason.NOT_FOUND) from None
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror or error})") from None


def picture_table(name: str, pictures: Pictures) -> Table:
    count, height, width = pictures.pixels.shape
    lines = list(range(1, count + 1))
    with naming(name, lines):
        if not pictures.pixels.size:
            raise InputError("it holds no images")
        refuse_missing("label", "label", pictures.labels or (), (), ())
        refuse_missing("subject", "subject", pictures.subjects or (), (), ())
        refuse_respelt("subject", pictures.subjects or (), lines)
        labels = unify("label", pictures.labels, keep_case=True) if pictures.labels else [""] * count
    records = [{IMAGE: cell_of(image)} for image in pictures.pixels]
    subjects = [str(subject) for subject in pictures.subjects or lines]
    return Table(name, [IMAGE], records, labels, subjects, lines, {IMAGE: (height, width)})


def _clean(
    columns: dict[str, list[str]],
    label: str | None,
    subject: str | None,
    options: ReadOptions,
    separator: str | None,
) -> tuple[dict[str, list[str]], list[str]]:
    """The feature columns in canonical text, and the labels."""
    names = [name for name in columns if name not in (label, subject)]
    if not names:
        raise InputError("it has no column besides the label and the subject")
    markers = MISSING if options.missing is None else {fold(word) for word in options.missing}
    cleaned: dict[str, list[str]] = {}
    in_use = set() if options.missing is None else set(markers)
    for name in names:
        blanks = {cell for cell in set(columns[name]) if fold(cell) in markers}
        cleaned[name] = (
            ["" if cell in blanks else cell for cell in columns[name]] if blanks else columns[name]
        )
        in_use |= {fold(cell) for cell in blanks}
    if subject is not None:
        refuse_missing(subject, "subject", columns[subject], markers, in_use)
    if label is None:
        return plain_numbers(cleaned, options.decimal, separator), [""] * len(cleaned[names[0]])
    refuse_missing(label, "label", columns[label], markers, in_use)
    cleaned = plain_numbers(cleaned | {label: columns[label]}, options.decimal, separator)
    rewritten = cleaned.pop(label)
    numeric = label != subject and all(cell and number(cell) is not None for cell in set(rewritten))
    return cleaned, unify(label, rewritten if numeric else columns[label], options.label_case)


@contextmanager
def naming(file: str, lines: Sequence[int]) -> Iterator[None]:
    """Put the file, and the row where there is one, into errors."""
    try:
        yield
    except CellError as error:
        raise InputError(
            f"{file}, row {lines[error.index]}, column {error.column!r}: {error.problem}"
        ) from None
    except InputError as error:
        raise InputError(f"{file}: {error.message}", error.reason) from None
