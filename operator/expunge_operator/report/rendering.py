"""Making a page that is one file, and may load nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

ASSETS = Path(__file__).with_name("assets")

_templates = Environment(
    loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


class Page(NamedTuple):
    """A page's HTML, and the content security policy that is in it, for a server to send as a header."""

    html: str
    policy: str


def render(template: str, style: str, scripts: Sequence[Path], allowed: str, /, **values: object) -> Page:
    """Fill a template, which gets its style sheet and the joined scripts. `allowed` ends the policy."""
    css, script = _joined(ASSETS / "base.css", ASSETS / style), _joined(*scripts)
    sources = f"style-src {_hash(css)}; " + f"script-src {_hash(script)}; " * bool(scripts)
    policy = f"default-src 'none'; {sources}img-src data:; base-uri 'none'; {allowed}"
    html = _templates.get_template(template).render(style=css, script=script, policy=policy, **values)
    return Page(html, policy)


@cache
def _joined(*paths: Path) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
