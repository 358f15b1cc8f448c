"""Long queries that hold up no transaction, since each runs on a connection of its own."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa

from expunge.runtime.storage.rows import Row
from expunge.runtime.storage.statements import Statements
from expunge.runtime.storage.store import Store, Transaction

T = TypeVar("T")


class Reading:
    """The database as it was at one moment, whatever has been written since. `tx` can only read."""

    def __init__(
        self, tx: Transaction, writes: Counter[str], known: dict[Hashable, tuple[object, Any]]
    ) -> None:
        self.tx, self._writes, self._known = tx, writes, known

    def kept(
        self, key: Hashable, tables: Iterable[type[Row]], read: Callable[[], T], since: object = None
    ) -> T:
        """What `read` finds in these tables. It is kept under `key` until one of them or `since` changes."""
        stamp = [since, *(self._writes[table.__tablename__] for table in tables)]
        if not ((known := self._known.get(key)) and known[0] == stamp):
            self._known[key] = known = stamp, read()
        found: T = known[1]
        return found


class Reader:
    """Reads a store's database without its lock. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._engine = sa.create_engine(store.engine.url, poolclass=sa.NullPool, hide_parameters=True)
        self._known: dict[Hashable, tuple[object, Any]] = {}

    @contextmanager
    def now(self) -> Iterator[Reading]:
        """A reading as of this moment. Call it outside any transaction."""
        with self.after(lambda tx: None) as (_, reading):
            yield reading

    def lists_blob(self, blob_id: str) -> bool:
        """Whether a blob is still kept. One that a reading lists may have been destroyed since."""
        with self._store.transaction() as tx:
            return tx.has_blob(blob_id)

    @contextmanager
    def after(self, first: Callable[[Transaction], T]) -> Iterator[tuple[T, Reading]]:
        """Call `first` in a transaction, and yield its result and a reading as of then.

        If it writes, as when it notes some damage, that is committed and it is called once more.
        """
        store = self._store
        with self._engine.connect() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
            own = Transaction(Statements(connection), store.blobs, Counter())
            for _ in range(2):
                with store.transaction() as tx:
                    result, writes = first(tx), store.writes.copy()
                    if not tx.written:
                        # A database takes the moment from a transaction's first query.
                        own.fact("id")
                        break
            else:
                raise RuntimeError("a reading would not show what its transaction has written")
            yield result, Reading(own, writes, self._known)
