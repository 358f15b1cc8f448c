"""Every source path and dotted name that the docs give exists."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest

from checkout import ROOT

# The changelog also names what is gone.
PAGES = sorted([ROOT / "README.md", *ROOT.glob("[a-z]*/README.md"), *ROOT.glob("docs/**/*.md")])
SOURCE = [
    "auditor",
    "cli",
    "controller",
    "docs",
    "examples",
    "expunge",
    "gateway",
    "operator",
    "processor",
    "protos",
    "sim",
    "tests",
    ".ci",
]
PATH = re.compile(rf"(?<![\w/.-])((?:{'|'.join(map(re.escape, SOURCE))}|expunge_\w+)/[\w/.*-]*)")
DOTTED = re.compile(r"(?<![\w/.-])expunge(?:_[a-z]+)?(?:\.\w+)+(?![\w/])")
# The tags of hashes, and the group of an entry point.
LOOKALIKES = {
    "expunge/v1/calibration",
    "expunge/v1/freedom",
    "expunge/v1/crosses/",
    "expunge/v1/transfer",
    "expunge.kinds",
}


def code_in(text):
    return "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))


def importable(name):
    """A module is only looked for, since a benchmark may need a package that is not installed."""
    with suppress(ImportError):
        if find_spec(name):
            return True
    try:
        resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def missing(text, folder):
    """A path is taken from the repository's root, or from the page's own folder."""
    code = code_in(text)
    paths = {*PATH.findall(code), *re.findall(r"`([\w/]+\.py)`", text)} - LOOKALIKES
    names = set(DOTTED.findall(code)) - LOOKALIKES
    for module, imported in re.findall(r"^from (expunge[\w.]*) import (.+)", code, re.MULTILINE):
        names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    lost = [path for path in paths if not [*ROOT.glob(path), *folder.glob(path)]]
    return sorted([*lost, *(name for name in names if not importable(name))])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_what_a_page_names_exists(page):
    assert missing(page.read_text(encoding="utf-8"), page.parent) == []


def test_a_stale_name_is_found():
    text = (
        "`expunge/errors.py`, `sim/gone/`, `gone.py`, `expunge.errors.Reason`, `expunge_sim.data.tables`\n"
        "```python\nfrom expunge.errors import Gone, Reason\n```"
    )
    assert missing(text, ROOT) == ["expunge.errors.Gone", "expunge_sim.data.tables", "gone.py", "sim/gone/"]


def test_the_path_of_an_erasure_has_each_file_once_and_names_what_it_defines():
    page = (ROOT / "docs/internals/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\S+\.py)` \| (.*?) \|", page, re.MULTILINE)
    assert rows and len(dict(rows)) == len(rows)
    for path, names in rows:
        defined = re.findall(r"^ *(?:def|class) (\w+)", (ROOT / path).read_text(), re.MULTILINE)
        assert set(re.findall(r"\w+", names)) <= set(defined), path
