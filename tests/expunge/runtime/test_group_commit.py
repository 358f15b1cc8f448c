"""Work that shares a transaction, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sa

from expunge.runtime.storage.rows import FactRow


def note(name, tx):
    tx.set_fact(name, tx.put_blob(name.encode()))
    if name == "bad":
        raise KeyError(name)
    return tx


def together(store, names):
    """Each name's future, from threads that all waited for the store at the same time."""
    with ThreadPoolExecutor(len(names)) as pool, store.transaction():
        futures = {name: pool.submit(store.shared, partial(note, name)) for name in names}
        while len(store._group._waiting) < len(names):
            time.sleep(0.001)
    return futures


def noted(store):
    with store.transaction() as tx:
        rows = tx.scalars(sa.select(FactRow).where(FactRow.name != "id"))
        assert store.blobs.ids() == {row.value for row in rows}
        return {row.name for row in rows}


def test_those_who_wait_together_share_one_commit(store):
    futures = together(store, "abcdef")
    assert len({future.result() for future in futures.values()}) == 1
    assert noted(store) == set("abcdef")


def test_one_that_fails_leaves_nothing_and_fails_nobody_else(store):
    futures = together(store, ["a", "bad", "c"])
    assert {name for name, future in futures.items() if future.exception()} == {"bad"}
    assert noted(store) == {"a", "c"}


def test_nobody_is_answered_as_if_a_failed_commit_had_happened(store, monkeypatch):
    commit = store.engine.dialect.do_commit

    def full(connection):
        if store.current.written:
            raise OSError("the disk is full")
        commit(connection)

    with monkeypatch.context() as patch:
        patch.setattr(store.engine.dialect, "do_commit", full)
        futures = together(store, "ab")
    assert all(isinstance(future.exception(), OSError) for future in futures.values())
    assert noted(store) == set()


def test_within_a_transaction_it_is_undone_with_that(store):
    with pytest.raises(KeyError), store.transaction() as tx:
        assert store.shared(partial(note, "a")) is tx
        raise KeyError
    assert noted(store) == set()
