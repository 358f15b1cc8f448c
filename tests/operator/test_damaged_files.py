"""Damage to a file outside the parties' folders gives no traceback, and no loss beyond that file."""

import itertools
import json
import os
import random
import shutil
import threading
import time

import pytest

from client_faults import FAILURES, PEOPLE, command, files_with, interrupted, people
from expunge_operator import actions
from expunge_sim.client import Client
from simulations import expunge, result_in, started, trained

DAMAGES = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(random.Random(0).randbytes(300)),
    "deleted": lambda path: path.unlink(),
}
# These only save time or take turns, so there is nothing to lose or to name.
SCRATCH = ("harness/inspected.json", "harness/log.lock", "harness/strays.json")
JOURNAL = "harness/journal.jsonl"


def outside_parties(run):
    paths = (path.relative_to(run) for path in run.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if path.parts[0] not in ("parties", "subjects"))


def standing(result):
    return {key: result[key] for key in ("date", "models", "requests", "unmet_expectations", "log_alarm")}


@pytest.mark.parametrize("how", DAMAGES)
def test_each_file_in_turn(tmp_path, how):
    """`status` meets each damaged file, and then so does one of the other commands, which take turns."""
    run = tmp_path / "run"
    with started(run, people(tmp_path, {"holdout": 0.2}, start="2031-03-01")) as stage:
        actions.set_up(stage)
        erased, known, careless, *rest = stage.client.population.members
        command("erase", run, erased)
        stage.results.write(["something unexpected"])
        others = [
            ["erase"],
            ["access", known],
            ["consent", known],
            ["records"],
            ["log"],
            ["predict", tmp_path / "people.csv"],
            ["advance", "--days", 0],
            ["set-up"],
        ]
        before = standing(command("status", run, "--json").json)
        kit = stage.client.folder.kit_path(careless).relative_to(run).as_posix()
        names = [kit, *outside_parties(run)]
        assert len(names) > 20
        for turn, name in enumerate(names, 2 * list(DAMAGES).index(how)):
            whole = (path := run / name).read_bytes()
            DAMAGES[how](path)
            result = command("status", run, "--json").json
            assert standing(result) == before, name
            named = [each["path"] for each in result["damage"]]
            unnoticed = name in SCRATCH or (name == JOURNAL and how != "garbage")
            # A note's spare is written just after the note, so its absence is no sign of damage.
            unnoticed |= how == "deleted" and name.startswith("harness/spare/") and name.endswith(".json")
            assert named == [name] or (unnoticed and not named), name

            if path.exists():
                DAMAGES[how](path)
            other, *arguments = others[turn % len(others)]
            refused = (name, other) == ("scenario.toml", "set-up")
            command(other, run, *arguments, *([rest.pop()] if other == "erase" else []), code=2 * refused)
            if name in (kit, JOURNAL):
                path.write_bytes(whole)
            elif other not in ("erase", "consent", "advance", "set-up") or "seed" in name:
                command("status", run)
            if other in ("erase", "set-up"):
                before = standing(stage.results.write(["something unexpected"]))
        certificates = [run / request["certificate"] for request in before["requests"]]
        assert len(certificates) > 3
        for certificate in certificates:
            command("verify", certificate, "--trust", run / "auditor.pub")


@pytest.mark.parametrize("name", ["register.jsonl", "pids.json", "clock", "accuracy.json", "measured.json"])
def test_a_torn_note_does_not_stop_an_erasure(tmp_path, name):
    run = tmp_path / "run"
    with trained(run, people(tmp_path)) as client:
        client.folder.write_note("pids", {})
        (run / "harness" / name).write_text('["')
        command("consent", run, PEOPLE[0])
        assert command("erase", run, PEOPLE[0], "--json").json["requests"][0]["subject"] == PEOPLE[0]


def test_status_shows_a_partys_trouble_and_access_shows_each_consent(tmp_path):
    run = tmp_path / "run"
    with trained(run, people(tmp_path)) as client:
        client.consent([PEOPLE[0]])
        said = command("access", run, PEOPLE[0]).out
        assert said.count("training (notice 1)") == 2 and "auditor" in said
        client.fleet.stop("a")
        for key in (client.folder.party("a") / "keys").iterdir():
            DAMAGES["garbage"](key)
        client.fleet.start("a")
        client.erase(PEOPLE[1])
        troubles = command("status", run, "--json").json["troubles"]
        assert {trouble["party"] for trouble in troubles} == {"a"}
        assert troubles[0]["text"].rstrip(".") in command("status", run).out


@pytest.mark.parametrize("how", ["truncated", "another person's", "another key", "a lost column"])
def test_one_bad_kit_does_not_stop_the_others(tmp_path, how):
    run, subjects = tmp_path / "run", PEOPLE[30:33]
    with trained(run, people(tmp_path)) as client:
        path = client.folder.kit_path(subjects[1])
        kit = json.loads(path.read_text())
        if how == "truncated":
            path.write_text(path.read_text()[:-20])
        elif how == "another person's":
            shutil.copy(client.folder.kit_path(PEOPLE[0]), path)
        else:
            change = {"key": kit["salt"]} if how == "another key" else {"records": [{"aeg": "51"}]}
            path.write_text(json.dumps(kit | change))
        assert path.name in command("status", run).out
        done = command("erase", run, *subjects, "--json", code=1)
        assert [request["state"] for request in done.json["requests"]] == ["erased", "waiting", "erased"]
        assert str(path) in done.err
        command("advance", run, "--days", 40)
        assert result_in(run)["requests"][1]["state"] == "erased"
        assert files_with(run, kit["salt"]) == ([path] if how == "another key" else [])
        assert not path.exists() or how == "another person's" or not json.loads(path.read_text())["records"]


