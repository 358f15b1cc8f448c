"""A simulation's results, which include the report."""

import time

from expunge_auditor.judgement import TOLERANCE
from expunge_operator.folder import spares
from expunge_operator.results import Json, read_result
from expunge_operator.results.writing import Results
from expunge_sim.report import live
from expunge_sim.report.page import NAME as REPORT
from expunge_sim.report.page import write_report
from expunge_sim.report.pictures import drop_stale_pictures


class RunResults(Results):
    def note_setting(self) -> None:
        """What the report must know of the run before anything has happened."""
        scenario = self._folder.scenario
        setting = {
            "time": time.time(),
            "clock": self._client.now(),
            "title": scenario.title,
            "description": scenario.description.strip(),
            "parties": [{"role": role} | plan.model_dump() for role, plan in scenario.parties()],
            "purposes": [purpose.name for purpose in scenario.purposes],
            "privacy_budget": scenario.privacy_budget.model_dump(),
            "tolerance": TOLERANCE,
        }
        self._folder.write_note("setting", setting)

    def live_view(self) -> str | None:
        return live.address(self._folder.path)

    def _write_report(self, result: Json) -> None:
        if not self._folder.read_note("setting", {}):
            self.note_setting()
        drop_stale_pictures(self._folder.path, len(result["requests"]))
        write_report(self._folder.path)

    def _inspect(self) -> None:
        path, damage, report = self._folder.path, self._folder.damage, self._folder.path / REPORT
        if read_result(path) and not (report.exists() and b"</html>" in report.read_bytes()[-20:]):
            damage[report] = spares.MADE_AGAIN
        if live.pid(path) and not live.address(path):
            damage[live.home_of(path) / live.ADDRESS] = "is damaged; `expunge start` serves a new view"
        super()._inspect()
