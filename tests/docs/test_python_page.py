"""The page about the clients: its examples run against a simulation, and its tables list real members."""

import re
import tomllib
from enum import Enum

import pytest

import expunge.client
from checkout import ROOT
from expunge_sim.scenario import Scenario
from simulations import expunge as command
from simulations import trained

PAGE = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
CLASSES = {name: getattr(expunge.client, name) for name in expunge.client.__all__ if name[0].isupper()}
WITH_METHODS = [name for name, each in CLASSES.items() if not issubclass(each, Exception | Enum)]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_examples_end_in_a_valid_certificate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plan = Scenario.parse(tomllib.loads(blocks("toml")[0]), "iris.toml")
    with trained(tmp_path / "run", plan):
        capsys.readouterr()
        for example in blocks("python"):
            exec(example, {})
        assert capsys.readouterr().out.startswith(blocks("text")[0] + "erased [('model', 'verified')]")
    command(*blocks("sh")[0].split()[1:])


@pytest.mark.parametrize("name", WITH_METHODS)
def test_the_listed_methods_exist(name):
    section = PAGE.split(f"## `{name}`\n")[1].split("\n## ")[0]
    listed = re.findall(r"(\w+)\(", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE)))
    assert (
        listed and [method for method in listed if not hasattr(getattr(expunge.client, name), method)] == []
    )
