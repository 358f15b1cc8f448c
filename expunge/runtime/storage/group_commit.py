"""Letting short pieces of work from many threads share one transaction, and so one sync."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from expunge.runtime.storage.transaction import Transaction

T = TypeVar("T")

_Waiting = tuple[Callable[[Transaction], Any], Future[Any]]


class GroupCommit:
    """The first thread to come waits for the store's `lock`, and does the work of all who came meanwhile."""

    def __init__(
        self, lock: AbstractContextManager[object], begin: Callable[[], AbstractContextManager[Transaction]]
    ) -> None:
        self._store_lock, self._begin = lock, begin
        self._lock, self._waiting = threading.Lock(), list[_Waiting]()

    def run(self, work: Callable[[Transaction], T]) -> T:
        """The work's result, once it is committed. The caller must not have the store's lock."""
        with self._lock:
            self._waiting.append((work, future := Future[T]()))
            first = len(self._waiting) == 1
        if first:
            with self._store_lock:
                with self._lock:
                    group, self._waiting = self._waiting, []
                self._commit(group)
        return future.result()

    def _commit(self, group: list[_Waiting]) -> None:
        """After an error each is done again by itself, so that nobody fails for another's fault."""
        try:
            with self._begin() as tx:
                results = [work(tx) for work, _ in group]
        except BaseException as error:
            if len(group) == 1:
                group[0][1].set_exception(error)
                return
        else:
            for (_, future), result in zip(group, results, strict=True):
                future.set_result(result)
            return
        for each in group:
            self._commit([each])
