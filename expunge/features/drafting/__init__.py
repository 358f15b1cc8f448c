"""Drafting a schema from records, so that the draft holds nothing that one person decides.

A schema outlives every erasure. So every count and rank behind it has secure noise, and two drafts of one
table differ. And the sums of a feature with one user are that user's record, so every feature of a drafted
number or category is used by `LEAST_SUBJECTS` or more.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, Self

import numpy as np

from expunge import limits
from expunge.errors import InputError, Reason
from expunge.features.cells import Record
from expunge.features.choices import SKIPPED, ColumnType, chosen_types
from expunge.features.columns import CategoryColumn, NumberColumn
from expunge.features.dates import DateColumn, Order, shown_orders
from expunge.features.drafting.categories import are_repeated, coded, draft_category
from expunge.features.drafting.contents import content_of, numbers_to_draft
from expunge.features.drafting.crosses import draft_expansion
from expunge.features.drafting.dates import as_dates, drafted_years, shared_order
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Mask, Owners
from expunge.features.drafting.scales import MOST_BINS, draft_number, most_bins
from expunge.features.drafting.span import Span
from expunge.features.expansion import Expansion
from expunge.features.names import find_column
from expunge.features.schema import AnyColumn, Schema, cells_of
from expunge.features.text import TextColumn

# A subject's texts count towards the number of buckets up to this many.
_MOST_TEXTS = 4
_FEW_SUBJECTS = 3 * LEAST_SUBJECTS
# Of a larger table, a random sample of this many subjects is drafted from.
_MOST_SUBJECTS = 30_000
_PRIVATE_BINS = 8


@dataclass(frozen=True)
class Draft:
    """A schema, and why each column that it lacks was left out."""

    schema: Schema
    left_out: dict[str, str]

    def expanded(self, expansion: Expansion | None) -> Self:
        """The draft, with this expansion in its schema."""
        changes = {"version": 4, "expansion": expansion} if expansion else {}
        return replace(self, schema=self.schema.model_copy(update=changes))

    def for_private_models(self) -> Self:
        """The draft with few bins, since a private model's noise grows with its features."""
        columns = tuple(_coarser(column, limits.FEATURES, _PRIVATE_BINS) for column in self.schema.columns)
        return replace(self, schema=self.schema.model_copy(update={"columns": columns}))


def draft_schema(
    records: Sequence[Record],
    subjects: Sequence[str],
    columns: Sequence[str],
    declared: Sequence[AnyColumn] = (),
    trained: Collection[str] | None = None,
    *,
    skip: Collection[str] = (),
    types: Mapping[str, str] | None = None,
    orders: Mapping[str, Order] | None = None,
) -> Draft:
    """A schema for these columns, of which some may be `declared`. `subjects` names each record's owner.

    If only the subjects in `trained` will be trained on, the others' records just help to tell each column's
    type. Unless every column is declared, the schema is marked as drafted from subjects.

    Columns in `skip` are left out. `types` gives "category", "number", "text" or "date" for any whose type is
    not to be told from its name and cells. `orders` says how a column writes dates, if its cells do not show.
    """
    if not records or len(records) != len(subjects):
        raise InputError("drafting a schema takes at least one record, and a subject for each")
    given = {column.name: column for column in declared}
    fixed: dict[str, AnyColumn | str] = {**given, **{find_column(name, columns): SKIPPED for name in skip}}
    chosen, everyone = chosen_types(types, columns), Owners(subjects)
    contents = {
        c: chosen.get(c) or content_of(c, cells_of(records, c), everyone) for c in columns if c not in fixed
    }
    typed = {name: content for name, content in contents.items() if isinstance(content, ColumnType)}
    dated = {name: cells_of(records, name) for name in typed if typed[name] is ColumnType.DATE}
    orders = {**shown_orders(dated), **(orders or {})}
    owners = everyone.taken(counted := _counted(everyone, subjects, trained))
    drafts = {**fixed, **contents, **_draft_columns(records, counted, owners, typed, orders)}
    draft = assemble({name: drafts[name] for name in columns}, fixed)
    if not contents:
        return draft
    # These records need their order of day and month, even where too few use it for the schema to say.
    own = [
        c.model_copy(update={"order": orders.get(c.name)}) if c.name in dated else c
        for c in draft.schema.columns
    ]
    return draft.expanded(draft_expansion(own, list(compress(records, counted)), owners))


