"""The base class of every party's database rows, and the two tables that all parties have."""

from typing import dataclass_transform

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(mapped_column,))
class Row(MappedAsDataclass, DeclarativeBase, kw_only=True, eq=False, repr=False):
    """One row of a table. Assigning to a column writes it, in the transaction that read or added the row.

    After that transaction the row can still be read, as it then was, but assigning raises `RuntimeError`.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__table__.c and sa.inspect(self).detached:
            raise RuntimeError(f"this {type(self).__name__} is from an earlier transaction; read it again")
        super().__setattr__(name, value)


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
