"""`expunge draft` at each site and `expunge merge` at the operator, with no service running."""

import tomllib

import pytest
from typer.testing import CliRunner

from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge_cli import app


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def site(folder, header, rows):
    folder.mkdir()
    (folder / "party.toml").write_text(f'name = "{folder.name}"\n[data]\npath = "own.csv"\nlabel = "ill"\n')
    (folder / "own.csv").write_text("\n".join([header, *rows]))
    return folder


def test_two_sites_drafts_become_a_schema_for_a_scenario(tmp_path):
    north = site(tmp_path / "north", "age,smokes,ill", [f"{r % 61},{r % 2 > 0},no" for r in range(200)])
    south = site(tmp_path / "south", "ILL,Smokes,ward,Age", [f"Yes,{r % 2},a,{r % 47}" for r in range(200)])
    for name, folder in (("north", north), ("south", south), ("again", north)):
        command("draft", folder, "--out", tmp_path / f"{name}.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "north.json").read_text()

    merging = ("merge", tmp_path / "north.json", tmp_path / "south.json", "--out", tmp_path / "schema.toml")
    said = command(*merging)
    schema = Schema(**tomllib.loads('title = "ours"' + (tmp_path / "schema.toml").read_text())["schema"])
    assert f'schema_digest = "{schema.digest}"' in said
    assert "ward: left out, it is only at south, and not at north" in said
    first, second = (read_table(folder / "own.csv", label="ill").encode(schema) for folder in (north, south))
    assert (first[:47] == second[:47]).all()
    assert (first[0, -2:] != first[1, -2:]).all()
    with pytest.raises(InputError, match="never overwritten"):
        command(*merging)
    with pytest.raises(InputError, match=r"own\.csv is not a site's draft"):
        command("merge", north / "own.csv", "--out", tmp_path / "other.toml")


def test_a_site_takes_the_scenarios_types_and_the_merge_names_a_quantity(tmp_path):
    north = site(tmp_path / "north", "grade,ill", [f"{row % 3},{row * 1.5}" for row in range(200)])
    types = "--type", "Grade=category", "--type", "ill=number"
    assert "grade: categories" in command("draft", north, "--out", tmp_path / "north.json", *types)
    assert 'kind = "ridge"' in command("merge", tmp_path / "north.json", "--out", tmp_path / "schema.toml")


def test_at_the_site_an_error_gives_its_cause(tmp_path):
    north = site(tmp_path / "north", "age,ill", [*(f"{row % 61},no" for row in range(99)), "old,no"])
    with pytest.raises(InputError, match="row 101, column 'age': 'old' is not a number"):
        command("draft", north, "--out", tmp_path / "north.json")
    assert not [*tmp_path.rglob("*.json")]
