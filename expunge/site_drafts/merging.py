"""Merging the sites' drafts into one schema. It draws no noise, so the same drafts give the same schema."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from expunge.data.labels import label_key
from expunge.errors import InputError
from expunge.features.cells import number
from expunge.features.choices import SKIPPED
from expunge.features.drafting import Draft, assemble, text_column
from expunge.features.drafting.contents import PERSONAL
from expunge.features.drafting.dates import as_dates
from expunge.features.drafting.scales import most_bins
from expunge.features.images import ImageColumn, fitted_image
from expunge.features.names import column_key, find_column
from expunge.features.schema import AnyColumn
from expunge.features.truths import truth_words
from expunge.site_drafts.categories import merge_categories
from expunge.site_drafts.columns import REDRAFT, SiteColumns, SiteMarks, named
from expunge.site_drafts.crosses import merge_expansion
from expunge.site_drafts.format import ColumnDraft, Holds, SiteDraft
from expunge.site_drafts.scales import merge_numbers


@dataclass(frozen=True)
class MergedDraft(Draft):
    """A schema for all the sites, with the spellings of their labels."""

    labels: tuple[str, ...]
    notes: tuple[str, ...]
    """A sentence on each difference between sites that may be a mistake, and on any loss of crosses."""
    quantity: bool
    """Whether the label is a quantity."""


def merge_drafts(
    drafts: Sequence[SiteDraft], skip: Collection[str] = (), *, filters: int | None = None
) -> MergedDraft:
    """A schema for the usable columns not in `skip`, with the order and the names of the first site.

    Each feature of a number or category is one that ten or more counted subjects use at some one site.
    Raises `InputError`, naming the sites and the column, where the sites cannot be made to agree.
    """
    labels, sites = merge_labels(drafts), [draft.site for draft in drafts]
    by_key = defaultdict[str, dict[str, ColumnDraft]](dict)
    for draft in drafts:
        for column in draft.columns:
            by_key[column_key(column.name)][draft.site] = column
    columns = {column.name: column for column in map(SiteColumns, by_key.values())}
    skipped = {find_column(name, list(columns)) for name in skip}
    if filters is not None and not any(column.holding(Holds.IMAGES) for column in columns.values()):
        raise InputError("filters are for images, and the sites hold none")
    quantity = merge_quantity(drafts)
    marks, notes = SiteMarks(sites), [] if quantity else _label_notes(drafts)
    scales = [name for name, column in columns.items() if column.holding(Holds.NUMBERS, Holds.DATES)]
    most = most_bins(len(set(scales) - skipped))
    merged = {
        name: SKIPPED if name in skipped else _merge(column, sites, filters, marks, notes, most)
        for name, column in columns.items()
    }
    images = [name for name, column in merged.items() if isinstance(column, ImageColumn)]
    whole = assemble(merged, {*images, *skipped})
    whole = whole.expanded(merge_expansion(whole, drafts, notes))
    changes = {"drafted_from_subjects": False} if all(draft.apart for draft in drafts) else {}
    return MergedDraft(
        whole.schema.model_copy(update=changes), whole.left_out, labels, tuple(notes), quantity
    )


def _merge(
    column: SiteColumns,
    sites: Sequence[str],
    filters: int | None,
    marks: SiteMarks,
    notes: list[str],
    most: int,
) -> AnyColumn | str:
    """The column, or the reason to leave it out."""
    name, have = column.name, list(column.drafts)
    if skipped := column.holding(Holds.SKIPPED):
        return f"it was skipped at {named(skipped)}"
    if personal := column.holding(Holds.PERSONAL):
        return f"it holds names, addresses or numbers at {named(personal)}, {PERSONAL}"
    dated = column.holding(Holds.DATES)
    if dated and (undated := column.holding(Holds.NUMBERS, Holds.CATEGORIES, Holds.TEXT)):
        return f"it holds dates at {named(dated)}, and not at {named(undated)}"
    # A few subjects can look like ids by chance. Ids at one site and words at another are ids all the same.
    if (ids := column.holding(Holds.IDS)) and (
        len(ids) >= len(column.holding(Holds.NUMBERS)) or column.holding(Holds.CATEGORIES, Holds.TEXT)
    ):
        return f"it looks like an id or a row number at {named(ids)}"
    if lack := [site for site in sites if site not in have]:
        if len(have) > 1 and len(have) >= len(lack):
            raise InputError(
                f"there is no column {name!r} at {named(lack)}, though there is at {named(have)}; "
                "add it there, or skip it"
            )
        return f"it is only at {named(have)}, and not at {named(lack)}"
    if column.holding(Holds.IMAGES):
        return _merge_images(column, filters)
    if dated:
        return _merge_dates(column, marks, most)
    if column.holding(Holds.TEXT):
        if column.holding(Holds.NUMBERS):
            raise column.disagreement()
        return text_column(name, sum(draft.count for draft in column.drafts.values()))
    if column.holding(Holds.CATEGORIES):
        return merge_categories(column, marks, notes)
    return merge_numbers(column, marks, notes, most)


def _merge_dates(column: SiteColumns, marks: SiteMarks, most: int) -> AnyColumn | str:
    """Sites may cover different years, which needs no note. The schema has an order if they share one."""
    years = {
        s: column.drafts[s].model_copy(update={"holds": Holds.NUMBERS}) for s in column.holding(Holds.DATES)
    }
    orders = {draft.order for draft in years.values()} - {None}
    merged = merge_numbers(SiteColumns({**column.drafts, **years}), marks, [], most)
    return as_dates(merged, orders.pop() if len(orders) == 1 else None)


def _merge_images(column: SiteColumns, filters: int | None) -> ImageColumn:
    sizes = defaultdict[tuple[int, ...], list[str]](list)
    for site, draft in column.drafts.items():
        if draft.size is None:
            raise column.disagreement()
        sizes[draft.size].append(site)
    if len(sizes) > 1:
        listed = ", and ".join(f"{size[0]} × {size[1]} at {named(sites)}" for size, sites in sizes.items())
        raise InputError(f"the images of column {column.name!r} are {listed}; give them all one size")
    ((height, width),) = sizes
    return fitted_image(column.name, height, width, filters)


def merge_labels(drafts: Sequence[SiteDraft]) -> tuple[str, ...]:
    """One spelling of each label that a site lists: that of the most sites, or else of the first.

    Raises `InputError` if two sites plainly write the same classes in ways that cannot be matched.
    """
    if not drafts:
        raise InputError("there is no draft to merge")
    if twice := [site for site, count in Counter(draft.site for draft in drafts).items() if count > 1]:
        raise InputError(f"there are two drafts of {named(twice)}")
    spellings = Counter(label for draft in drafts for label in draft.labels)
    # A site that lists both "a" and "A" was told that they differ.
    if any(len({label_key(label) for label in draft.labels}) < len(draft.labels) for draft in drafts):
        return tuple(sorted(spellings))
    if pair := truth_words([[label_key(label) for label in draft.labels] for draft in drafts]):
        spellings = Counter({label: n for label, n in spellings.items() if label_key(label) in pair})
    else:
        _refuse_recoded(drafts)
    chosen: dict[str, str] = {}
    for label, _ in spellings.most_common():
        chosen.setdefault(label_key(label), label)
    return tuple(sorted(chosen.values()))


def merge_quantity(drafts: Sequence[SiteDraft]) -> bool:
    """Whether the label is a quantity, as it is if one site finds so and no site lists a word."""
    listed = (label for draft in drafts for label in draft.labels)
    return any(draft.quantity for draft in drafts) and all(number(label) is not None for label in listed)


def _strangers(drafts: Sequence[SiteDraft]) -> list[tuple[SiteDraft, SiteDraft]]:
    """The ordered pairs of sites that each list labels, and none of the other's."""
    keys = {draft.site: set(map(label_key, draft.labels)) for draft in drafts if draft.labels}
    listing = [draft for draft in drafts if draft.labels]
    return [(a, b) for a in listing for b in listing if keys[a.site].isdisjoint(keys[b.site])]


def _refuse_recoded(drafts: Sequence[SiteDraft]) -> None:
    """Sites may have different classes, but not as numbers against words, or initials against words."""
    for one, other in _strangers(drafts):
        ours, theirs = (sorted(map(label_key, draft.labels)) for draft in (one, other))
        coded = all(number(key) is not None for key in ours) and all(number(key) is None for key in theirs)
        initials = len(ours) > 1 and ours == [key[0] for key in theirs]
        if initials or (coded and min(len(ours), len(theirs)) > 1):
            raise InputError(
                f"the labels are {_some(one.labels)} at {one.site}, and {_some(other.labels)} at "
                f"{other.site}; write them alike at every site, {REDRAFT}"
            )


def _label_notes(drafts: Sequence[SiteDraft]) -> list[str]:
    if truth_words([[label_key(label) for label in draft.labels] for draft in drafts]):
        return []
    return [
        f"The labels are {_some(one.labels)} at {one.site}, and {_some(other.labels)} at {other.site}. "
        "They are taken for different classes."
        for one, other in _strangers(drafts)[:1]
    ]


def _some(labels: Sequence[str]) -> str:
    return ", ".join(map(repr, labels[:4])) + ", …" * (len(labels) > 4)
