"""One transaction of a store: its rows, named values and blobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, TypeVarTuple, overload
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from expunge.batches import in_batches
from expunge.errors import ExpungeError
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.rows import BlobRow, FactRow, Row, RowStatements
from expunge.runtime.storage.statements import Statement, Statements, Values

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
R = TypeVar("R", bound=Row)

# Databases limit how many values one statement may have.
_MOST_VALUES = 10_000
_FACT = sa.select(FactRow.value).filter_by(name=sa.bindparam("name"))
_UNLIST = sa.delete(BlobRow).where(BlobRow.id.in_(sa.bindparam("ids")))
_statements_of = cache(RowStatements)
_TABLES = WeakKeyDictionary[Statement, type[Row] | None]()


@cache
def _of_subjects(table: type[Row]) -> sa.Select[Any]:
    return sa.select(table).where(table.__table__.c.pseudonym.in_(sa.bindparam("whose")))


def batches(items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    """The items, in lists of `size`, or else short enough for one SQL statement."""
    return in_batches(items, size or _MOST_VALUES)


def _table_in(query: Statement) -> type[Row] | None:
    """The table whose whole rows a query selects. They must come before any other column."""
    if query not in _TABLES:
        first = query.column_descriptions[0]["expr"] if isinstance(query, sa.Select) else None
        _TABLES[query] = first if isinstance(first, type) else None
    return _TABLES[query]


class Found(list[T]):
    """What a query found."""

    def all(self) -> list[T]:
        return self

    def first(self) -> T | None:
        return self[0] if self else None


class Transaction:
    """Reads and writes rows, named values and blobs. `Store.transaction` commits it.

    A row that is read twice is one object. It shows what a statement did to it once it is read again.
    """

    def __init__(self, statements: Statements, blobs: Blobs, writes: Counter[str]) -> None:
        self._statements, self._blobs, self._writes = statements, blobs, writes
        self._rows: dict[tuple[Any, ...], Row] = {}
        self._assigned: dict[Row, dict[str, object]] = {}
        # The tables in which a statement may have changed a row that was read before.
        self._rewritten: set[str] = set()
        self.open = True
        self.written: set[str] = set()
        """The names of the tables that it has changed."""
        self.touched: set[str] = set()
        """The blobs that were written or dropped. Those that end up unlisted must be destroyed."""
        self.listed: set[str] = set()
        """The blobs that it has listed."""

    @overload
    def execute(
        self, statement: sa.Select[*Ts] | sa.CompoundSelect[*Ts], values: Values | None = None
    ) -> Found[tuple[*Ts]]: ...

    @overload
    def execute(
        self, statement: sa.Insert | sa.Update | sa.Delete, values: Values | None = None
    ) -> object: ...

    def execute(self, statement: Statement, values: Values | None = None) -> object:
        """Run a statement with these bound values. One that is built only once runs far faster."""
        found = self._run(statement, values or {})
        if found and (table := _table_in(statement)):
            width = len(_statements_of(table).columns)
            return Found((self._row(table, each), *each[width:]) for each in found)
        return Found(found)

    def scalars(self, query: sa.Select[T] | sa.CompoundSelect[T], values: Values | None = None) -> Found[T]:
        """What a query of one column, or of one table's rows, finds."""
        return Found(each[0] for each in self.execute(query, values))

    def scalar(self, query: sa.Select[T], values: Values | None = None) -> T | None:
        """The first of those, if there is any."""
        return self.scalars(query, values).first()

    def get(self, table: type[R], key: object) -> R | None:
        """The row with this primary key, which is a tuple if it has several columns."""
        own, parts = _statements_of(table), key if isinstance(key, tuple) else (key,)
        if table.__tablename__ not in self._rewritten and isinstance(
            row := self._rows.get((table, *parts)), table
        ):
            return row
        return self.scalar(own.select, own.naming(parts))

    def get_one(self, table: type[R], key: object) -> R:
        """The same, for a row that must exist."""
        if (row := self.get(table, key)) is None:
            raise LookupError(f"{table.__name__} has no such row")
        return row

    def by_pseudonym(self, table: type[R], pseudonyms: Iterable[str]) -> defaultdict[str, list[R]]:
        """Each of these subjects' rows, in a table that has a `pseudonym` column."""
        found = defaultdict[str, list[R]](list)
        for batch in batches(set(pseudonyms)):
            for row in self.scalars(_of_subjects(table), {"whose": batch}):
                found[row.pseudonym].append(row)
        return found

    def add(self, row: Row) -> None:
        """Insert a new row, which can then be changed as any that was read."""
        own, columns = _statements_of(type(row)), vars(row)
        self._run(own.insert, {name: columns[name] for name in own.columns if name in columns})
        self._rows[type(row), *own.key_of(row)], columns["_transaction"] = row, self

    def insert_all(self, table: type[Row], rows: Iterable[Values]) -> None:
        """Insert any number of rows, each given as its columns' values, without making an object of each."""
        for batch in batches(rows):
            self._run(_statements_of(table).insert, *batch)

    def update_all(self, table: type[Row], rows: Iterable[Values]) -> None:
        """Set some columns of any number of rows, each given with its primary key."""
        own = _statements_of(table)
        for batch in batches(rows):
            self._run(own.update, *({**row, **own.naming([row[k] for k in own.key])} for row in batch))

    def merge(self, row: Row) -> None:
        """Store a row, in place of any with its primary key."""
        own = _statements_of(type(row))
        if not (known := self.get(type(row), tuple(own.key_of(row)))):
            self.add(row)
            return
        for name in set(own.columns).difference(own.key):
            setattr(known, name, getattr(row, name))

    def delete(self, row: Row) -> None:
        own = _statements_of(type(row))
        self._run(own.delete, own.naming(own.key_of(row)))

    def assign(self, row: Row, column: str, value: object) -> None:
        """Called by a row before one of its columns is set. It is written before the next statement."""
        name, own = row.__tablename__, _statements_of(type(row))
        if column in own.key or None in own.key_of(row):
            raise RuntimeError(f"a row of {name} is written by its primary key, which must be set and stay")
        if name in self._rewritten or getattr(row, column) != value:
            self._note_write(name)
            self._assigned.setdefault(row, {})[column] = value

    def flush(self) -> None:
        """Write what was assigned to rows."""
        assigned, self._assigned = self._assigned, {}
        for row, columns in assigned.items():
            own = _statements_of(type(row))
            self._statements.run(own.update, columns | own.naming(own.key_of(row)))

    def close(self) -> None:
        """Its rows can only be read from now on."""
        self.open, self._rows, self._assigned = False, {}, {}

    def fact(self, name: str) -> str:
        """A single named value, or the empty string."""
        return self.scalar(_FACT, {"name": name}) or ""

    def set_fact(self, name: str, value: str) -> None:
        self.merge(FactRow(name=name, value=value))

    def put_blob(self, *pieces: bytes | memoryview) -> str:
        """Store these end to end, encrypted, and return the new blob's id."""
        self.touched.add(blob_id := self._blobs.new_id())
        self._blobs.put(blob_id, list(pieces))
        return self.list_blob(blob_id)

    def list_blob(self, blob_id: str) -> str:
        """Keep a blob that `Store.new_blob` has written, and return its id."""
        self._run(_statements_of(BlobRow).insert, {"id": blob_id})
        self.listed.add(blob_id)
        return blob_id

    def get_blob(self, blob_id: str) -> bytes:
        """Raises `ExpungeError` if the blob or its key is missing or damaged."""
        return self._blobs.get(blob_id)

    def find_blob(self, blob_id: str) -> bytes | None:
        """As `get_blob`, but None if it is missing or damaged."""
        with suppress(ExpungeError):
            return self._blobs.get(blob_id)
        return None

    def has_blob(self, blob_id: str) -> bool:
        return self.get(BlobRow, blob_id) is not None

    def drop_blobs(self, *blob_ids: str | None) -> None:
        """Destroy these as soon as the transaction is committed."""
        for batch in batches({blob_id for blob_id in blob_ids if blob_id}):
            self._run(_UNLIST, {"ids": batch})
            self.touched.update(batch)

    def _run(self, statement: Statement, *each: Values) -> list[tuple[Any, ...]]:
        if not self.open:
            raise RuntimeError("this transaction has ended")
        if self._assigned:
            self.flush()
        if isinstance(statement, sa.UpdateBase):
            self._note_write(name := statement.table.name)  # type: ignore[union-attr]
            if not isinstance(statement, sa.Insert):
                self._rewritten.add(name)
        return self._statements.run(statement, *each)

    def _note_write(self, table: str) -> None:
        self.written.add(table)
        self._writes[table] += 1

    def _row(self, table: type[Row], found: Sequence[Any]) -> Row:
        own = _statements_of(table)
        columns = dict(zip(own.columns, found, strict=False), _transaction=self)
        if (row := self._rows.get(key := (table, *map(columns.get, own.key)))) is None:
            row = self._rows[key] = object.__new__(table)
        vars(row).update(columns)
        return row
