"""The commonest SQL statements, each built once. Building one takes longer than running it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import sqlalchemy as sa

Start = Callable[[sa.Table], Any]
# Each matched column, and the type of its value.
Shape = tuple[tuple[str, Any], ...]


def select_one(table: sa.Table) -> sa.Executable:
    return table.select().limit(1)


def matching(start: Start, table: sa.Table, match: Mapping[str, object]) -> tuple[Any, dict[str, object]]:
    """A statement and its values, for the rows whose columns are these values or are in these lists."""
    shape: Shape = tuple((name, type(value)) for name, value in match.items())
    return _built(start, table, shape), {f"match_{name}": value for name, value in match.items()}


@cache
def _built(start: Start, table: sa.Table, shape: Shape) -> Any:
    statement = start(table)
    for name, kind in shape:
        column, key = table.c[name], f"match_{name}"
        if kind is list:
            statement = statement.where(column.in_(sa.bindparam(key, expanding=True)))
        else:
            statement = statement.where(column == (None if kind is type(None) else sa.bindparam(key)))
    return statement
