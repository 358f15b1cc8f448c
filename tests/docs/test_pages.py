import re
import tomllib

import pytest

from checkout import ROOT
from expunge.models.catalogue import KINDS, kind_class
from expunge_cli.simulation.bench_accuracy import GROUPS
from expunge_sim.scenario import Scenario

DOCS = ROOT / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", KINDS)
def test_the_guide_gives_each_kinds_guarantee_and_audits(name):
    kind, audits = kind_class(name), ", ".join(audit.upper() for audit in kind_class(name).audits)
    assert re.search(
        rf"^\| `{name}` \| {kind.guarantee}[^|]* \| {audits} \|", page("guides/choosing.md"), re.MULTILINE
    )


def test_every_group_is_documented():
    assert [
        name
        for name in GROUPS
        if f"`{name}`" not in page("reference/accuracy.md") + page("guides/choosing.md")
    ] == []


@pytest.mark.parametrize("name", ["guides/poison.md", "guides/existing-models.md"])
def test_the_scenarios_on_a_page_are_valid(name):
    (text,) = re.findall(r"```toml\n(.*?)```", page(name), flags=re.DOTALL)
    assert Scenario.parse(tomllib.loads(text), name).data.bundled == "digit-images"
