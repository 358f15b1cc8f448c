"""report.html: the facts, a style sheet and a script in one file that may load nothing else."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from expunge.runtime.storage.files import replace_file
from expunge_operator.results import Json
from expunge_sim.report.facts import gather

NAME = "report.html"
ASSETS = Path(__file__).with_name("assets")
# In the order in which they are joined into one script.
SCRIPTS = (
    *("elements", "words", "answer", "graph", "timeline", "journey", "messages"),
    *("readers", "custody"),
    *("audits", "models", "attacks", "certificates", "main"),
)

_templates = Environment(loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_report(folder: Path) -> None:
    replace_file(folder / NAME, render(gather(folder)))


def render(facts: Json, *, live: bool = False) -> str:
    """The page's HTML. A `live` one may also poll its own server for new facts."""
    style, script = _joined("report.css"), _joined(*(f"{name}.js" for name in SCRIPTS))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'{'; connect-src ' + repr('self') if live else ''}"
    )
    template = _templates.get_template("page.html")
    return template.render(facts=facts, live=live, style=style, script=script, policy=policy)


@cache
def _joined(*names: str) -> str:
    return "\n".join((ASSETS / name).read_text(encoding="utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
