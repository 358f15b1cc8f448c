"""The report's page: its facts, a style sheet and a script in one file."""

from collections.abc import Sequence
from pathlib import Path

from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.report.facts import facts_of
from expunge_operator.report.reading import Overview
from expunge_operator.report.rendering import ASSETS, Page, render
from expunge_operator.results import Json, read_result

__all__ = ["NAME", "Page", "draw", "folder_facts", "folder_report", "report_page"]

NAME = "report.html"
# In the order in which they are joined into one script. Any others come next, and main.js is last.
_SCRIPTS = ("elements", "words", "answer", "register", "person", "graph", "grants", "readers", "models")


def report_page(overview: Overview, *, title: str, result: Json | None = None) -> Page:
    """The report with its register. `result` adds the models' quality, and who could read what."""
    return draw(facts_of(overview, title=title, result=result or {}))


def folder_report(folder: OperatorFolder, overview: Overview) -> Page:
    """The same, with all that an operator's folder can add."""
    return draw(folder_facts(folder, overview, read_result(folder.path)))


def folder_facts(folder: OperatorFolder, overview: Overview, result: Json) -> Json:
    """The facts of `folder_report`."""
    scenario = folder.scenario
    return facts_of(overview, title=scenario.title, result=result) | {
        "description": scenario.description.strip(),
        "privacy_budget": scenario.privacy_budget.model_dump(),
    }


def draw(facts: Json, scripts: Sequence[Path] = (), *, live: bool = False) -> Page:
    """A page of these facts, with more `scripts` for any more sections. A `live` one may poll its server."""
    own = [ASSETS / f"{name}.js" for name in (*_SCRIPTS, "certificates")]
    allowed = "form-action 'none'" + "; connect-src 'self'" * live
    return render(
        "page.html", "report.css", [*own, *scripts, ASSETS / "main.js"], allowed, facts=facts, live=live
    )
