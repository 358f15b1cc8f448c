"""A cache of what was read from a small table, which the engine consults many times in each pass."""

from collections.abc import Callable
from typing import Generic, TypeVar

import sqlalchemy as sa

from expunge.runtime.storage.rows import Row
from expunge.runtime.storage.store import Store, Transaction

T = TypeVar("T")


class TableCache(Generic[T]):
    """Keeps the result of `read` until the table is written, and never keeps what could be rolled back."""

    def __init__(self, store: Store, table: type[Row], read: Callable[[Transaction], T]) -> None:
        self._store, self._table, self._read = store, table.__table__, read
        self._kept: T | None = None
        self._written = False
        sa.event.listen(store.engine, "after_execute", self._executed)
        sa.event.listen(store.engine, "begin", self._begun)

    def get(self) -> T:
        """What `read` would return now. The caller must not change it."""
        if (kept := self._kept) is not None and self._store.current is None:
            return kept
        with self._store.transaction() as tx:
            tx.flush()
            found = self._read(tx) if self._kept is None else self._kept
            self._kept = None if self._written else found
            return found

    def _executed(self, connection: sa.Connection, statement: object, *details: object) -> None:
        if isinstance(statement, sa.UpdateBase) and statement.table == self._table:
            self._kept, self._written = None, True

    def _begun(self, connection: sa.Connection) -> None:
        self._written = False