def assemble(drafts: Mapping[str, AnyColumn | str], declared: Collection[str]) -> Draft:
    """The schema of these columns, each given as drafted or `declared`, or as the reason to leave it out."""
    left_out = {name: draft for name, draft in drafts.items() if isinstance(draft, str)}
    kept = [draft for draft in drafts.values() if not isinstance(draft, str)]
    if not kept:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"no column is usable ({reasons or 'there are none'}); declare a schema instead")
    drafted = any(name not in declared for name in drafts)
    version: Literal[2, 3, 4] = 2
    if any(isinstance(column, CategoryColumn) and column.aliases for column in kept):
        version = 3
    if any(isinstance(c, DateColumn) or (isinstance(c, CategoryColumn) and c.leading) for c in kept):
        version = 4
    columns = tuple(_fit(kept, declared))
    return Draft(Schema(version=version, columns=columns, drafted_from_subjects=drafted), left_out)


def _counted(everyone: Owners, subjects: Sequence[str], trained: Collection[str] | None) -> Mask:
    """The rows that the values of a draft come from."""
    wanted = set(subjects if trained is None else trained)
    counted = np.array([subject in wanted for subject in subjects])
    # A handful of subjects can share nothing, so a trial with so few takes the schema of the whole table.
    if everyone.having(counted) < Noisy(0).threshold(LEAST_SUBJECTS + 7):
        counted[:] = True
    counted[np.flatnonzero(counted)] = everyone.taken(counted).sample(_MOST_SUBJECTS)
    return counted


def _draft_columns(
    records: Sequence[Record],
    counted: Mask,
    owners: Owners,
    types: Mapping[str, ColumnType],
    orders: Mapping[str, Order],
) -> dict[str, AnyColumn | str]:
    """Each column, or the reason to leave it out. The `owners` are those of the `counted` records."""
    drafts: dict[str, AnyColumn | str] = {}
    scales = [name for name in types if types[name] in (ColumnType.NUMBER, ColumnType.DATE)]
    span, most = Span(owners), most_bins(len(scales))
    # Categories go first. Where a number repeats one, as a code does its name, it is the number that goes.
    for name in sorted(types, key=scales.__contains__):
        # Numbers and dates are read in every record, so that an error gives the place in the whole table.
        cells = list(compress(whole := cells_of(records, name), counted))
        match types[name]:
            case ColumnType.CATEGORY:
                drafts[name] = draft_category(name, cells, owners, span)
            case ColumnType.NUMBER:
                drafts[name] = draft_number(name, numbers_to_draft(name, whole)[counted], owners, span, most)
            case ColumnType.DATE:
                years = drafted_years(name, whole, order := orders.get(name))[counted]
                drafted = draft_number(name, years, owners, span, most)
                drafts[name] = as_dates(drafted, shared_order(cells, order, owners))
            case ColumnType.TEXT:
                drafts[name] = text_column(name, count_texts(cells, owners))
    if all(isinstance(draft, str) for draft in drafts.values()) and owners.count < Noisy(0).threshold(
        _FEW_SUBJECTS
    ):
        # So few subjects may have no category that could be listed. Hashed, their words are not published.
        for name in (name for name in types if types[name] is ColumnType.CATEGORY):
            if are_repeated(list(compress(cells_of(records, name), counted)), owners):
                drafts[name] = text_column(name, 0)
    return drafts


def count_texts(cells: Sequence[str], owners: Owners) -> int:
    """About how many of the cells are not empty, counting only a few of each subject's."""
    values, codes = coded(cells)
    texts = np.bincount(owners.numbers, (codes > 0) | bool(values[0])).clip(max=_MOST_TEXTS).sum()
    return max(0, round(_MOST_TEXTS * Noisy(owners.count).about(texts / _MOST_TEXTS)))


def text_column(name: str, texts: int) -> TextColumn:
    """About a bucket for each text."""
    return TextColumn(name=name, buckets=min(2048, 1 << (max(256, texts) - 1).bit_length()))


def _fit(columns: list[AnyColumn], declared: Collection[str]) -> list[AnyColumn]:
    """The columns, made as much coarser as it takes to stay within the limit on features."""
    for buckets, bins in (
        (2048, MOST_BINS),
        (2048, 16),
        (1024, 16),
        (512, 16),
        (512, 8),
        (256, 4),
        (128, 2),
        (64, 1),
    ):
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
        case NumberColumn() if column.bins > bins:
            # Knots are only taken away, so those that stay keep their users.
            return column.keeping([knot * column.bins // bins for knot in range(1, bins)])
        case TextColumn():
            return column.model_copy(update={"buckets": min(column.buckets, buckets)})
        case _:
            return column
