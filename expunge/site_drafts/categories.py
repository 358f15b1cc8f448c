"""Merging the sites' drafts of a column of categories."""

from collections import defaultdict
from itertools import combinations

from expunge.features.cells import number
from expunge.features.columns import CategoryColumn
from expunge.features.drafting.categories import ALIKE, REPEATED
from expunge.features.drafting.identifiers import is_code
from expunge.features.drafting.noisy import LEAST_SUBJECTS
from expunge.features.truths import truth_aliases, truth_words
from expunge.site_drafts.columns import SiteColumns, SiteMarks, is_repeated
from expunge.site_drafts.format import Holds, SharedValue


def merge_categories(column: SiteColumns, marks: SiteMarks, notes: list[str]) -> CategoryColumn | str:
    """The column, or the reason to leave it out. It has the values that any site lists, unless repeated."""
    whole = {site: draft for site, draft in column.drafts.items() if not draft.leading}
    # First characters stand for codes only if no site can list a whole one.
    leading = len(whole) < len(column.drafts) and not any(s.value for d in whole.values() for s in d.values)
    column = column if leading else SiteColumns(whole)
    aliases, listed = {} if leading else _aliases(column), defaultdict[str, dict[str, SharedValue]](dict)
    for site, draft in column.drafts.items():
        for shared in draft.values:
            listed[aliases.get(shared.value, shared.value)][site] = shared
    if not (values := sorted(listed.keys() - {""})):
        return f"no value is shared by enough subjects at any one site ({LEAST_SUBJECTS} at the very least)"
    counts = {value: sum(shared.at_least for shared in listed[value].values()) for value in values}
    verdicts = {value: {shared.repeated for shared in listed[value].values()} for value in values}
    kept = [value for value in values if not is_repeated(verdicts[value])]
    others = [site for site, draft in column.drafts.items() if draft.others]
    if not others and all(len(draft.values) <= 1 for draft in column.drafts.values()):
        kept = [value for value in values if marks.admit(listed[value])]
    other = None
    if "" in listed:
        pass
    elif len(kept) < len(values):
        # The values that are left out share the last slot with the one that no site could compare.
        kept = kept[:-1] if kept and kept[-1] == values[-1] and verdicts[kept[-1]] == {None} else kept
    elif not others:
        other = max(kept, key=counts.__getitem__)
    elif not any(all(site in sites for sites in listed.values()) for site in others):
        # One site's rare values may be another's listed ones, so the last slot needs users of its own.
        kept.remove(min(kept, key=counts.__getitem__))
    if len(kept) <= (other is not None):
        return ALIKE if len(listed) == 1 else REPEATED
    notes += _notes(column, aliases)
    used = {alias: value for alias, value in aliases.items() if value in kept}
    return CategoryColumn(
        name=column.name,
        values=tuple(kept),
        other=other,
        aliases=used or None,
        leading=1 if leading else None,
    )


def _values(column: SiteColumns, *holds: Holds) -> dict[str, list[str]]:
    return {
        site: [shared.value for shared in column.drafts[site].values if shared.value]
        for site in column.holding(*holds)
    }


def _aliases(column: SiteColumns) -> dict[str, str]:
    """Other spellings of the values. Raises `InputError` if some sites' numbers are no such thing."""
    lists = _values(column, Holds.CATEGORIES, Holds.NUMBERS).values()
    numeric = [column.drafts[site] for site in column.holding(Holds.NUMBERS)]
    levels, found = not any(draft.ranges for draft in numeric), {value for each in lists for value in each}
    if levels and (pair := truth_words(list(lists))):
        return truth_aliases(pair)
    if not numeric:
        return truth_aliases(found)
    # The numbers may be codes without V57 or without the zero of 02134, or the levels 0, 1, 2 without "3+".
    for values in _values(column, Holds.CATEGORIES).values():
        are_numbers = [number(value) is not None or is_code(value) for value in values]
        if not any(are_numbers) or not (levels or all(are_numbers)):
            raise column.disagreement()
    codes = sorted(value for value in found if value.isdigit() and value.startswith("0") and value != "0")
    return {code.lstrip("0") or "0": code for code in codes}


def _notes(column: SiteColumns, aliases: dict[str, str]) -> list[str]:
    lists = {
        site: {aliases.get(value, value) for value in values}
        for site, values in _values(column, Holds.CATEGORIES, Holds.NUMBERS).items()
        if len(values) > 1
    }
    return [
        f"{one} and {other} share no value of {column.name!r}, such as {min(lists[one])!r} and "
        f"{min(lists[other])!r}. They are taken for different categories."
        for one, other in combinations(lists, 2)
        if lists[one].isdisjoint(lists[other])
    ][:1]
