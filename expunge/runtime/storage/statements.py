"""Running SQL statements.

An erasure runs about a hundred small ones, and SQLAlchemy's work on each takes several times as long as
SQLite's. So a statement that is used again is compiled once, and then goes straight to SQLite's driver.
"""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

Values = Mapping[str, Any]
Query = sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]
Statement = Query | sa.Insert | sa.Update | sa.Delete

# A statement's text depends on the lengths of its lists. It is kept for lists up to this long in all.
_SHORT_LISTS = 256


class _Compiled:
    """One statement for SQLite, which is given values with these names."""

    def __init__(self, statement: Statement, dialect: sa.Dialect, names: Sequence[str]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
        self._compiled, self._texts = compiled, dict[tuple[int, ...], str]()
        self._fixed = {name: bind.effective_value for name, bind in binds if not bind.required}
        for column in compiled.insert_prefetch:
            self._fixed[column.key] = getattr(column.default, "arg", None)
        self._binds = [
            (name, bind.expanding, bind.type.dialect_impl(dialect).bind_processor(dialect))
            for name, bind in binds
        ]
        columns = statement.selected_columns if isinstance(statement, sa.SelectBase) else ()
        readers = (column.type.dialect_impl(dialect).result_processor(dialect, None) for column in columns)
        self._readers: list[tuple[int, Callable[[Any], Any]]] = [
            (place, read) for place, read in enumerate(readers) if read
        ]

    def bound(self, given: Values) -> tuple[str, list[Any]]:
        """The statement's text, and the value of each question mark in it."""
        values, flat, lengths = {**self._fixed, **given}, list[Any](), list[int]()
        for name, is_list, write in self._binds:
            if is_list:
                flat += map(write, values[name]) if write else values[name]
                lengths.append(len(values[name]))
            else:
                flat.append(write(values[name]) if write else values[name])
        if not (text := self._texts.get(shape := tuple(lengths))):
            text = self._compiled.construct_expanded_state(values).statement
            if sum(shape) <= _SHORT_LISTS:
                self._texts[shape] = text
        return text, flat

    def converted(self, rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """The driver's rows, with the types of the statement's columns."""
        if not (rows and self._readers):
            return rows
        columns: list[Iterable[Any]] = list(zip(*rows, strict=True))
        for place, read in self._readers:
            columns[place] = map(read, columns[place])
        return list(zip(*columns, strict=True))


class Statements:
    """Runs statements on one connection, for one thread at a time."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._seen = WeakKeyDictionary[Statement, dict[tuple[str, ...], _Compiled]]()

    def run(self, statement: Statement, *each: Values) -> list[tuple[Any, ...]]:
        """Run it once for each set of values, which must all have the same names. Returns what it finds."""
        if not (compiled := self._compiled(statement, tuple(each[0]))):
            result = self.connection.execute(statement, each if len(each) > 1 else each[0])
            return [tuple(row) for row in result] if result.returns_rows else []
        driver: Any = self.connection.connection.driver_connection
        text, first = compiled.bound(each[0])
        try:
            if len(each) == 1:
                return compiled.converted(driver.execute(text, first).fetchall())
            driver.executemany(text, (compiled.bound(values)[1] for values in each))
            return []
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError.instance(text, None, error, sqlite3.Error) from error

    def _compiled(self, statement: Statement, names: tuple[str, ...]) -> _Compiled | None:
        """None at a statement's first use, since many are built for one use only."""
        if self.connection.dialect.name != "sqlite":
            return None
        if (known := self._seen.get(statement)) is None:
            self._seen[statement] = {}
            return None
        if names not in known:
            # The compiled form refers to its statement, and a copy lets the original be forgotten.
            known[names] = _Compiled(statement.execution_options(), self.connection.dialect, names)
        return known[names]
