"""One contract, for SQLite and for PostgreSQL."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from expunge.errors import ExpungeError, InputError
from expunge.runtime.storage import databases
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.rows import BlobRow, FactRow
from expunge.runtime.storage.store import Store
from expunge_controller import tables


def keep(store, data):
    with store.transaction() as tx:
        tx.drop_blobs(tx.fact("blob"))
        tx.set_fact("blob", blob := tx.put_blob(data))
    return blob


def kept(store):
    with store.transaction() as tx:
        assert store.blobs.ids() == {tx.fact("blob")}
        return tx.get_blob(tx.fact("blob"))


def test_what_is_committed_is_there_after_reopening(tmp_path, url, store):
    row = {
        "name": "größe '; --",
        "position": 2**31 - 1,
        "spec": bytes(range(256)),
        "status": "",
        "drift": 0.1 + 0.2,
    }
    hold = {"hold_id": "h", "pseudonym": "p", "hold": b"", "reason": None, "ends": 2**40}
    with store.transaction() as tx:
        tx.insert_all(tables.ModelRow, [row])
        tx.add(tables.HoldRow(**hold))
        keep(store, b"state")
    store.close()
    with closing(Store(tmp_path, tables.metadata, url)) as again, again.transaction() as tx:
        assert asdict(tx.get(tables.ModelRow, row["name"])).items() >= (row | {"join_wanted": False}).items()
        assert tx.scalar(sa.select(tables.HoldRow.ends)) == 2**40
        assert kept(again) == b"state"


def test_an_error_undoes_rows_and_blobs_together(store):
    keep(store, b"old")
    with pytest.raises(ZeroDivisionError), store.transaction():
        keep(store, b"new")
        raise ZeroDivisionError
    assert kept(store) == b"old"


def test_a_dropped_blob_is_destroyed_at_the_commit_and_no_sooner(store):
    old = keep(store, b"old")
    with store.transaction():
        keep(store, b"new")
        assert store.blobs.get(old) == b"old"
    assert old not in store.blobs.ids()


@pytest.mark.parametrize(("end", "survivor"), [("commit", b"new"), ("rollback", b"old"), ("cursor", b"old")])
def test_after_a_commit_whose_answer_is_lost_the_database_decides(store, monkeypatch, end, survivor):
    """In the last case the transaction is left open."""

    def lose_answer(connection):
        getattr(connection, end)()
        raise ConnectionError

    keep(store, b"old")
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(store.engine.dialect, "do_commit", lose_answer)
        keep(store, b"new")
    assert kept(store) == survivor


CRASH = """
import os, pathlib, sys
from expunge.runtime.storage.store import Store
from expunge_controller import tables

store = Store(pathlib.Path(sys.argv[1]), tables.metadata, sys.argv[2] or None)
die = store.blobs.destroy = lambda *_: os.kill(os.getpid(), 9)
with store.transaction() as tx:
    tx.drop_blobs(tx.fact("blob"))
    tx.set_fact("blob", tx.put_blob(b"new"))
    if sys.argv[3] == "before":
        die()
