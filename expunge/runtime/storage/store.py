"""A party's database and blobs, changed together or not at all.

The database holds pseudonyms and signed statements, and never personal data or keys, because a
deleted row lives on in its write-ahead log. Everything else is a blob. A blob exists while the
database lists it. One that is unlisted at the start is a *stray*: a crash left it, or the database
was restored from a backup and the stray is the only live copy. The store cannot tell which, so it
keeps strays until its party has asked the others.
"""

import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from expunge.errors import ExpungeError, InputError
from expunge.runtime.storage import databases, migrations
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.files import sync, write_secret
from expunge.runtime.storage.migrations import blobs as _blobs
from expunge.runtime.storage.migrations import facts as _facts
from expunge.runtime.storage.statements import matching, select_one

T = TypeVar("T")

# The file that ties a folder to its database.
TIE = "store.id"
# Databases limit how many values one statement may have.
_MOST_VALUES = 10_000


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _MOST_VALUES)), [])


class Transaction:
    def __init__(self, connection: sa.Connection, blobs: Blobs) -> None:
        self._connection, self._blobs = connection, blobs
        self.written: set[str] = set()
        self.dropped: set[str] = set()

    def run(self, statement: sa.Executable) -> None:
        self._connection.execute(statement)

    def all(self, query: sa.Executable) -> Sequence[Any]:
        return self._connection.execute(query).all()

    def first(self, query: sa.Executable) -> Any:
        return self._connection.execute(query).first()

    def values(self, query: sa.Executable) -> Sequence[Any]:
        return self._connection.execute(query).scalars().all()

    def value(self, query: sa.Executable) -> Any:
        return self._connection.execute(query).scalar()

    def rows(self, table: sa.Table, /, **match: object) -> Sequence[Any]:
        """In no set order. Here and below, a column must equal its value, or be in its list."""
        return self._connection.execute(*matching(sa.select, table, match)).all()

    def row(self, table: sa.Table, /, **match: object) -> Any:
        return self._connection.execute(*matching(select_one, table, match)).first()

    def update(self, table: sa.Table, values: Mapping[str, object], /, **match: object) -> None:
        if unknown := [name for name in values if name not in table.c]:
            raise KeyError(f"{table.name} has no column {unknown[0]}")
        statement, bound = matching(sa.update, table, match)
        self._connection.execute(statement, {**values, **bound})

    def delete(self, table: sa.Table, /, **match: object) -> None:
        self._connection.execute(*matching(sa.delete, table, match))

    def insert(self, table: sa.Table, *rows: dict[str, Any]) -> None:
        if rows:
            self._connection.execute(matching(sa.insert, table, {})[0], rows)

    def insert_all(self, table: sa.Table, rows: Iterable[dict[str, Any]]) -> None:
        """For more rows than should be in memory at once."""
        for batch in _batches(rows):
            self.insert(table, *batch)

    def fact(self, name: str) -> str:
        """A single named value, or the empty string."""
        return str(row.value) if (row := self.row(_facts, name=name)) else ""

    def set_fact(self, name: str, value: str) -> None:
        self.delete(_facts, name=name)
        self.insert(_facts, {"name": name, "value": value})

    def put_blob(self, *pieces: bytes | memoryview) -> str:
        """Store these end to end."""
        blob_id = self._blobs.new_id()
        self.written.add(blob_id)
        self._blobs.put(blob_id, list(pieces))
        self.insert(_blobs, {"id": blob_id})
        return blob_id

    def get_blob(self, blob_id: str) -> bytes:
        return self._blobs.get(blob_id)

    def has_blob(self, blob_id: str) -> bool:
        return self.row(_blobs, id=blob_id) is not None

    def drop_blobs(self, *blob_ids: str | None) -> None:
        """Destroy these as soon as the transaction is committed."""
        for batch in _batches({blob_id for blob_id in blob_ids if blob_id}):
            self.delete(_blobs, id=batch)
            self.dropped.update(batch)


class Store:
    def __init__(self, folder: Path, tables: sa.MetaData, url: str | None = None) -> None:
        self.blobs = Blobs(folder)
        self.engine = databases.connect(folder, url)
        self._lock = threading.RLock()
        self._open: Transaction | None = None
        self._doomed: set[str] = set()
        try:
            with databases.readable(self.engine):
                self._attach(folder, tables)
                with self.transaction() as tx:
                    self.strays = frozenset(self.blobs.ids() - set(tx.values(sa.select(_blobs.c.id))))
        except BaseException:
            self.close()
            raise

    def _attach(self, folder: Path, tables: sa.MetaData) -> None:
        """Refuse any database but the folder's own."""
        tie, proposed, name = folder / TIE, folder / f"{TIE}.new", databases.name_of(self.engine)
        with self.engine.begin() as connection:
            tx = Transaction(connection, self.blobs)
            found = tx.fact("id") if migrations.revision_of(connection) else ""
            if not found and not tie.exists():
                proposed.unlink(missing_ok=True)
                write_secret(proposed, secrets.token_hex(16).encode())
                sync(folder)
            elif not found:
                raise InputError(
                    f"{name} is empty, so it is not the one that {folder} uses; "
                    "restore it from a backup, or check `database` in its settings"
                )
            elif found.encode() not in [p.read_bytes().strip() for p in (tie, proposed) if p.exists()]:
                raise InputError(
                    f"{name} is another party's, or {tie} is damaged; check `database` in the settings, "
                    f"and if that is right, write {found} into {TIE}"
                )
            migrations.bring_up_to_date(connection, tables)
            if not found:
                tx.set_fact("id", proposed.read_text())
        if proposed.exists():
            proposed.replace(tie)

    def read_strays(self) -> Iterator[bytes]:
        """The contents of each stray that can be read."""
        return (data for data in map(self._read_stray, sorted(self.strays)) if data is not None)

    def destroy_strays(self, *, unreadable: bool = True) -> None:
        """Destroy them all, or all but the `unreadable`. Call it once the party is known not to need them."""
        with self._lock:
            for blob_id in sorted(self.strays):
                if unreadable or self._read_stray(blob_id) is not None:
                    self.blobs.destroy(blob_id)
                    self.strays -= {blob_id}

    def _read_stray(self, blob_id: str) -> bytes | None:
        try:
            return self.blobs.get(blob_id)
        except ExpungeError:
            return None

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """One at a time in a party. One inside another is part of it.

        It ends without error only when every dropped blob is destroyed, so a statement that
        something is destroyed can be handed out after it.
        """
        with self._lock:
            if self._open:
                yield self._open
                return
            try:
                with self.engine.begin() as connection:
                    self._open = tx = Transaction(connection, self.blobs)
                    try:
                        yield tx
                    except BaseException:
                        self._doomed |= tx.written
                        raise
                    # If the commit fails, its fate is unknown until the database is asked again.
                    self._doomed |= tx.written | tx.dropped
            except sa.exc.DataError:
                raise InputError("the database cannot hold a NUL character, or a number so large") from None
            finally:
                self._open = None
                self._destroy_unlisted()

    def _destroy_unlisted(self) -> None:
        if self._doomed:
            with self.engine.connect() as connection:
                for batch in _batches(set(self._doomed)):
                    listed = Transaction(connection, self.blobs).rows(_blobs, id=batch)
                    self._doomed.difference_update(row.id for row in listed)
            for blob_id in sorted(self._doomed):
                self.blobs.destroy(blob_id)
                self._doomed.remove(blob_id)

    def close(self) -> None:
        with self._lock:
            self.engine.dispose()
