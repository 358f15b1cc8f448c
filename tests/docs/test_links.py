"""The docs' links lead somewhere, and their first examples run."""

import re

import pytest

from checkout import ROOT
from expunge_sim import harness
from expunge_sim.cheats import CHEATS
from expunge_sim.scenario import Scenario
from simulations import started

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md"), *ROOT.glob("docs/*/*.md")])


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    named = re.findall(r'<a id="(.*?)">', page.read_text())
    return {*named, *(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page_and_its_python_runs():
    readme, made = (ROOT / "README.md").read_text(), {}
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []
    exec(block("README.md", "python"), made)
    model, patients = made["model"], made["patients"]
    rebuilt = made["TableModel"](schema=model.schema_).fit(patients[3:], "target")
    assert model.predict_proba(patients) == pytest.approx(rebuilt.predict_proba(patients), abs=1e-9)


def test_the_example_scenario_goes_as_it_expects(tmp_path):
    (tmp_path / "example.toml").write_text(block("docs/reference/scenarios.md", "toml"))
    with started(tmp_path / "run", Scenario.read(tmp_path / "example.toml")) as stage:
        assert harness.play(stage)["requests"][0]["state"] == "erased"
        assert stage.unmet == []


def test_every_cheat_is_described():
    page = (ROOT / "docs/reference/cheats.md").read_text()
    assert [name for names in CHEATS.values() for name in names if f"`{name}`" not in page] == []
