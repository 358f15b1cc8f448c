"""One column as all the sites drafted it, and what merging its numbers or its categories has in common."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from expunge.errors import InputError
from expunge.site_drafts.format import ColumnDraft, Holds

REDRAFT = "delete draft.json in the folder of each site whose file you changed, and draft again"


def named(sites: Iterable[str]) -> str:
    """The sites as a list in a sentence."""
    *first, last = sites
    return f"{', '.join(first)} and {last}" if first else last


def is_repeated(verdicts: Iterable[bool | None]) -> bool:
    """Whether every site that can tell says so. What differs for ten subjects at one site differs in all."""
    return set(verdicts) - {None} == {True}


@dataclass(frozen=True)
class SiteColumns:
    """The drafts of one column, by site."""

    drafts: Mapping[str, ColumnDraft]

    @property
    def name(self) -> str:
        """As the first site spells it."""
        return next(iter(self.drafts.values())).name

    def holding(self, *holds: Holds) -> list[str]:
        """The sites where it holds one of these."""
        return [site for site, draft in self.drafts.items() if draft.holds in holds]

    def disagreement(self) -> InputError:
        """The error for sites whose cells no one type of column can encode."""
        listed = ", and ".join(
            f"{holds} at {named(sites)}"
            for holds in (Holds.NUMBERS, Holds.CATEGORIES, Holds.TEXT, Holds.IMAGES)
            if (sites := self.holding(holds))
        )
        return InputError(
            f"column {self.name!r} holds {listed}. Skip it; or write it alike at every site, {REDRAFT}"
        )


class SiteMarks:
    """The features so far that only say which site a subject is at, which no site can compare by itself.

    Two of them might differ for just one subject, as when a site lacks two tests and one patient has one.
    """

    def __init__(self, sites: Sequence[str]) -> None:
        self._sites, self._marks = sites, [np.ones(len(sites))]

    def admit(self, sites: Collection[str]) -> bool:
        """Add the feature that marks these sites, unless those before it give it."""
        marks = [*self._marks, np.array([site in sites for site in self._sites], dtype=float)]
        if new := bool(np.linalg.matrix_rank(np.array(marks)) == len(marks)):
            self._marks = marks
        return new
