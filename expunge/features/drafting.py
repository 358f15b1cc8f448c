"""Drafting a schema from records, so that the draft holds no one person's values.

A schema outlives every erasure. It may hold only what many subjects share: categories of at least
`LEAST_SUBJECTS` subjects, and round bounds found after setting the most extreme subjects aside.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from expunge import limits
from expunge.arrays import Floats
from expunge.errors import InputError, Reason
from expunge.features.cells import Record, fold, number
from expunge.features.columns import CategoryColumn, NumberColumn, numbers
from expunge.features.schema import AnyColumn, Schema, cells_of
from expunge.features.text import TextColumn, count_words

LEAST_SUBJECTS = 10
MOST_BINS = 16
# Up to this many different numbers may be the levels of a scale.
FEW = 20
# A column is one of numbers, and any word in it a mistake, when this share of its cells are numbers.
MOSTLY = 0.8

_ID_NAME = re.compile(r"(^|[^a-z])(id|no|nr|number|index|key|mrn|ssn|phone|row)([^a-z]|$)|^unnamed")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"([T ]\d\d?:.*)?"
)

Owners = NDArray[np.intp]


@dataclass(frozen=True)
class Draft:
    """A schema, and why each column that it lacks was left out."""

    schema: Schema
    left_out: dict[str, str]


def draft_schema(
    records: Sequence[Record],
    subjects: Sequence[str],
    columns: Sequence[str],
    declared: Sequence[AnyColumn] = (),
) -> Draft:
    """A schema for these columns, of which some may be `declared`. `subjects` names each record's owner.

    Unless every column is declared, the schema is marked as drafted from subjects.
    """
    if not records or len(records) != len(subjects):
        raise InputError("drafting a schema takes at least one record, and a subject for each")
    ids: dict[str, int] = {}
    owners = np.array([ids.setdefault(subject, len(ids)) for subject in subjects], dtype=np.intp)
    given = {column.name: column for column in declared}
    drafts = {
        name: given.get(name) or _draft_column(name, cells_of(records, name), owners) for name in columns
    }
    left_out = {name: draft for name, draft in drafts.items() if isinstance(draft, str)}
    kept = [draft for draft in drafts.values() if not isinstance(draft, str)]
    if not kept:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"no column is usable ({reasons or 'there are none'}); declare a schema instead")
    drafted = any(name not in given for name in columns)
    return Draft(Schema(columns=tuple(_fit(kept, given)), drafted_from_subjects=drafted), left_out)


def _draft_column(name: str, cells: list[str], owners: Owners) -> AnyColumn | str:
    """The column, or the reason to leave it out."""
    counts = Counter(cells)
    folded = {cell: fold(cell) for cell in counts}
    if len(set(folded.values())) == 1:
        return "it is the same in every record" if folded[cells[0]] else "it is empty"
    parsed = {cell: number(cell) for cell in counts}
    numeric = {cell for cell, value in parsed.items() if value is not None and not math.isnan(value)}
    words = {cell for cell, value in parsed.items() if value is None}
    as_numbers, as_words = (sum(counts[cell] for cell in group) for group in (numeric, words))
    if numeric and not words and not _are_codes(numeric):
        return _draft_number(name, numbers(name, cells), owners)
    if sum(counts[cell] for cell in words if _DATE.fullmatch(cell)) > MOSTLY * (as_numbers + as_words):
        return "it holds dates; to use it, turn them into a number such as an age"
    held = set(zip((folded[cell] for cell in cells), owners.tolist(), strict=True))
    holders = Counter(value for value, _ in held)
    shared = {value for value, count in holders.items() if value and count >= LEAST_SUBJECTS}
    # 0, 1, 2, 3+ are categories. A rare word among numbers, or "unknown" among many, is a mistake.
    graded = len(numeric) <= FEW and all(folded[word] in shared for word in words)
    mostly = as_numbers >= MOSTLY * (as_numbers + as_words) or (len(numeric) > FEW and len(words) <= 3)
    if numeric and words and mostly and not graded:
        return _draft_number(name, numbers(name, cells), owners)
    rare = [cell for cell in words if folded[cell] not in shared]
    if sum(counts[cell] for cell in rare) > as_words / 2 and _is_prose(rare):
        return TextColumn(name=name, buckets=min(2048, max(256, 1 << (len(holders) - 1).bit_length())))
    if not shared:
        return f"no value is shared by {LEAST_SUBJECTS} subjects"
    return CategoryColumn(name=name, values=tuple(sorted(shared)))


def _are_codes(cells: Collection[str]) -> bool:
    """Whether these are digits of one length, some with a leading zero, as postcodes are."""
    lengths = {len(cell) for cell in cells}
    return len(lengths) == 1 and lengths != {1} and all(map(str.isdigit, cells)) and min(cells)[0] == "0"


def _is_prose(cells: Collection[str]) -> bool:
    """Whether these average five words or more, which names and most street addresses do not."""
    return sum(map(count_words, cells)) >= 5 * len(cells)


def _draft_number(name: str, values: Floats, owners: Owners) -> AnyColumn | str:
    people = int(owners.max()) + 1
    known = ~np.isnan(values)
    values, owners = values[known], owners[known]
    least, most = np.full(people, np.inf), np.full(people, -np.inf)
    np.minimum.at(least, owners, values)
    np.maximum.at(most, owners, values)
    holders = int(np.isfinite(least).sum())
    if holders < LEAST_SUBJECTS:
        return f"fewer than {LEAST_SUBJECTS} subjects have a value"
    whole = bool((values == np.rint(values)).all())
    if whole and _identifies(name, values, owners):
        return "it looks like an id or a row number"
    aside = min(LEAST_SUBJECTS, max(3, holders // 50)) - 1
    low, high = float(np.sort(least)[aside]), float(np.sort(most)[-1 - aside])
    if not 0 < high - low < 1e300:
        return "all but a few subjects have the same value" if high <= low else "its values are too large"
    low, high = _round_outward(low, high)
    bins = min(MOST_BINS, max(2, round(math.sqrt(holders) / 11)))
    # Knots closer together than the values themselves would never be used.
    if high - low <= bins and (values[(low <= values) & (values <= high)] % 1 == 0).mean() > 0.99:
        bins = max(1, round(high - low))
    return NumberColumn(name=name, low=low, high=high, bins=bins)


def _identifies(name: str, values: Floats, owners: Owners) -> bool:
    """Whether no two subjects share a value, and the name or an unbroken count says why."""
    distinct = len(np.unique(values))
    if distinct < len(set(zip(values.tolist(), owners.tolist(), strict=True))):
        return False
    words = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return bool(_ID_NAME.search(words)) or (
        distinct >= 2 * LEAST_SUBJECTS and float(np.ptp(values)) < 1.1 * distinct
    )


def _round_outward(low: float, high: float) -> tuple[float, float]:
    """Widen to multiples of a round step, which is between a tenth and a quarter of the span."""
    power = max(-300, math.floor(math.log10((high - low) / 4)))
    digit = max(d for d in (1, 2, 5) if d == 1 or d * 10.0**power <= (high - low) / 4)
    step = digit * 10.0**power
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return float(f"{first * digit}e{power}"), float(f"{last * digit}e{power}")


def _fit(columns: list[AnyColumn], declared: Collection[str]) -> list[AnyColumn]:
    """The columns, made as much coarser as it takes to stay within the limit on features."""
    for buckets, bins in ((2048, 16), (1024, 16), (512, 16), (512, 8), (256, 4), (128, 2), (64, 1)):
        columns = [c if c.name in declared else _coarser(c, buckets, bins) for c in columns]
        if (width := sum(column.block.size for column in columns)) <= limits.FEATURES:
            return columns
    widest = max(columns, key=lambda column: column.block.size)
    raise InputError(
        f"the columns need {width:,} features, and the limit is {limits.FEATURES:,}; "
        f"skip some (the widest is {widest.name!r}, with {widest.block.size:,})",
        Reason.TOO_LARGE,
    )


def _coarser(column: AnyColumn, buckets: int, bins: int) -> AnyColumn:
    match column:
        case NumberColumn():
            return column.model_copy(update={"bins": min(column.bins, bins)})
        case TextColumn():
            return column.model_copy(update={"buckets": min(column.buckets, buckets)})
        case _:
            return column
