"""A site a file, through the installed command. Every process notes each time that it opens one of them."""

import json
import os
import tomllib

import pytest

from hospitals import BOTH, SITES, Hospitals
from simulations import expunge, result_in

HOOK = """
import json, os, sys

def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith({names!r}):
        with open({log!r}, "a") as log:
            print(json.dumps([os.path.basename(str(arguments[0])), sys.argv]), file=log)

sys.addaudithook(note)
"""


@pytest.fixture
def files(tmp_path):
    return Hospitals(tmp_path, count=100)


@pytest.fixture
def watched(files, tmp_path):
    """Runs a command. Afterwards, each file must have been opened by its site's process and no other."""
    log, names = tmp_path / "opened.jsonl", tuple(f"{site}.csv" for site in SITES)
    (hooks := tmp_path / "hooks").mkdir()
    (hooks / "sitecustomize.py").write_text(HOOK.format(names=names, log=str(log)))
    environment = os.environ | {"PYTHONPATH": str(hooks)}
    yield lambda *arguments, **options: expunge(*arguments, cwd=tmp_path, env=environment, **options)
    opened = [json.loads(line) for line in log.read_text().splitlines()]
    assert {name for name, _ in opened} == set(names)
    for name, command in opened:
        assert any(each.endswith(f"/parties/{name.removesuffix('.csv')}/party.toml") for each in command)


def test_only_a_sites_own_process_opens_its_file(files, watched, tmp_path):
    names, run = [f"{site}.csv" for site in SITES], tmp_path / "run"
    try:
        up = watched("up", *names, "--label", "diagnosis", "--subject", "id", "--erase", BOTH, "--out", run)
        assert "each taken for one person: 1." in up.stdout
        watched("erase", run, "p-101")
        watched("down", run)
        watched("start", run)
        watched("consent", run, "p-101")
        watched("join", run, "exact")
        watched("hold", run, "p-202", "--exemption", "legal-claims", "--reason", "a claim")
        watched("erase", run, "p-202", code=1)
        assert "Records held by north: no." in watched("access", run, "p-001").stdout
        assert "west is the custodian of 100 subjects" in watched("records", run).stdout
        assert "--data does not apply" in watched("consent", run, "p-001", "--data", names[0], code=2).stderr
        assert (
            "test file or --examples"
            in watched("purge", run, "exact", "--count", 1, "--open-escrow", code=2).stderr
        )
        watched("status", run)
    finally:
        watched("down", run)
    result = result_in(run)
    assert [(each["subject"].lower(), each["state"]) for each in result["requests"]] == [
        (BOTH, "erased"),
        ("p-101", "erased"),
        ("p-202", "refused"),
    ]
    assert result["models"][0]["accuracy_after"] > 0.7
    certificate, kit = run / result["requests"][0]["certificate"], run / f"subjects/{BOTH}.json"
    watched("verify", certificate, "--trust", run / "auditor.pub", "--kit", kit)


def test_init_writes_a_scenario_with_the_sites_merged_drafts(files, watched, tmp_path):
    said = watched(
        "init", *map(files.path, SITES), "--label", "diagnosis", "--out", "plans/sites.toml"
    ).stdout
    assert "300 records of 300 subjects" in said
    written = tomllib.loads((tmp_path / "plans/sites.toml").read_text())
    assert [(each["name"], each["data"]) for each in written["processors"]] == [
        (s, f"../{s}.csv") for s in SITES
    ]
    watched("run", "plans/sites.toml", "--erase", "south:17", "--out", "run")
    assert tomllib.loads((tmp_path / "run/scenario.toml").read_text())["schema"] == written["schema"]
    requests = result_in(tmp_path / "run")["requests"]
    assert [each["state"] for each in requests] == ["erased"] * 2
    assert requests[1]["subject"] == "south:17"


def test_a_file_without_the_label_names_its_site_and_the_command_can_be_repeated(files, tmp_path):
    files.path("west").write_text(files.path("west").read_text().replace("diagnosis", "result"))
    done = expunge("run", *map(files.path, SITES), "--label", "diagnosis", "--out", tmp_path / "run", code=2)
    assert "west's file west.csv: there is no column 'diagnosis'" in done.stderr
    assert not (tmp_path / "run").exists()
