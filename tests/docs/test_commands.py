"""Every command that the docs give exists, and takes the options that they give it."""

import re

import pytest
import typer
from typer.core import TyperGroup

from checkout import ROOT
from expunge_cli import COMMANDS, app

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
LIST = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
NAMES = [name for panel in COMMANDS.values() for name in panel]
# The name of a file's format.
LOOKALIKES = {"site draft 1"}


def commands_in(text):
    """What follows `expunge` at the start of a line of a code block, or of a span of code."""
    blocks = "".join(re.findall(r"```.*?```", text, re.DOTALL)).replace("\\\n", "")
    spans = re.findall(r"`expunge\s([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    lines = re.findall(r"^(?:\$ )?expunge ([^#\n]+)", blocks, re.MULTILINE)
    return [line for line in (*lines, *spans) if line not in LOOKALIKES]


def unknown(line):
    """The command or the options of this line that `expunge` does not have."""
    command, words = typer.main.get_command(app), line.split()
    while isinstance(command, TyperGroup) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if words[0] not in command.commands:
            return words[:1]
        _, command, words = command.resolve_command(typer.Context(command), words)
    known = {"--help", *(name for one in command.params for name in (*one.opts, *one.secondary_opts))}
    given = re.findall(r"--[\w-]+", re.sub(r'".*?"', "", " ".join(words)))
    return [option for option in given if option not in known]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_exist(page):
    lines = commands_in(page.read_text(encoding="utf-8"))
    assert {line: names for line in lines if (names := unknown(line))} == {}


def test_the_list_has_every_command_and_only_their_options():
    cells = re.findall(r"^\| (`[a-z].*?) \|", LIST, re.MULTILINE)
    lines = [line for cell in cells for line in re.findall(r"`(.*?)`", cell) if line.split()[0] in NAMES]
    assert {line.split()[0] for line in lines} == set(NAMES)
    assert {line: names for line in lines if (names := unknown(line))} == {}


def test_a_stale_command_or_option_is_found():
    text = "`expunge gone DIR`, `expunge ca\nlost`\n```sh\nexpunge log a \\\n  --json --old  # --why\n```"
    assert [unknown(line) for line in commands_in(text)] == [["--old"], ["gone"], ["lost"]]