@pytest.mark.parametrize("how", FAILURES)
def test_no_copy_of_a_kit_outlives_an_erasure(tmp_path, how):
    run = tmp_path / "run"
    with trained(run, people(tmp_path)) as client:
        for step, subject in enumerate(PEOPLE, 1):
            salt = json.loads(client.folder.kit_path(subject).read_text())["salt"]
            with Client(run) as other, interrupted(how, step) as struck:
                other.exercise(subject, "access")
                other.consent([subject])
            command("erase", run, subject)
            assert files_with(run, salt) == []
            if not struck:
                break
        assert step > 5


@pytest.mark.parametrize("by", ["command", "client"])
@pytest.mark.parametrize("how", ["another id", "a neighbour's id", "copied", "moved", "copied and cut"])
def test_no_record_of_an_erased_person_stays_under_a_wrong_name(tmp_path, how, by):
    run, (first, subject, neighbour) = tmp_path / "run", PEOPLE[40:43]
    with trained(run, people(tmp_path, escrow=True)) as client:
        path, other = client.folder.kit_path(subject), client.folder.kit_path(neighbour)
        client.erase(first)
        whole = path.read_text()
        if how.endswith("id"):
            path.write_text(whole.replace(subject, "x" if how == "another id" else neighbour))
        elif how == "moved":
            path.replace(other)
        else:
            other.write_text(whole if how == "copied" else whole[:-20])
        if by == "command":
            command("erase", run, subject)
        else:
            assert client.erase(subject).state == "erased"
        assert files_with(run, json.loads(whole)["salt"]) == []
        assert not how.endswith("id") or client.folder.kit(neighbour).records


def test_an_erasure_spares_another_persons_only_kit(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, escrow=True)) as client:
        moved = client.folder.kit_path(PEOPLE[1]).replace(client.folder.kit_path(PEOPLE[2]))
        assert client.erase(PEOPLE[2]).state == "erased"
        assert json.loads(moved.read_text())["records"]


def test_a_leftover_of_an_erased_subject_is_removed(tmp_path):
    run = tmp_path / "run"
    with trained(run, people(tmp_path)) as client:
        path = client.folder.kit_path(PEOPLE[0])
        whole = path.read_text()
        client.erase(PEOPLE[0])
        path.with_name(f".{path.name}.0badf00d").write_text(whole)
        (old := run / ".report.html.0badf00d").write_text("<html>")
        os.utime(old, (0, 0))
        command("status", run)
        assert not [*run.glob(".*"), *run.glob("subjects/.*")]


def test_status_does_not_wait_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr("expunge_cli.queries.WAIT_SECONDS", 0.2)
    run, holding, done = tmp_path / "run", threading.Event(), threading.Event()
    with trained(run, people(tmp_path)) as client:
        command("status", run)

        def hold():
            with client.folder.subjects.locked():
                holding.set()
                done.wait()

        threading.Thread(target=hold).start()
        holding.wait()
        try:
            assert "another command" in command("status", run, "--json").json["stale"]
        finally:
            done.set()


def test_a_long_command_lets_others_in(tmp_path):
    run, turns, done = tmp_path / "run", [], threading.Event()
    with started(run, people(tmp_path)) as stage:

        def work():
            while not done.is_set():
                with stage.client.folder.subjects.locked():
                    turns.append(1)
                    time.sleep(0.05)

        (worker := threading.Thread(target=work)).start()
        try:
            assert command("consent", run, PEOPLE[0], "--json").json["kits"]
        finally:
            done.set()
            worker.join()
        assert turns


def test_starting_and_stopping_real_processes(tmp_path):
    run, copy = tmp_path / "run", tmp_path / "copy"
    (tmp_path / "s.toml").write_text(people(tmp_path, start="2031-03-01").toml())
    expunge("up", tmp_path / "s.toml", "--out", run)

    def running():
        return [
            party["name"] for party in command("status", run, "--json").json["parties"] if party["running"]
        ]

    try:
        shutil.copytree(run, copy)
        assert "another copy" in command("start", copy, code=2).err
        assert running() == ["controller", "auditor", "a"]

        for name, how in itertools.product(("address", "pid"), ("garbage", "deleted")):
            DAMAGES[how](run / "harness/view" / name)
            command("status", run)
            assert command("start", run, "--json").json["live_view"].startswith("http://127.0.0.1:")

        # With its spare gone too, the scenario is beyond repair.
        scenario = (run / "scenario.toml").read_bytes()
        for path in run.glob("**/scenario.toml"):
            DAMAGES["garbage"](path)
        assert "scenario.toml" in command("status", run, code=2).err
        assert command("down", run, "--json").json["stopped"] == ["controller", "auditor", "a"]
        (run / "scenario.toml").write_bytes(scenario)

        DAMAGES["truncated"](run / "result.json")
        assert "result.json is damaged" in command("status", run, code=2).err
        DAMAGES["truncated"](run / "parties/auditor/clock")
        DAMAGES["emptied"](run / "parties/a/directory.toml")
        DAMAGES["garbage"](run / "harness/pids.json")
        settings = (run / "parties/auditor/party.toml").read_bytes()
        DAMAGES["garbage"](run / "parties/auditor/party.toml")
        said = command("start", run, code=1).err
        assert "auditor did not start" in said and "party.toml" in said
        assert running() == ["controller", "a"]
        (run / "parties/auditor/party.toml").write_bytes(settings)
        assert command("start", run, "--json").json["date"] == "2031-03-01"
        command("erase", run, PEOPLE[0])
    finally:
        command("down", run)
        command("down", copy, code=None)
