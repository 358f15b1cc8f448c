"""The people of a run whose records stay at the sites: their ids, their sites and their parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from expunge import v1 as pb
from expunge.data.subject_ids import person_of
from expunge.data.tables import Table, read_table
from expunge_operator.inputs.draws import Draw, draw_parts, require_subject
from expunge_operator.output import in_words
from expunge_operator.plan import DataPlan, Plan


class SiteLists:
    """Who is in each site's file. Ids that are one person's, at one site or at several, are one subject."""

    def __init__(self, lists: Mapping[str, pb.SiteSubjects]) -> None:
        self.lists, self.name = lists, f"the data at {in_words(list(lists))}"
        self._ids: dict[str, dict[str, str]] = {}
        for site, listed in lists.items():
            for subject in listed.subjects:
                self._ids.setdefault(person_of(subject.id), {})[site] = subject.id

    @property
    def rows(self) -> int:
        """How many records the sites have between them."""
        return sum(listed.rows for listed in self.lists.values())

    @property
    def shared(self) -> int:
        """How many people are at more than one site."""
        return sum(len(own) > 1 for own in self._ids.values())

    def ids(self, preferred: Iterable[str] = ()) -> list[str]:
        """One id a person, site by site, spelt as in `preferred` or else as at their first site."""
        spelt = {person_of(subject): subject for subject in preferred}
        return [spelt.get(person) or next(iter(own.values())) for person, own in self._ids.items()]

    def sites_of(self, subject: str) -> Mapping[str, str]:
        """By site, this person's id there. Raises `InputError` if no site has them."""
        if (person := person_of(subject)) not in self._ids:
            require_subject(subject, self.name, self.ids())
        return self._ids[person]

    def at(self, site: str, subjects: Iterable[str]) -> list[str]:
        """This site's ids of those among these subjects whom it has."""
        return [own[site] for own in map(self.sites_of, subjects) if site in own]

    @property
    def named_by_label(self) -> bool:
        """Whether, with no subject column, the ids are not row numbers, as with a folder of faces."""
        unnamed = (each.id for listed in self.lists.values() if listed.numbered for each in listed.subjects)
        return not all(subject.rpartition(":")[2].isdigit() for subject in unnamed)


@dataclass
class Roster:
    """What a `Population` is without its records."""

    plan: DataPlan
    lists: SiteLists
    everyone: list[str]
    members: list[str]
    held_out: list[str]
    draw: Draw

    @cached_property
    def public(self) -> Table | None:
        """The file of public records, which is the operator's own."""
        path = self.plan.public
        return read_table(path, label=None, options=self.plan.read) if path else None


def draw_roster(scenario: Plan, lists: SiteLists, first: Draw | None) -> Roster:
    """Given the `first` draw, everyone whom a site still has keeps the part that it gave them."""
    plan, wanted = scenario.data, scenario.named_subjects()
    # Someone who was named may have been erased since, and dropped from their site's file.
    for subject in () if first else wanted:
        lists.sites_of(subject)
    everyone = lists.ids(wanted)
    # Where the label is the person, a model cannot know anyone who is held out.
    hold_out = plan.label != plan.subject and not lists.named_by_label
    named, others, held_out, _ = draw_parts(scenario, everyone, first, hold_out=hold_out)
    late, present = set(map(person_of, plan.late)), set(everyone)
    members = [s for s in (*named, *others) if s in present and person_of(s) not in late]
    draw = first or Draw(lists.rows, held_out, [], others if plan.limit else None)
    return Roster(plan, lists, everyone, members, held_out, draw)
