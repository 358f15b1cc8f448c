"""What an operator learns from the sites that are custodians: ids and figures, and never a record."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from expunge import v1 as pb
from expunge.client import OperatorClient
from expunge.client.sites import SiteCalls
from expunge.data.subject_ids import person_of
from expunge.data.tables import read_table
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.choices import chosen_types
from expunge.features.drafting import Draft
from expunge.features.names import column_key
from expunge.models.measurement import Measurement, combine
from expunge.protocol.evaluations import unpack_evaluation
from expunge.runtime.worker import at_once
from expunge.site_drafts.format import SiteDraft
from expunge.site_drafts.merging import merge_drafts, merge_labels, merge_quantity
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.population import outside_file, with_public_classes
from expunge_operator.inputs.rereading import note_draw, with_ids
from expunge_operator.inputs.roster import Roster, SiteLists, draw_roster
from expunge_operator.output import in_words
from expunge_operator.party_settings import has_private_model
from expunge_operator.plan import EVALUATION, DataPlan, Plan


class FolderSites:
    """The custodians of a folder's scenario. A call raises `ExpungeError`, which names the site at fault."""

    def __init__(self, folder: OperatorFolder, client: OperatorClient) -> None:
        self._folder, self._client = folder, client
        self.names = folder.scenario.custodians
        self.named = in_words(self.names)
        self._checked: set[str] = set()

    def calls(self, site: str) -> SiteCalls:
        """The operator's calls to one of them."""
        return SiteCalls(self._client, site)

    def lists(self, *, compare: bool = False) -> SiteLists:
        """Who is in the files now. Every site must answer, since a person may be at any of them."""
        lists = SiteLists(at_once(lambda site: self.calls(site).subjects(compare=compare), self.names))
        numbered = [site for site, listed in lists.lists.items() if listed.numbered]
        if numbered and (column := self._folder.scenario.data.subject):
            raise InputError(
                f"the scenario tells people apart by the column {column!r}, and the [data] in the party.toml "
                f"of {in_words(numbered)} has no subject, so a person at two sites would be enrolled twice"
            )
        return lists

    def ids(self) -> list[str]:
        """One id for each person."""
        return self.lists().ids()

    def ids_in(self, file: Path) -> list[str]:
        """The people in the site's file that has this path, or this name if only the site knows its path."""
        lists, paths = self.lists(), {each.name: each.data for each in self._folder.scenario.processors}
        chosen = [
            listed
            for site, listed in lists.lists.items()
            if file.name == listed.file
            and (
                file.parent == Path()
                or not isinstance(own := paths[site], Path)
                or own.resolve() == file.resolve()
            )
        ]
        if not chosen:
            files = in_words([f"{listed.file} at {site}" for site, listed in lists.lists.items()])
            raise InputError(
                f"the records stay at the sites, and {file} is no site's file. Add the rows to one of "
                f"{files}, and give that name to --data"
            )
        people = {person_of(each.id) for listed in chosen for each in listed.subjects}
        return [subject for subject in lists.ids() if person_of(subject) in people]

    @cached_property
    def roster(self) -> Roster:
        """The first use draws who is held out, and notes it for all later commands."""
        lists, folder = self.lists(), self._folder
        with folder.subjects.locked():
            scenario, first, _ = with_ids(folder, lists.ids(), lists.name)
            roster = draw_roster(scenario, lists, first)
            if first is None:
                note_draw(folder, roster.draw)
        return roster

    def draft_again(self, scenario: Plan, pseudonyms: Collection[str]) -> tuple[Draft, Sequence[str]]:
        """As `draft`, for a changed scenario. A site drafts a new column from these subjects."""
        self.forget()
        lists = self.roster.lists.lists.values()
        ids = {person_of(each.id) for own in lists for each in own.subjects if each.pseudonym in pseudonyms}
        return self._draft(scenario, lambda subject: person_of(subject) in ids)

    def forget(self) -> None:
        """Ask the sites again, from now on, who is in their files and whether those can be encoded."""
        vars(self).pop("roster", None)
        self._checked.clear()

    def draft(self) -> tuple[Draft, Sequence[str]]:
        """The declared schema or the sites' merged drafts, and a sentence on each doubtful difference.

        A draft is no private release, so for a private model it is made from people who are not in it.
        """
        return self._draft(self._folder.scenario, lambda subject: True)

    def _draft(self, scenario: Plan, counts: Callable[[str], bool]) -> tuple[Draft, Sequence[str]]:
        plan, notes = scenario.data, tuple[str, ...]()
        if scenario.features:
            draft = Draft(scenario.features, {})
        elif has_private_model(scenario) and not self._apart and (path := outside_file(plan)):
            draft = _draft_of_file(path, plan)
        else:
            drafts = self._drafts(plan, counts)
            chosen_types(
                plan.column_types,
                list({column_key(c.name): c.name for d in drafts for c in d.columns}.values()),
            )
            merged = merge_drafts(drafts, plan.skip, filters=plan.filters)
            draft = merged.for_private_models() if has_private_model(scenario) else merged
            notes = merged.notes
        shared = (lambda: merge_labels(self._label_drafts())) if self._apart else None
        return Draft(with_public_classes(scenario, draft.schema, shared), draft.left_out), notes

    def quantity(self) -> bool:
        """Whether the sites find the label to be a quantity."""
        return merge_quantity(self._label_drafts())

    @property
    def _apart(self) -> bool:
        return has_private_model(self._folder.scenario) and bool(self.roster.held_out)

    def _label_drafts(self) -> list[SiteDraft]:
        return self._drafts(self._folder.scenario.data, lambda subject: True, labels_only=True)

    def _drafts(
        self, plan: DataPlan, counts: Callable[[str], bool], *, labels_only: bool = False
    ) -> list[SiteDraft]:
        roster, apart = self.roster, self._apart
        counted = list(filter(counts, roster.held_out if apart else roster.members))

        def draft_at(site: str) -> SiteDraft:
            return self.calls(site).draft(
                plan.skip,
                roster.lists.at(site, counted),
                types=plan.column_types,
                apart=apart,
                labels_only=labels_only,
            )

        return list(at_once(draft_at, self.names).values())

    @cached_property
    def labels(self) -> list[str]:
        """How every site is to spell the classes, unless the schema says. It is agreed once, and noted."""
        if self._folder.schema.classes:
            return []
        if "spellings" not in (noted := self._folder.read_note("labels", {})):
            noted = {"spellings": merge_labels(self._label_drafts())}
            self._folder.write_note("labels", noted)
        return list(noted["spellings"])

    def check(self) -> None:
        """Have each site encode its whole file, so that a bad one is found before anyone is enrolled."""
        schema, unchecked = self._folder.schema, [site for site in self.names if site not in self._checked]
        self._checked.update(at_once(lambda site: self.calls(site).check(schema), unchecked))

    def commit(self, site: str, bindings: Sequence[pb.Binding]) -> list[pb.Committed]:
        """One site's answer for each binding."""
        return self.calls(site).commit(self._folder.schema, bindings, self.labels)

    def measure(self, model: str) -> Measurement | None:
        """What the sites that have enough held-out subjects measure on them, taken together."""

        def at(site: str) -> Measurement | None:
            try:
                return unpack_evaluation(self._client.evaluate(model, site, EVALUATION))
            except ExpungeError as error:
                if error.transient or error.reason is Reason.WRONG_STATE:
                    raise
                return None

        measured = at_once(at, self.names if self._folder.scenario.data.holdout else ())
        found = [each for each in measured.values() if each]
        return combine(found) if found else None


def _draft_of_file(path: Path, plan: DataPlan) -> Draft:
    table = read_table(path, label=None, options=plan.read)
    unused = {column_key(name) for name in (plan.label, plan.subject, *plan.skip) if name}
    table = replace(table, columns=[name for name in table.columns if column_key(name) not in unused])
    draft = table.draft(types=plan.column_types, filters=plan.filters).for_private_models()
    return Draft(draft.schema.model_copy(update={"drafted_from_subjects": False}), draft.left_out)
