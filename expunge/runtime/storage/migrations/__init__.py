"""Bringing a database to the format that this Expunge uses. A format is an alembic revision.

Alembic is slow to import, so it is loaded only for a database that is neither empty nor current.
"""

from pathlib import Path

import sqlalchemy as sa

from expunge.errors import InputError
from expunge.runtime.storage.databases import name_of
from expunge.runtime.storage.rows import Row

_version = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def versioned(revision: str, module_file: str) -> sa.MetaData:
    """For a role's tables as of this revision. Its scripts are in `migrations` beside the module."""
    return sa.MetaData(info={"revision": revision, "scripts": Path(module_file).with_name("migrations")})


def revision_of(connection: sa.Connection) -> str | None:
    """None for a database that was never set up."""
    if not sa.inspect(connection).has_table(_version.name):
        return None
    found: str | None = connection.scalar(sa.select(_version.c.version_num))
    return found


def bring_up_to_date(connection: sa.Connection, tables: sa.MetaData) -> None:
    if (found := revision_of(connection)) == tables.info["revision"]:
        return
    if connection.dialect.name == "sqlite":
        # Its driver begins no transaction for a change to the tables.
        connection.exec_driver_sql("BEGIN")
    if found:
        migrate(connection, tables)
        return
    for metadata in (Row.metadata, tables, _version.metadata):
        metadata.create_all(connection)
    connection.execute(_version.insert().values(version_num=tables.info["revision"]))


def migrate(connection: sa.Connection, tables: sa.MetaData) -> None:
    """Run the role's scripts on a database that was set up, from its revision on."""
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("path_separator", "newline")
    paths = {"script_location": Path(__file__).parent, "version_locations": tables.info["scripts"]}
    for option, path in paths.items():
        config.set_main_option(option, str(path).replace("%", "%%"))
    found, wanted = revision_of(connection), tables.info["revision"]
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if found not in known:
        raise InputError(
            f"{name_of(connection.engine)} has format {found}, and this Expunge reads up to {wanted}; "
            "it was written by a later Expunge, or for another role"
        )
    command.upgrade(config, wanted)
