"""Connecting to a party's database: a SQLite file in its folder, or PostgreSQL by URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from expunge.errors import ExpungeError, InputError, Reason

LOCK_SECONDS = 5

_SQLITE = ("PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL")
_POSTGRESQL = (
    "SET synchronous_commit = on",
    # The server must notice a vanished party, whose connection would keep the lock below.
    "SET tcp_keepalives_idle = 10",
    "SET tcp_keepalives_interval = 3",
    "SET tcp_keepalives_count = 3",
    f"SET lock_timeout = '{LOCK_SECONDS}s'",
    # One connection at a time. After a lost one, this also waits until its last commit is decided.
    "SELECT pg_advisory_lock(hashtext('expunge'))",
    "RESET lock_timeout",
)
_PATIENCE = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}


def connect(folder: Path, url: str | None) -> sa.Engine:
    """An engine with one connection, whose commits are durable."""
    engine = _sqlite(folder) if url is None else _postgresql(url)

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, record: object) -> None:
        for statement in _SQLITE if url is None else _POSTGRESQL:
            connection.execute(statement)
        connection.commit()

    with readable(engine), engine.connect() as connection:
        if url is None and connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
            raise _damaged(engine)
    return engine


@contextmanager
def readable(engine: sa.Engine) -> Iterator[None]:
    """While a database is being opened, turn its errors into ones that name it."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise _damaged(engine) from None
        cause = str(error.orig).partition("\n")[0]
        if getattr(error.orig, "sqlstate", None) == "55P03":
            cause = "another party is using it"
        raise ExpungeError(Reason.UNAVAILABLE, f"cannot open {name_of(engine)}: {cause}") from None


def _damaged(engine: sa.Engine) -> ExpungeError:
    return InputError(f"{name_of(engine)} is damaged; restore it from a backup", Reason.DAMAGED)


def name_of(engine: sa.Engine) -> str:
    """For messages, so without the password."""
    url = engine.url
    return f"the database {url.database or url.username}" + (f" on {url.host}" if url.host else "")


def _sqlite(folder: Path) -> sa.Engine:
    return sa.create_engine(
        sa.URL.create("sqlite", database=str(folder / "store.sqlite")),
        poolclass=sa.StaticPool,
        connect_args={"check_same_thread": False},
        hide_parameters=True,
    )


def parse_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed is None or parsed.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise InputError("a database is given as postgresql://USER@HOST/NAME; leave it out for SQLite")
    return parsed.set(drivername="postgresql+psycopg", query=_PATIENCE | dict(parsed.query))


def _postgresql(url: str) -> sa.Engine:
    try:
        return sa.create_engine(parse_url(url), pool_size=1, max_overflow=0, hide_parameters=True)
    except ImportError:
        raise InputError("PostgreSQL needs its driver: pip install 'expunge[postgres]'") from None
