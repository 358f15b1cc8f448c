"""What an operator learns from the sites that are custodians: ids and figures, and never a record."""

from collections.abc import Sequence
from functools import cached_property

from expunge import v1 as pb
from expunge.client import OperatorClient
from expunge.client.sites import SiteCalls
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.drafting import Draft
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.rereading import note_draw, with_ids
from expunge_operator.inputs.roster import Roster, SiteLists, draw_roster
from expunge_operator.output import in_words
from expunge_operator.plan import EVALUATION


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

    def lists(self) -> SiteLists:
        """Who is in the files now. Every site must answer, since a person may be at any of them."""
        lists = SiteLists({site: self.calls(site).subjects() for site in self.names})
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

    def draft(self) -> Draft:
        """The sites' drafts, merged."""
        raise InputError("with sites as custodians, the scenario must declare its schema")

    def check(self) -> None:
        """Have each site encode its whole file, so that a bad one is found before anyone is enrolled."""
        for site in (site for site in self.names if site not in self._checked):
            self.calls(site).check(self._folder.schema)
            self._checked.add(site)

    def commit(self, site: str, bindings: Sequence[pb.Binding]) -> list[pb.Committed]:
        """One site's answer for each binding."""
        return self.calls(site).commit(self._folder.schema, bindings, self._folder.read_note("labels", []))

    def quality(self, model: str) -> float | None:
        """The mean, by rows, of what each site measures on its held-out subjects, if it has enough."""
        found = []
        for site in self.names if self._folder.scenario.data.holdout else ():
            try:
                found.append(self._client.evaluate(model, site, EVALUATION))
            except ExpungeError as error:
                if error.transient or error.reason is Reason.WRONG_STATE:
                    raise
        rows = sum(each.rows for each in found)
        return sum(each.quality * each.rows for each in found) / rows if rows else None
