"""What a table's owner can say of its columns: which to skip, and what type one has."""

from collections.abc import Mapping, Sequence
from enum import StrEnum, auto

from expunge.errors import InputError
from expunge.features.names import find_column

SKIPPED = "it was skipped"


class ColumnType(StrEnum):
    """What a usable column holds."""

    CATEGORY = auto()
    NUMBER = auto()
    TEXT = auto()
    DATE = auto()


def column_type(column: str, given: str) -> ColumnType:
    """Raises `InputError` if there is no such type."""
    try:
        return ColumnType(str(given).strip().lower())
    except ValueError:
        known = ", ".join(ColumnType)
        raise InputError(f"column {column!r}: there is no type {given!r}; choose from {known}") from None


def chosen_types(types: Mapping[str, str] | None, columns: Sequence[str]) -> dict[str, ColumnType]:
    """The types by these columns' own names. Raises `InputError` at an unknown column or type."""
    return {find_column(name, columns): column_type(name, given) for name, given in (types or {}).items()}
