"""A cache of what was read from a small table, which the engine consults many times in each pass."""

from collections.abc import Callable
from typing import Generic, TypeVar

from expunge.runtime.storage.rows import Row
from expunge.runtime.storage.store import Store, Transaction

T = TypeVar("T")


class TableCache(Generic[T]):
    """Keeps the result of `read` until the table is written, and never keeps what could be rolled back."""

    def __init__(self, store: Store, table: type[Row], read: Callable[[Transaction], T]) -> None:
        self._store, self._table, self._read = store, table.__tablename__, read
        self._kept: tuple[int, T] | None = None

    def get(self) -> T:
        """What `read` would return now. The caller must not change it."""
        if (kept := self._kept) and kept[0] == self._store.writes[self._table]:
            return kept[1]
        with self._store.transaction() as tx:
            found = self._read(tx)
            if self._table not in tx.written:
                self._kept = self._store.writes[self._table], found
            return found
