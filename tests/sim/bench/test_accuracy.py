import json
from pkgutil import resolve_name

import pytest
from typer.testing import CliRunner

from expunge_cli import app
from expunge_cli.simulation.bench_accuracy import GROUPS
from expunge_sim.bench.accuracy import private
from expunge_sim.bench.accuracy.figures import Figure


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "accuracy", *map(str, arguments)])


def test_every_group_names_a_function():
    assert all(callable(resolve_name(f"expunge_sim.bench.accuracy.{g.function}")) for g in GROUPS.values())


@pytest.mark.parametrize(
    ("figure", "code"),
    [
        (Figure("x", 1, least=1, most=1), 0),
        (Figure("x", 0.9, least=1), 1),
        (Figure("x", 1e-9, most=0), 1),
        (Figure("x", float("nan")), 1),
    ],
)
def test_a_missed_target_is_exit_code_1(monkeypatch, figure, code):
    monkeypatch.setattr(private, "epsilon_figures", lambda sources: [figure])
    done = bench("epsilon", "--json")
    assert (done.exit_code, json.loads(done.stdout)["figures"][0]["met"]) == (code, not code)
    assert ("MISSED" in bench("epsilon").stdout) == code


def test_missing_data_is_named_before_anything_is_measured(tmp_path):
    done = bench("epsilon", "kinds", "--data", tmp_path)
    assert "adult.csv; set --data" in str(done.exception) and not done.stdout
    assert "choose from trees, kinds" in str(bench("everything").exception)


def test_our_membership_attacks_beat_chance_and_a_peer_without_art_is_named(tmp_path):
    figures = json.loads(bench("membership", "--quick", "--json").stdout)["figures"]
    assert len(figures) == 12 and all(figure["value"] > 0.75 for figure in figures)
    (python := tmp_path / "python").write_text("#!/bin/sh\necho 'No module named art' >&2; exit 1\n")
    python.chmod(0o700)
    failure = bench("membership", "--quick", "--peer", python).exception
    assert "could not run art_membership.py: No module named art" in str(failure)
