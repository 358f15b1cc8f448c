"""Every command, option and importable name that a release documented is still there.

A line of commands.txt is a command with its arguments and options. A line of names.txt is a module and
names in it.
"""

from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest
import typer

from expunge_cli import app


def lines(name):
    return [
        line for path in Path(__file__).parent.glob(f"*/{name}") for line in path.read_text().splitlines()
    ]


@pytest.mark.parametrize("line", lines("commands.txt"))
def test_a_released_command_takes_what_it_took(line):
    command, words = typer.main.get_command(app), line.split()
    while hasattr(command, "commands"):
        _, command, words = command.resolve_command(typer.Context(command), words)
    taken = [param.opts[0] if param.opts[0].startswith("-") else "ARG" for param in command.params]
    assert set(words) <= set(taken) and words.count("ARG") == taken.count("ARG")


@pytest.mark.parametrize("line", lines("names.txt"), ids=lambda line: line.split()[0])
def test_a_released_name_can_be_imported(line):
    module, *names = line.split()
    found = import_module(module)
    assert all(attrgetter(name)(found) is not None for name in names) and found.__name__ == module
