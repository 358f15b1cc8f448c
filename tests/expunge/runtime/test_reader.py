"""A reading shows one moment, and holds up no transaction, in SQLite and in PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from expunge.runtime.storage.reader import Reader
from expunge.runtime.storage.rows import BlobRow, FactRow


def write(store, value):
    with store.transaction() as tx:
        tx.set_fact("name", value)


def test_another_thread_writes_meanwhile_and_the_reading_does_not_see_it(store):
    write(store, "before")
    with ThreadPoolExecutor(1) as pool, Reader(store).after(lambda tx: tx.fact("name")) as (first, reading):
        pool.submit(write, store, "after").result(60)
        assert first == reading.tx.fact("name") == "before"
        with pytest.raises(sa.exc.DBAPIError):
            reading.tx.insert_all(BlobRow, [{"id": "never"}])


def test_a_result_is_kept_until_its_table_or_its_stamp_changes(store):
    reader, reads = Reader(store), []

    def read(since=None, meanwhile=lambda: None):
        with reader.after(lambda tx: None) as (_, reading):
            meanwhile()
            return reading.kept("key", [FactRow], lambda: reads.append(1) or reading.tx.fact("name"), since)

    assert read(meanwhile=lambda: write(store, "first")) == ""
    assert read() == "first"
    with store.transaction() as tx:
        tx.insert_all(BlobRow, [{"id": "other"}])
    assert (read(), len(reads)) == ("first", 2)
    assert (read(since=1), len(reads)) == ("first", 3)


def test_what_is_written_first_is_committed_and_shown(store):
    with Reader(store).after(lambda tx: tx.set_fact("name", "noted")) as (_, reading):
        assert reading.tx.fact("name") == "noted"


def test_it_refuses_to_follow_a_write_that_is_not_committed(store):
    with pytest.raises(RuntimeError), Reader(store).after(lambda tx: tx.put_blob(b"always new")):
        pass
