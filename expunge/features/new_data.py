"""Comparing new records with a schema, which would encode many mistakes without a word."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from expunge.errors import InputError
from expunge.features.cells import Record, quoted
from expunge.features.columns import CategoryColumn
from expunge.features.names import column_key
from expunge.features.schema import Schema, cells_of

# So many cells, none of which is known, are no chance. Fewer do where the schema expects no other value.
_MANY, _SEVERAL = 10, 4
# Values that were too rare for the schema do not come back this often, on average.
_REPEATS = 4


def unknown_columns(schema: Schema, names: Iterable[str], known: Collection[str] = ()) -> list[str]:
    """Those of these columns that the schema lacks, but for the ones that are `known` to be unused."""
    expected = {column_key(name) for name in (*known, *(column.name for column in schema.columns))}
    return [name for name in names if column_key(name) not in expected]


def refuse_unrecognised(schema: Schema, records: Sequence[Record]) -> None:
    """Raise `InputError` if a column of categories has many values, and the schema knows none of them.

    A few records may have new values by chance, and are let through.
    """
    for column in schema.columns:
        if not isinstance(column, CategoryColumn):
            continue
        counts = Counter(filter(str.strip, cells_of(records, column.name)))
        if column.other is None:
            telling = counts.total() >= max(_MANY, _REPEATS * len(counts))
        else:
            telling = counts.total() >= (_SEVERAL if len(counts) > 1 else _MANY)
        if telling and column.slots.keys().isdisjoint(map(column.key, counts)):
            found = ", ".join(quoted(cell) for cell, _ in counts.most_common(3))
            known = ", ".join(map(quoted, column.values[:6])) + ", …" * (len(column.values) > 6)
            raise InputError(
                f"nothing in column {column.name!r} is recognised: it has {found}, and the schema has "
                f"{known}; write the values as in training, or leave the cells empty if they are all new"
            )
