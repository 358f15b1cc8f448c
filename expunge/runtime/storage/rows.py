"""The base class of every party's database rows, and the two tables that all parties have."""

from collections.abc import Sequence
from typing import Any, Self, dataclass_transform

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, LoaderCallableStatus, Mapped, MappedAsDataclass, mapped_column


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(mapped_column,))
class Row(MappedAsDataclass, DeclarativeBase, kw_only=True, eq=False, repr=False):
    """One row of a table. Assigning to a column writes it, in the transaction that read or added the row.

    After that transaction the row can still be read, as it then was, but assigning raises `RuntimeError`.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if "_transaction" in (own := vars(self)):
            if not (own["_transaction"] and own["_transaction"].open):
                raise RuntimeError(
                    f"this {type(self).__name__} is from an earlier transaction; read it again"
                )
            own["_transaction"].assign(self, name, value)
        # SQLAlchemy's constructor passes this for a column that is left at its default.
        if value is not LoaderCallableStatus.DONT_SET:
            own[name] = value

    def frozen(self) -> Self:
        """A copy that stays as the row is now, and can only be read."""
        copy = object.__new__(type(self))
        vars(copy).update({name: getattr(self, name) for name in self.__table__.c.keys()}, _transaction=None)  # noqa: SIM118
        return copy


class RowStatements:
    """The statements that read and write one row of a table, by its primary key."""

    def __init__(self, table: type[Row]) -> None:
        self.columns = [column.key for column in table.__table__.c]
        self.key = [str(column.key) for column in table.__mapper__.primary_key]
        self._names = [f"key_{name}" for name in self.key]
        stored: Any = table.__table__
        same = [stored.c[name] == sa.bindparam(f"key_{name}") for name in self.key]
        self.select: sa.Select[Any] = sa.select(table).where(*same)
        self.insert, self.update = sa.insert(stored), sa.update(stored).where(*same)
        self.delete = sa.delete(stored).where(*same)

    def key_of(self, row: Row) -> list[object]:
        return [getattr(row, name) for name in self.key]

    def naming(self, key: Sequence[object]) -> dict[str, object]:
        """The bound values that pick the row with this key."""
        return dict(zip(self._names, key, strict=True))


class BlobRow(Row):
    """Lists a blob. A blob exists for as long as it is listed."""

    __tablename__ = "blobs"
    id: Mapped[str] = mapped_column(primary_key=True)


class FactRow(Row):
    """A single named value."""

    __tablename__ = "facts"
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str] = mapped_column(sa.Text)


def clamp_position(position: int) -> int:
    """A caller's number, cut down to the largest that an integer column can be compared with."""
    return min(position, 2**31 - 1)
