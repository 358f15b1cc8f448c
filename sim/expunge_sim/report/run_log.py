"""Reading what a run recorded: its journals and its result."""

import json
from contextlib import suppress
from pathlib import Path

from expunge.runtime.journal import read_line
from expunge.runtime.party_folder import JOURNAL
from expunge.runtime.storage.files import file_name
from expunge_operator.results import Json, read_result


class RunLog:
    """Every journal of a run merged into one list, with the run's setting and result."""

    def __init__(self, folder: Path) -> None:
        events = read_journal(folder / "harness" / JOURNAL)
        self.setting: Json = json.loads((folder / "harness" / "setting.json").read_bytes())
        """What the harness noted first: the title, the parties, and who was told to cheat."""
        self.result = read_result(folder)
        """Empty until the run has written one. It is read first, so the parties' journals are never older."""
        for party in self.setting["parties"]:
            events += read_journal(folder / "parties" / file_name(party["name"]) / JOURNAL, party["name"])
        self.events = sorted(events, key=lambda event: event["time"])
        """Oldest first. `by` is the party whose journal it is from, or None for the harness."""

    def of(self, *names: str) -> list[Json]:
        """The events that have one of these names, oldest first."""
        return [event for event in self.events if event["event"] in names]

    def when(self, event: Json) -> float:
        """In seconds since the run began."""
        return round(float(event["time"] - self.setting["time"]), 4)


def read_journal(path: Path, by: str | None = None) -> list[Json]:
    """A journal's events, each marked with `by`. A line that is cut short or damaged is passed over."""
    events = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            events.append(read_line(line) | {"by": by})
    return events
