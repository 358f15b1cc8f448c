import pytest

from expunge.runtime.storage.store import Store
from expunge_controller import tables
from expunge_controller.memo import Memo


def test_it_follows_commits_and_never_keeps_what_was_rolled_back(tmp_path):
    store, reads = Store(tmp_path, tables.metadata), []

    def read(tx):
        reads.append(None)
        return [row.grant_id for row in tx.all(tables.grants.select())]

    def add(tx, grant_id):
        tx.insert(tables.grants, {"grant_id": grant_id, "chain": b"", "state": "", "noticed": 0})

    memo = Memo(store, tables.grants, read)
    assert (memo.get(), memo.get(), len(reads)) == ([], [], 1)
    with pytest.raises(KeyError), store.transaction() as tx:
        add(tx, "lost")
        assert memo.get() == ["lost"]
        raise KeyError
    assert memo.get() == []
    with store.transaction() as tx:
        add(tx, "kept")
    assert memo.get() == ["kept"]