"""


@pytest.mark.parametrize(("moment", "survivor"), [("before", b"old"), ("after", b"new")])
def test_a_crash_beside_the_commit_leaves_one_version(tmp_path, url, store, moment, survivor):
    keep(store, b"old")
    store.close()
    crashed = subprocess.run([sys.executable, "-c", CRASH, tmp_path, url or "", moment])
    assert crashed.returncode == -signal.SIGKILL
    assert len(store.blobs.ids()) == 2
    with closing(Store(tmp_path, tables.metadata, url)) as again:
        assert len(again.unlisted) == 1
        again.destroy_unlisted()
        assert kept(again) == survivor


def test_transactions_from_many_threads_lose_no_update(store):
    def add_one(_):
        with store.transaction() as tx:
            tx.set_fact("count", str(int(tx.fact("count") or 0) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(40)))
    with store.transaction() as tx:
        assert tx.fact("count") == "40"


def test_more_blobs_can_be_dropped_than_a_statement_has_room_for(store, monkeypatch):
    destroyed = []
    monkeypatch.setattr(store.blobs, "destroy", destroyed.append)
    with store.transaction() as tx:
        tx.drop_blobs(*map(str, range(66_000)))
    assert len(destroyed) == 66_000


def test_rows_are_inserted_and_found_in_batches(store, monkeypatch):
    monkeypatch.setattr("expunge.runtime.storage.transaction._MOST_VALUES", 4)
    with store.transaction() as tx:
        tx.insert_all(
            tables.RecordBlobRow, ({"store": "", "pseudonym": str(n), "blob": ""} for n in range(9))
        )
        assert sorted(tx.scalars(sa.select(tables.RecordBlobRow.pseudonym))) == list("012345678")
        assert sorted(tx.by_pseudonym(tables.RecordBlobRow, "12345679")) == list("1234567")


def test_another_partys_database_is_refused(tmp_path, url, store):
    keep(store, b"state")
    store.close()
    (other := tmp_path / "other").mkdir()
    if url is None:
        shutil.copy(tmp_path / "store.sqlite", other)
    with pytest.raises(InputError, match="another party"):
        Store(other, tables.metadata, url)


def test_an_empty_database_costs_no_blob(tmp_path, url, store):
    blob = keep(store, b"state")
    store.close()
    (tmp_path / "store.sqlite").unlink(missing_ok=True)
    with pytest.raises(InputError, match="is empty"):
        Store(tmp_path, tables.metadata)
    assert store.blobs.get(blob) == b"state"


def test_an_old_backup_of_the_database_costs_no_blob(tmp_path, url, store):
    old, new = keep(store, b"old"), keep(store, b"new")
    with store.transaction() as tx:
        tx.execute(sa.update(BlobRow).values(id=old))
    store.close()
    # The backup brings the old ciphertext back, and not its key.
    (tmp_path / "blobs" / old).write_bytes(b"ciphertext")
    with closing(Store(tmp_path, tables.metadata, url)) as again:
        assert again.blobs.get(new) == b"new"
        assert (again.unlisted, list(again.read_unlisted())) == ({new}, [b"new"])


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"x" * len(data)])
def test_a_damaged_database_is_named(tmp_path, damage):
    Store(tmp_path, tables.metadata).close()
    (path := tmp_path / "store.sqlite").write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"store\.sqlite is damaged"):
        Store(tmp_path, tables.metadata)


def test_a_blob_is_encrypted_and_its_key_is_overwritten(tmp_path):
    blobs = Blobs(tmp_path)
    blobs.put("a", [b"a planted marker"])
    sealed, key = tmp_path / "blobs" / "a", tmp_path / "keys" / "a"
    assert b"marker" not in sealed.read_bytes()
    assert key.stat().st_mode & 0o777 == 0o600
    sealed.write_bytes(sealed.read_bytes()[::-1])
    with pytest.raises(ExpungeError, match="blobs/a is missing or damaged"):
        blobs.get("a")
    os.link(key, tmp_path / "same-bytes")
    blobs.destroy("a")
    assert (key.exists(), sealed.exists(), (tmp_path / "same-bytes").read_bytes()) == (
        False,
        False,
        bytes(32),
    )


def test_postgresql_is_reconnected_to(tmp_path, postgres):
    with closing(Store(tmp_path, tables.metadata, postgres)) as store:
        keep(store, b"old")
        with pytest.raises(sa.exc.OperationalError), store.transaction() as tx:
            keep(store, b"new")
            tx.execute(sa.select(sa.func.pg_terminate_backend(sa.func.pg_backend_pid())))
        assert kept(store) == b"old"
        with pytest.raises(InputError, match="NUL"), store.transaction() as tx:
            tx.fact("\0")


def test_two_parties_cannot_have_one_database_open(tmp_path, postgres, monkeypatch):
    impatient = [statement.replace("'5s'", "'50ms'") for statement in databases._POSTGRESQL]
    monkeypatch.setattr(databases, "_POSTGRESQL", impatient)
    with (
        closing(Store(tmp_path, tables.metadata, postgres)),
        pytest.raises(ExpungeError, match="is using it"),
    ):
        Store(tmp_path, tables.metadata, postgres)


@pytest.mark.parametrize(
    "form", ["mysql://me:hunter2@127.0.0.1:{}/x", "hunter2", "postgresql://me:hunter2@127.0.0.1:{}/x"]
)
def test_a_bad_url_is_refused_without_its_password(tmp_path, network, form):
    with pytest.raises(ExpungeError, match="database") as refusal:
        Store(tmp_path, tables.metadata, form.format(network.free_port()))
    assert "hunter2" not in str(refusal.value)


def test_a_blob_in_pieces_is_their_bytes_end_to_end(store):
    large = os.urandom(2**21 + 5)
    with store.transaction() as tx:
        assert tx.get_blob(tx.put_blob(b"a", b"", memoryview(large), b"z")) == b"a" + large + b"z"


def test_a_row_from_an_earlier_transaction_can_be_read_but_not_changed(store):
    with store.transaction() as tx:
        tx.add(row := FactRow(name="n", value="old"))
        row.value = "new"
    with pytest.raises(RuntimeError, match="earlier transaction"), store.transaction():
        row.value = "lost"
    with store.transaction() as tx:
        assert row.value == tx.fact("n") == "new"
    with pytest.raises(RuntimeError, match="has ended"):
        tx.fact("n")


def test_a_statement_finds_the_same_at_each_use_as_sqlalchemys_own_session(store):
    """Its first use goes through SQLAlchemy, and later ones go straight to the driver."""
    row = tables.ModelRow
    among = sa.select(row, row.position > 0).where(row.name.in_(sa.bindparam("names")), row.version < 1)
    with store.transaction() as tx:
        for n in range(4):
            tx.add(row(name=f"m{n}", position=n, spec=bytes([n]), status="", drift=n / 3, join_wanted=n > 1))
    for names in ([], ["m1"], ["m0", "m2", "none"], ["m3"], [], [f"m{n}" for n in range(300)]):
        with store.transaction() as tx:
            found = [(asdict(model), later) for model, later in tx.execute(among, {"names": names})]
            with Session(store._connection) as session:
                true = [(vars(model), later) for model, later in session.execute(among, {"names": names})]
        assert len(found) == len({"m0", "m1", "m2", "m3"}.intersection(names))
        assert repr(found) == repr([({key: m[key] for key in found[0][0]}, later) for m, later in true])


def test_a_row_that_is_read_twice_is_one_row_and_loses_no_assignment(store):
    with store.transaction() as tx:
        tx.set_fact("n", "first")
    with store.transaction() as tx:
        row = tx.get(FactRow, "n")
        row.value = "first"
        assert not tx.written
        tx.get(FactRow, "n").value = "second"
        assert row.value == tx.fact("n") == "second"
        tx.execute(sa.update(FactRow).filter_by(name="n").values(value="third"))
        row.value = "second"
    assert store.read(sa.select(FactRow.value).filter_by(name="n")) == ["second"]


def test_an_assignment_that_could_not_find_its_row_is_refused(store):
    former = {"pseudonym": "p", "model": "m", "site": "s", "present": True, "erased_version": None}
    with store.transaction() as tx:
        tx.add(named := FactRow(name="n", value="old"))
        tx.add(keyless := tables.FormerMemberRow(**former, first_version=None))
        with pytest.raises(RuntimeError, match="primary key"):
            named.name = "other"
        with pytest.raises(RuntimeError, match="primary key"):
            keyless.present = False


def test_a_statement_that_was_used_twice_can_still_be_forgotten(store):
    # SQLAlchemy itself keeps the first statement of each form.
    store.read(sa.select(FactRow.value))
    query = sa.select(FactRow.value)
    assert store.read(query) == store.read(query)
    query = weakref.ref(query)
    gc.collect()
    assert query() is None


def test_a_blob_written_outside_a_transaction_lasts_only_if_one_lists_it(store):
    with store.new_blob(b"never listed"):
        pass
    with pytest.raises(KeyError), store.new_blob(b"undone") as blob, store.transaction() as tx:
        tx.list_blob(blob)
        raise KeyError
    with store.new_blob(b"new") as blob, store.transaction() as tx:
        tx.set_fact("blob", tx.list_blob(blob))
    assert kept(store) == b"new"
