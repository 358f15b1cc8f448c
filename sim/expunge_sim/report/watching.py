"""What the live view shows of a running simulation, whichever of its parties are up."""

import secrets
import threading
from pathlib import Path

from expunge.client import OperatorClient
from expunge.errors import ExpungeError
from expunge.runtime.party_folder import CLOCK, JOURNAL, running_pid
from expunge.v1 import Register
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.folder.pseudonyms import NAME, PseudonymList
from expunge_operator.report.history import Evidence
from expunge_operator.report.reading import Overview, kept_log, read_overview
from expunge_operator.results import Json
from expunge_sim.folder import RunFolder
from expunge_sim.report.facts import gather


class Watcher:
    """Asks the controller and the auditor for the histories, and remembers the last that it was told."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._overview: Overview | None = None

    def down(self) -> list[str]:
        """The parties that are not running."""
        folder = RunFolder(self._path)
        return [each.name for each in folder.directory.parties if not running_pid(folder.party(each.name))]

    def stamp(self) -> str:
        """Changes whenever anything is recorded, the clock is moved, or a party stops or starts."""
        harness = self._path / "harness"
        journals = [*self._path.glob(f"parties/*/{JOURNAL}"), harness / JOURNAL]
        written = [path.stat().st_mtime_ns for path in (*self._path.glob("result.json"), harness / CLOCK)]
        return f"{hash((sum(path.stat().st_size for path in journals), *written, *self.down())):x}"

    def facts(self) -> Json:
        """The report's facts, with their `stamp` and the parties that are `down`."""
        with self._lock:
            folder, stamp, down = OperatorFolder(self._path), self.stamp(), self.down()
            notices = [f"{name} is down." for name in down]
            try:
                self._overview = _ask(folder)
            except ExpungeError:
                notices.append(
                    "The controller does not answer, so people, models and grants are as they last stood."
                    if self._overview
                    else "The controller has not answered yet, so no person, model or grant is shown."
                )
                if folder.directory.controller.name not in down:
                    stamp = secrets.token_hex(8)  # So that the next poll tries again.
            nothing = Overview([], Register(), folder.directory, Evidence("", ""), {})
            facts = gather(folder, self._overview or nothing)
        if self._overview is None:
            facts |= {"date": "", "answer": facts["answer"] | {"headline": "Waiting for the controller."}}
        return facts | {"stamp": stamp, "down": down, "notices": notices + facts["notices"]}


def _ask(folder: OperatorFolder) -> Overview:
    # The list is read without the folder's lock, so that watching never waits for a command, or holds one up.
    (enrolled := PseudonymList(folder.harness / NAME, folder.spares / NAME)).read()
    ids = {each.pseudonym: each.subject for each in enrolled.everyone()}
    with OperatorClient.from_keys(folder.path) as client:
        client.retry_seconds = lambda: 0
        return read_overview(client, lambda _: ids, copies=enrolled.copies, kept=kept_log(folder))
