"""One command's use of a folder: its client, what it tells the user, and what was not as expected."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from rich import progress as bars
from rich.console import Console

from expunge.errors import ExpungeError
from expunge.runtime.clock import Clock
from expunge.runtime.journal import Journal
from expunge.runtime.party_folder import CLOCK, JOURNAL
from expunge_operator.client import FolderClient
from expunge_operator.output import line, printable
from expunge_operator.report.writing import ReportedResults


class Session:
    def __init__(self, client: FolderClient, out: Console) -> None:
        self.client, self.results, self.out = client, ReportedResults(client), out
        self.unmet: list[str] = []
        """A sentence for each expectation that did not hold."""

    @cached_property
    def journal(self) -> Journal:
        folder = self.client.folder
        return Journal(folder.harness / JOURNAL, Clock(None if folder.deployed else folder.harness / CLOCK))

    def say(self, text: str) -> None:
        """Tell the user, and keep the text in the journal for the report. It may name a subject."""
        line(self.out, text)
        if not self.client.folder.hashed:
            self.journal.record("told", text=text.strip())

    def expect(self, what: str, expected: object, found: object) -> None:
        """Add to `unmet` if something is expected, and what was found differs."""
        if expected is not None and expected != found:
            self.unmet.append(f"{what}: expected {expected}, found {found}")

    @contextmanager
    def working(self, text: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Show progress on a terminal. Elsewhere, long work is announced by a line."""
        counted = [bars.BarColumn(), bars.MofNCompleteColumn()] if total else []
        columns = [
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            *counted,
            bars.TimeElapsedColumn(),
        ]
        if not self.out.is_terminal and (total or 0) >= 1_000:
            line(self.out, f"{text} ...")
        with bars.Progress(
            *columns, console=self.out, transient=True, disable=not self.out.is_terminal
        ) as progress:
            task = progress.add_task(printable(text), total=total)
            yield lambda done: progress.advance(task, done)

    @contextmanager
    def expecting(self, what: str, refusal: str | None = None) -> Iterator[None]:
        """Tell of a refusal in the block, and go on. `refusal` is the reason that is expected, if any."""
        try:
            yield
        except ExpungeError as error:
            self.say(f"  Refused: {error}.")
            found = f"{error.reason.name} ({error})" if error.reason.name != refusal else refusal
            self.expect(what, refusal or "no refusal", found)
        else:
            self.expect(what, refusal, "no refusal")
