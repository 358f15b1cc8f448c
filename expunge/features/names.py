"""Columns' names: finding the one that is meant, and telling two of one name apart."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from expunge.errors import InputError
from expunge.features.cells import fold, quoted


def find_column(name: str, columns: Sequence[str], advice: str = "") -> str:
    """The file's own spelling of a column's name."""
    if name in columns:
        return name
    for key in (fold, column_key):
        if len(found := [column for column in columns if key(column) == key(name)]) == 1:
            return found[0]
    spellings = {column_key(column): column for column in columns}
    near = difflib.get_close_matches(column_key(name), spellings, n=1)
    if near and (len(columns) > 1 or not advice):
        raise InputError(f"there is no column {name!r}; did you mean {spellings[near[0]]!r}?")
    shown = ", ".join(map(quoted, columns[:20])) + (", …" if len(columns) > 20 else "")
    raise InputError(f"there is no column {name!r}; the columns are {shown}" + (advice and f"; {advice}"))


def column_key(name: str) -> str:
    """The form in which columns' names are compared: no case, and `_`, `-` and space alike."""
    return fold(name.replace("_", " ").replace("-", " "))


def distinct_names(names: Sequence[str]) -> list[str]:
    """The names, with a repeat of `score` called `score.1`, then `score.2`, as pandas does."""
    written, taken, distinct = set(map(fold, names)), set[str](), []
    for name in names:
        own, count = name, 0
        while fold(own) in taken or (count and fold(own) in written):
            own = f"{name}.{(count := count + 1)}"
        taken.add(fold(own))
        distinct.append(own)
    return distinct


def words_of(name: str) -> str:
    """A name as lower-case words without accents or digits: `homePhone_2` gives "home phone"."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", plain.replace("#", " no "))
    return " ".join(re.findall(r"[^\W\d_]+", parted.casefold()))


def unused_name(name: str, taken: Sequence[str]) -> str:
    """The name, with as many underscores after it as make it differ from these."""
    return unused_name(f"{name}_", taken) if name in taken else name
