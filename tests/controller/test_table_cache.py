import pytest
import sqlalchemy as sa

from expunge.runtime.storage.store import Store
from expunge_controller import tables
from expunge_controller.table_cache import TableCache


def test_it_follows_commits_and_never_keeps_what_was_rolled_back(tmp_path):
    store, reads = Store(tmp_path, tables.metadata), []

    def read(tx):
        reads.append(None)
        return tx.scalars(sa.select(tables.GrantRow.grant_id)).all()

    def add(tx, grant_id):
        tx.add(tables.GrantRow(grant_id=grant_id, chain=b"", state="", noticed=0))

    cache = TableCache(store, tables.GrantRow, read)
    assert (cache.get(), cache.get(), len(reads)) == ([], [], 1)
    with pytest.raises(KeyError), store.transaction() as tx:
        add(tx, "lost")
        assert cache.get() == ["lost"]
        raise KeyError
    assert cache.get() == []
    with store.transaction() as tx:
        add(tx, "kept")
    assert cache.get() == ["kept"]
    with store.transaction() as tx:
        tx.execute(sa.delete(tables.GrantRow))
    assert cache.get() == []
