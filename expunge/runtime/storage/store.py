"""A party's database and blobs, changed together or not at all.

The database holds pseudonyms and signed statements, and never personal data or keys, because a
deleted row lives on in its write-ahead log. Everything else is a blob. A blob exists while the
database lists it. One that is *unlisted* at the start was left by a crash, or else the database was
restored from a backup and the blob is the only live copy. The store cannot tell which, so it keeps
such blobs until its party has asked the others.
"""

import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from expunge.errors import InputError
from expunge.runtime.storage import databases, migrations
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.files import sync, write_secret
from expunge.runtime.storage.group_commit import GroupCommit
from expunge.runtime.storage.rows import BlobRow
from expunge.runtime.storage.statements import Statements
from expunge.runtime.storage.transaction import Transaction as Transaction
from expunge.runtime.storage.transaction import batches as batches

T = TypeVar("T")

# Holds the id of the folder's database.
ID_FILE = "store.id"
_LISTED = sa.select(BlobRow.id).where(BlobRow.id.in_(sa.bindparam("ids")))


class Store:
    """The blobs in `folder`, and a database with `tables`: PostgreSQL at `url`, or SQLite in the folder."""

    def __init__(self, folder: Path, tables: sa.MetaData, url: str | None = None) -> None:
        self.blobs = Blobs(folder)
        self.engine = databases.connect(folder, url)
        self._connection = self.engine.connect()
        self._statements, self._lock = Statements(self._connection), threading.RLock()
        self.writes = Counter[str]()
        """By table, a number that rises whenever the table is about to be changed."""
        self.current: Transaction | None = None
        """The transaction that some thread has open."""
        self._undecided, self._unfinished = set[str](), False
        # The thread whose transaction is open, and the blobs of `new_blob` that no commit has listed yet.
        self._thread, self._new = 0, set[str]()
        self._group = GroupCommit(self._lock, self.transaction)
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
            found = tx.fact("id") if migrations.revision_of(self._connection) else ""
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
            migrations.bring_up_to_date(self._connection, tables)
            if not found:
                tx.set_fact("id", proposed.read_text())
        if proposed.exists():
            proposed.replace(id_file)

    def read(self, query: sa.Select[T], **values: object) -> Sequence[T]:
        """What a query with these bound values finds, in this thread's transaction or one of its own."""
        with self.transaction() as tx:
            return tx.scalars(query, values)

    def shared(self, work: Callable[[Transaction], T]) -> T:
        """Do the work in this thread's transaction, or else in one that other threads' such work may share.

        If any of that fails, this is done again, even if its commit has happened. It must allow for that.
        """
        if self._thread == threading.get_ident() and self.current:
            return work(self.current)
        return self._group.run(work)

    @contextmanager
    def new_blob(self, *pieces: bytes | memoryview) -> Iterator[str]:
        """Write a blob without holding up any transaction, and yield its id for `Transaction.list_blob`.

        It is destroyed afterwards, unless a transaction has listed it.
        """
        self._new.add(blob_id := self.blobs.new_id())
        try:
            self.blobs.put(blob_id, list(pieces))
            yield blob_id
        finally:
            if blob_id in self._new:
                with self.transaction() as tx:
                    self._new.discard(blob_id)
                    tx.touched.add(blob_id)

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
            self._undo_unfinished()
            self.current = tx = Transaction(self._statements, self.blobs, self.writes)
            self._thread = threading.get_ident()
            try:
                yield tx
                tx.flush()
                # A query that goes straight to SQLite's driver leaves nothing to end.
                if tx.written or self._connection.in_transaction():
                    (self._connection.get_transaction() or self._connection.begin()).commit()
                self._new.difference_update(tx.listed)
            except BaseException as error:
                self._unfinished = True
                if isinstance(error, sa.exc.DataError):
                    raise InputError(
                        "the database cannot hold a NUL character, or a number so large"
                    ) from None
                raise
            finally:
                tx.close()
                self.current, self._thread = None, 0
                self._undecided |= tx.touched
                self._undo_unfinished()
                if self._undecided:
                    self._destroy_dropped()

    def _undo_unfinished(self) -> None:
        """The driver may have changes open that SQLAlchemy does not know of, or has given up on."""
        if self._unfinished:
            self._connection.rollback()
            self._connection.begin().rollback()
            self._unfinished = False

    def _destroy_dropped(self) -> None:
        """The database is asked, since a commit that reported an error may still have happened."""
        for batch in batches(sorted(self._undecided)):
            self._unfinished = True
            listed = {blob_id for (blob_id,) in self._statements.run(_LISTED, {"ids": batch})}
            self._undo_unfinished()
            for blob_id in batch:
                if blob_id not in listed:
                    self.blobs.destroy(blob_id)
                self._undecided.remove(blob_id)

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self.engine.dispose()
