"""Keeping a folder's report.html as current as its result.json."""

from expunge.runtime.storage.files import replace_file
from expunge_operator.folder import spares
from expunge_operator.report.page import NAME, Page, folder_report
from expunge_operator.report.reading import Overview, read_folder_overview
from expunge_operator.results import Json, read_result
from expunge_operator.results.writing import Results


class ReportedResults(Results):
    """Results that include the report. In a folder without kits it has pseudonyms, and no id."""

    def report(self, overview: Overview) -> Page:
        """The folder's report of this overview."""
        return folder_report(self._folder, overview)

    def _write_report(self, result: Json) -> None:
        overview = read_folder_overview(self._client, look_up_ids=False)
        replace_file(self._folder.path / NAME, self.report(overview).html)

    def _inspect(self) -> None:
        report = self._folder.path / NAME
        # An earlier release wrote none for a deployment.
        expected = report.exists() or (read_result(self._folder.path) and not self._folder.deployed)
        if expected and not (report.exists() and b"</html>" in report.read_bytes()[-20:]):
            self._folder.damage[report] = spares.MADE_AGAIN
        super()._inspect()
