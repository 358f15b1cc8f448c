"""The commands on a simulation that is up. Its parties are real processes."""

import json

import pytest
from typer.testing import CliRunner

from expunge.errors import ExpungeError
from expunge_cli import app
from simulations import bundled, expunge, result_in

SCENARIO = """
start = 2027-01-31
keep_records = true
data = { path = "iris.csv", label = "species", subject = "name", holdout = 0, late = ["new"] }
processors = [{ name = "a" }, { name = "b", cheat = "stale-replica" }]
grants = [{ to = "a", sub_processors = ["b"] }]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home, iris = tmp_path_factory.mktemp("up"), bundled("iris")
    names = ["ann", "bob", "cat", "dee", "new", *(f"p{number}" for number in range(145))]
    rows = [
        [name, *record.values(), label]
        for name, record, label in zip(names, iris.records, iris.labels, strict=True)
    ]
    (home / "iris.csv").write_text("\n".join(map(",".join, [["name", *iris.columns, "species"], *rows])))
    (home / "s.toml").write_text(SCENARIO)
    expunge("up", home / "s.toml", "--out", home / "run")
    yield home / "run"
    expunge("down", home / "run")
    assert not any(party["running"] for party in ask("status", home / "run")["parties"])


def ask(*arguments, code=0):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout)


def test_a_whole_session(run):
    assert ask("predict", run, run.parent / "iris.csv")["predictions"][0] == "setosa"
    assert ask("train", run, "second", "--audit", "q2", "--set", "l2=0.5")["state"] == "serving"
    ask("consent", run, "new")
    assert ask("join", run, "model")["subjects"] == 150
    assert ask("delete-records", run) == {"raw_records_held": 0}
    (run.parent / "iris.csv").unlink()

    assert "ann" in expunge("withdraw", run, "ann").stdout
    expunge("verify", run / result_in(run)["requests"][0]["certificate"], "--trust", run / "auditor.pub")
    assert ask("erase", run, "ann", code=1)["requests"][0]["reason"] == "the subject was erased already"
    assert [model["present"] for model in ask("access", run, "ann")["models"]] == [False, False]

    assert ask("restrict", run, "bob")["restricted"]
    assert not ask("restrict", run, "bob", "--lift")["restricted"]
    hold = ask("hold", run, "bob", "--exemption", "archiving", "--reason", "A study", "--days", 60)
    assert ask("erase", run, "bob", "--ground", "objection", code=1)["requests"][0]["state"] == "refused"
    assert ask("lift", run, hold["hold_id"])["ended"]
    assert result_in(run)["requests"][-1]["state"] == "erased"

    with pytest.raises(ExpungeError, match="b has no grant"):
        ask("derive", run, "copy", "--source", "model", "--holder", "b")
    assert ask("grant", run, "b", "--from", "a")["grant_id"] == "a>b"
    ask("derive", run, "copy", "--source", "model", "--holder", "b")
    [failed] = ask("erase", run, "cat", code=1)["requests"]
    assert [(v["processor"], v["answerable"]) for v in failed["verdicts"] if v["verdict"] == "failed"] == [
        ("b", "a")
    ]
    ask("start", run, "b", "--honest")
    ask("reaudit", run, "copy")
    assert ask("recheck", run) == {"failed": {}, "unchecked": []}

    ask("down", run, "b")
    assert ask("recheck", run, code=1)["unchecked"] == ["copy"]
    assert ask("erase", run, "dee", code=1)["requests"][0]["due"] == "2027-02-28"
    assert ask("extend", run, "dee")["due"].startswith("2027-04-30")
    assert ask("advance", run, "--days", 2) == {"date": "2027-02-02"}
    assert [request["state"] for request in ask("start", run)["requests"]] == [
        "erased",
        "refused",
        *["erased"] * 3,
    ]

    assert ask("revoke", run, "a>b") == {"revoked": ["a>b"]}
    assert ask("retire", run, "second")["state"] == "retired"
    assert [model["state"] for model in ask("records", run)["models"]] == ["serving", "retired", "retired"]
    assert set(ask("log", run)["witnesses"].values()) == {"consistent"}
    for command in (["records"], ["access", "dee"], ["status"], ["log"]):
        assert (
            CliRunner()
            .invoke(app, [command[0], str(run), *command[1:]], catch_exceptions=False)
            .stdout.strip()
        )


def test_mistakes_are_named(run, tmp_path):
    assert "no subject 'zed'" in expunge("erase", run, "zed", code=2).stderr
    assert "not a run's folder" in expunge("status", tmp_path, code=2).stderr
    for arguments, cause in (
        (["retire", run, "none"], "no model called"),
        (["erase", run, "p1", "--purpose", "x"], "no purpose"),
    ):
        with pytest.raises(ExpungeError, match=cause):
            ask(*arguments)
