"""A simulation's report: any folder's, with the sections that only its journals can give."""

from pathlib import Path

from expunge_operator.report.page import Page, draw
from expunge_operator.results import Json

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("calls", "timeline", "journey", "messages", "custody", "audits", "attacks")


def render(facts: Json, *, live: bool = False) -> Page:
    """The page of what `gather` found. A `live` one polls its own server for new facts."""
    return draw(facts, [_ASSETS / f"{name}.js" for name in (*_SCRIPTS, *["live"] * live)], live=live)
