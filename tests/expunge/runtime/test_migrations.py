import itertools
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from expunge.errors import InputError
from expunge.runtime.storage import databases, migrations
from expunge.runtime.storage.rows import Row
from expunge.runtime.storage.store import Store
from expunge_auditor import tables as auditor
from expunge_controller import tables as controller
from expunge_controller.models.states import ModelStatus
from expunge_processor import tables as processor

RELEASED = Path(__file__).parents[2] / "upgrade" / "de5dc50" / "deployment.tar.xz"
PARTIES = {"controller": "controller", "processor": "north", "auditor": "auditor"}

LATER = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "processor_99", "{latest}"

def upgrade():
    op.add_column("notices", sa.Column("read", sa.Boolean))
    {then}
"""


def later_tables(folder, then=""):
    shutil.copytree(processor.metadata.info["scripts"], folder / "migrations")
    (folder / "migrations" / "processor_99.py").write_text(
        LATER.format(latest=processor.metadata.info["revision"], then=then)
    )
    return migrations.versioned("processor_99", str(folder / "tables.py"))


def create_first_format(connection, role, folder):
    """Create, without their rows, the tables of the database that the first release wrote for this role."""
    with tarfile.open(RELEASED) as archive:
        archive.extract(f"./{PARTIES[role]}/store.sqlite", folder, filter="tar")
    engine, tables = databases.connect(folder / PARTIES[role], None), sa.MetaData()
    with engine.connect() as released:
        tables.reflect(released)
        assert migrations.revision_of(released) == f"{role}_1"
    engine.dispose()
    for table in tables.tables.values():
        for column in table.columns:
            # PostgreSQL lacks some of SQLite's names for types, and would make an integer key a SERIAL.
            column.type, column.autoincrement = column.type.as_generic(), False
    tables.create_all(connection)
    connection.execute(tables.tables["alembic_version"].insert().values(version_num=f"{role}_1"))


@pytest.mark.parametrize("role", PARTIES)
def test_the_migrations_build_the_tables_that_the_code_declares(tmp_path, url, role):
    declared = import_module(f"expunge_{role}.tables").metadata
    engine = databases.connect(tmp_path, url)
    with engine.begin() as connection:
        create_first_format(connection, role, tmp_path)
        migrations.migrate(connection, declared)
        assert compare_metadata(MigrationContext.configure(connection), [Row.metadata, declared]) == []
        for name, table in declared.tables.items():
            found = sa.inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert found == [column.name for column in table.primary_key]
        assert migrations.revision_of(connection) == declared.info["revision"]
    engine.dispose()
    assert len(list(declared.info["scripts"].glob("*.py"))) == int(declared.info["revision"].split("_")[1])


def test_an_earlier_format_is_upgraded_whole_and_a_later_one_refused(tmp_path, url):
    with closing(Store(tmp_path, processor.metadata, url)) as store, store.transaction() as tx:
        tx.add(processor.ReceivedNoticeRow(notice_id="n", pseudonym="p", event="erased"))
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path, later_tables(tmp_path / "broken", "1 / 0"), url)
    with (
        closing(Store(tmp_path, later_tables(tmp_path / "100% later"), url)) as store,
        store.transaction() as tx,
    ):
        assert tx.execute(
            sa.select(sa.column("notice_id"), sa.column("read")).select_from(sa.table("notices"))
        ).all() == [("n", None)]
    with pytest.raises(InputError, match=r"has format processor_99.*a later Expunge"):
        Store(tmp_path, processor.metadata, url)


@pytest.mark.parametrize("revision", ["controller_1", "controller_2"])
def test_a_controllers_models_keep_their_status_in_every_combination(tmp_path, url, revision):
    choices = {
        "state": ["pending", "sealing", "serving", "retired"],
        "retirement": ["", 'the grant to "a" is revoked'],
        "failure": ["", "its θ is off"],
        "lapse": ["", "it serves an old version"],
    } | ({"restoring": [None, "0f3a"]} if revision == "controller_2" else {})
    same = {
        "spec": b"\0\xff",
        "version": 7,
        "drift": 0.1,
        "change": b"order",
        "given": "blob",
        "refusal": "no",
    }
    same |= {"statements": b"seal", "obstacle": "down", "relative_error": 0.5, "join_wanted": True}
    stored = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    stored = [old for old in stored if old["retirement"] or old["state"] != "retired"]

    earlier = sa.MetaData(info=controller.metadata.info | {"revision": revision})
    engine = databases.connect(tmp_path, url)
    with engine.begin() as connection:
        create_first_format(connection, "controller", tmp_path)
        migrations.migrate(connection, earlier)
        rows = [old | same | {"name": f"m{n}", "position": n} for n, old in enumerate(stored)]
        connection.execute(sa.Table("models", earlier, autoload_with=connection).insert(), rows)
    engine.dispose()

    with closing(Store(tmp_path, controller.metadata, url)) as store, store.transaction() as tx:
        rows = tx.scalars(sa.select(controller.ModelRow).order_by("position")).all()
    for old, row in zip(stored, rows, strict=True):
        status, retiring = (
            ModelStatus.model_validate_json(row.status),
            old["retirement"] and old["state"] != "retired",
        )
        assert status.reported == ("retiring" if retiring else old["state"])
        assert status.audited == (old["state"] in ("serving", "retired"))
        assert (status.stage == "retiring-pending") == bool(retiring and old["state"] == "pending")
        assert (status.retirement, status.failure, status.lapse) == (
            old["retirement"],
            old["failure"],
            old["lapse"],
        )
        assert (status.restore_id or None) == old.get("restoring")
        assert {name: getattr(row, name) for name in same} == same


def test_another_roles_database_is_refused(tmp_path):
    Store(tmp_path, processor.metadata).close()
    with pytest.raises(InputError, match="another role"):
        Store(tmp_path, auditor.metadata)


START = """
import pathlib, sys
from expunge.runtime.storage.store import Store
from expunge_processor import service, tables

for fresh_then_current in range(2):
    Store(pathlib.Path(sys.argv[1]), tables.metadata).close()
print(*{"alembic", "prometheus_client", "psycopg", "flwr.superlink.main"} & sys.modules.keys())
"""


def test_a_party_starts_without_what_only_some_deployments_need(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", START, tmp_path], text=True).strip() == ""
