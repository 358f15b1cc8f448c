"""A party's database and blobs, changed together or not at all.

The database holds pseudonyms and signed statements, and never personal data or keys, because a
deleted row lives on in its write-ahead log. Everything else is a blob. A blob exists while the
database lists it. One that is *unlisted* at the start was left by a crash, or else the database was
restored from a backup and the blob is the only live copy. The store cannot tell which, so it keeps
such blobs until its party has asked the others.
"""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from expunge.errors import ExpungeError, InputError
from expunge.runtime.storage import databases, migrations
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.files import sync, write_secret
from expunge.runtime.storage.rows import BlobRow, FactRow, Row

T = TypeVar("T")
R = TypeVar("R", bound=Row)

# Holds the id of the folder's database.
ID_FILE = "store.id"
# Databases limit how many values one statement may have.
_MOST_VALUES = 10_000
# Built once and run on the connection, which is quicker than through the session.
_FACT = sa.select(FactRow.value).filter_by(name=sa.bindparam("name"))
_FORGET = sa.delete(FactRow).filter_by(name=sa.bindparam("name"))
_LISTED = sa.select(BlobRow.id).where(BlobRow.id.in_(sa.bindparam("ids")))
_UNLIST = sa.delete(BlobRow).where(BlobRow.id.in_(sa.bindparam("ids")))
_insert = cache(sa.insert)


@cache
def _of_subjects(table: type[Row]) -> sa.Select[Any]:
    return sa.select(table).where(table.__table__.c.pseudonym.in_(sa.bindparam("whose")))


def batches(items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    """The items, in lists of `size`, or else short enough for one SQL statement."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size or _MOST_VALUES)), [])


class Transaction(Session):
    """A SQLAlchemy session that also stores blobs and named values. `Store.transaction` commits it."""

    def __init__(self, engine: sa.Engine, blobs: Blobs) -> None:
        super().__init__(engine, expire_on_commit=False, close_resets_only=False)
        self._blobs = blobs
        # The blobs that were written or dropped. Those that end up unlisted must be destroyed.
        self.touched: set[str] = set()

    def insert_all(self, table: type[Row], rows: Iterable[Mapping[str, object]]) -> None:
        """Insert any number of rows, each given as its columns' values, without making an object of each."""
        for batch in batches(rows):
            self.flush()
            self.connection().execute(_insert(table), batch)

    def by_pseudonym(self, table: type[R], pseudonyms: Iterable[str]) -> defaultdict[str, list[R]]:
        """Each of these subjects' rows, in a table that has a `pseudonym` column."""
        found = defaultdict[str, list[R]](list)
        for batch in batches(set(pseudonyms)):
            for row in self.scalars(_of_subjects(table), {"whose": batch}):
                found[row.pseudonym].append(row)
        return found

    def fact(self, name: str) -> str:
        """A single named value, or the empty string."""
        return self.connection().scalars(_FACT, {"name": name}).first() or ""

    def set_fact(self, name: str, value: str) -> None:
        self.connection().execute(_FORGET, {"name": name})
        self.insert_all(FactRow, [{"name": name, "value": value}])

    def put_blob(self, *pieces: bytes | memoryview) -> str:
        """Store these end to end, encrypted, and return the new blob's id."""
        self.touched.add(blob_id := self._blobs.new_id())
        self._blobs.put(blob_id, list(pieces))
        self.connection().execute(_insert(BlobRow), {"id": blob_id})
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
        return bool(self.connection().scalars(_LISTED, {"ids": [blob_id]}).all())

    def drop_blobs(self, *blob_ids: str | None) -> None:
        """Destroy these as soon as the transaction is committed."""
        for batch in batches({blob_id for blob_id in blob_ids if blob_id}):
            self.connection().execute(_UNLIST, {"ids": batch})
            self.touched.update(batch)


class Store:
    """The blobs in `folder`, and a database with `tables`: PostgreSQL at `url`, or SQLite in the folder."""

    def __init__(self, folder: Path, tables: sa.MetaData, url: str | None = None) -> None:
        self.blobs = Blobs(folder)
        self.engine = databases.connect(folder, url)
        self._lock = threading.RLock()
        self.current: Transaction | None = None
        """The transaction that some thread has open."""
        self._undecided: set[str] = set()
        try:
            with databases.readable(self.engine):
                self._attach(folder, tables)
                self.unlisted = frozenset(self.blobs.ids() - set(self.read(sa.select(BlobRow.id))))
        except BaseException:
            self.close()
            raise

    def _attach(self, folder: Path, tables: sa.MetaData) -> None:
        """Refuse any database but the folder's own."""
        id_file, proposed, name = folder / ID_FILE, folder / f"{ID_FILE}.new", databases.name_of(self.engine)
        with self.transaction() as tx:
            found = tx.fact("id") if migrations.revision_of(tx.connection()) else ""
            if not found and not id_file.exists():
                proposed.unlink(missing_ok=True)
                write_secret(proposed, secrets.token_hex(16).encode())
                sync(folder)
            elif not found:
                raise InputError(
                    f"{name} is empty, so it is not the one that {folder} uses; "
                    "restore it from a backup, or check `database` in its settings"
                )
            elif found.encode() not in [p.read_bytes().strip() for p in (id_file, proposed) if p.exists()]:
                raise InputError(
                    f"{name} is another party's, or {id_file} is damaged; check `database` in the settings, "
                    f"and if that is right, write {found} into {ID_FILE}"
                )
            migrations.bring_up_to_date(tx.connection(), tables)
            if not found:
                tx.set_fact("id", proposed.read_text())
        if proposed.exists():
            proposed.replace(id_file)

    def read(self, query: sa.Select[T], **values: object) -> Sequence[T]:
        """What a query with these bound values finds, in this thread's transaction or one of its own."""
        with self.transaction() as tx:
            return tx.scalars(query, values).all()

    def read_unlisted(self) -> Iterator[bytes]:
        """The contents of each unlisted blob that can be read."""
        for blob_id in sorted(self.unlisted):
            with self.transaction() as tx:
                data = tx.find_blob(blob_id)
            if data is not None:
                yield data

    def destroy_unlisted(self, *, unreadable: bool = True, among: Iterable[str] | None = None) -> None:
        """Destroy them all, those `among` some ids, or all but the `unreadable`.

        Call it once the party is known not to need them.
        """
        with self.transaction() as tx:
            for blob_id in sorted(self.unlisted if among is None else self.unlisted.intersection(among)):
                if unreadable or tx.find_blob(blob_id) is not None:
                    self.blobs.destroy(blob_id)
                    self.unlisted -= {blob_id}

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """One at a time in a party. One inside another is part of it.

        It ends without error only when every dropped blob is destroyed, so a statement that
        something is destroyed can be handed out after it.
        """
        with self._lock:
            if self.current is not None:
                yield self.current
                return
            self.current = tx = Transaction(self.engine, self.blobs)
            try:
                with tx, tx.begin():
                    yield tx
            except sa.exc.DataError:
                raise InputError("the database cannot hold a NUL character, or a number so large") from None
            finally:
                self.current = None
                self._undecided |= tx.touched
                self._destroy_dropped()

    def _destroy_dropped(self) -> None:
        """The database is asked, since a commit that reported an error may still have happened."""
        for batch in batches(sorted(self._undecided)):
            with self.engine.connect() as connection:
                listed = set(connection.scalars(_LISTED, {"ids": batch}))
            for blob_id in batch:
                if blob_id not in listed:
                    self.blobs.destroy(blob_id)
                self._undecided.remove(blob_id)

    def close(self) -> None:
        with self._lock:
            self.engine.dispose()
