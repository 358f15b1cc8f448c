"""`expunge conformance`, with parties as real processes."""

import json
import os
import shlex
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from checkout import ROOT
from expunge.errors import InputError
from expunge_cli import app
from expunge_sim.conformance.cases import ALL
from simulations import COMMAND, expunge

TESTS = ROOT / "tests"


def python(script, *arguments):
    return shlex.join(map(str, [sys.executable, TESTS / script, *arguments]))


def options(name, *values):
    return [word for value in values for word in (name, value)]


def outcomes(done):
    return {case["id"]: case["outcome"] for case in json.loads(done.stdout)["cases"]}


def alive(notes):
    listed = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(notes.read_text().split())], capture_output=True
    )
    return [state for state in listed.stdout.split() if not state.startswith(b"Z")]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_our_services_pass_every_case(tmp_path):
    scratch, junit = tmp_path / "scratch", tmp_path / "junit.xml"
    scratch.mkdir()
    done = expunge("conformance", "--json", "--junit", junit, env=os.environ | {"TMPDIR": str(scratch)})
    assert outcomes(done) == {case.id: "pass" for case in ALL}
    assert [len(test) for test in ElementTree.parse(junit).iter("testcase")] == [0] * len(ALL)
    assert list(scratch.iterdir()) == []


def test_a_processor_written_from_the_protocol_page_passes():
    done = expunge(
        "conformance",
        "--role",
        "processor",
        "--command",
        python("outside_processor/main.py"),
        "--skip",
        "custody",
    )
    count = sum(case.role == "processor" and "custody" not in case.tags for case in ALL)
    assert f"\n{count} pass, 0 fail, 0 inconclusive" in done.stdout


def test_a_hang_or_a_crash_costs_only_its_own_case(tmp_path):
    notes, junit, kept = tmp_path / "pids", tmp_path / "junit.xml", tmp_path / "kept"
    hangs, crashes = "processor.delegate.hands-over", "processor.notify.signed"
    between, after = "processor.predict.scores", "processor.log.witness"
    done = expunge(
        *(
            "conformance",
            "--role",
            "processor",
            "--command",
            python("broken_parties/wayward.py", "yields", notes),
        ),
        *options("--only", hangs, between, crashes, after),
        *options("--known-failure", crashes, after),
        *("--timeout", 20, "--json", "--junit", junit, "--keep", kept),
        code=1,
    )
    assert outcomes(done) == {hangs: "inconclusive", between: "pass", crashes: "fail", after: "pass"}
    report = json.loads(done.stdout)
    assert [case["id"] for case in report["cases"] if not case["as_expected"]] == [hangs, after]
    assert report["summary"] == {
        "pass": 2,
        "fail": 1,
        "inconclusive": 1,
        "known_failures": 2,
        "unexpected": 2,
    }
    (suite,) = ElementTree.parse(junit).getroot()
    marks = {test.get("name"): [mark.tag for mark in test] for test in suite}
    assert marks == {hangs: ["error"], between: [], crashes: ["skipped"], after: ["failure"]}
    assert suite.attrib == {"name": "processor", "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert sorted(folder.name for folder in kept.iterdir()) == [hangs, crashes]
    assert "luck" in (kept / crashes / "output.log").read_text()
    wait_for(lambda: not alive(notes))


def test_a_party_that_ignores_sigterm_does_not_outlive_a_killed_suite(tmp_path):
    notes = tmp_path / "pids"
    command = ["--role", "processor", "--command", python("broken_parties/wayward.py", "clings", notes)]
    arguments = [COMMAND, "conformance", *command, "--only", "processor.delegate", "--timeout", "600"]
    with subprocess.Popen(arguments, env=os.environ | {"TMPDIR": str(tmp_path)}) as suite:
        try:
            wait_for(lambda: notes.exists() and len(alive(notes)) == 2)
        finally:
            suite.kill()
    wait_for(lambda: not alive(notes))


def test_a_command_that_does_not_start_is_bad_usage():
    command = "sh -c 'echo no licence for $(basename $0); exit 7'"
    done = expunge("conformance", "--role", "auditor", "--command", command, code=2)
    assert "the auditor did not start: the party exited with code 7: no licence for party.toml" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--command true", "needs --role"),
        ("--role subject", "--role is one of"),
        ("--role auditor --command ''", "is empty"),
        ('--role auditor --command "\'"', "cannot be split"),
        ("--role auditor --command ./no-such-program", "cannot run ./no-such-program"),
        ("--role auditor --only processor", "leave no case"),
        ("--known-failure auditor.seal.typo", "no case matches"),
        ("--timeout nan", "--timeout"),
        ("--junit no-such-folder/junit.xml", "--junit"),
        (f"--keep {TESTS}", "is in use"),
    ],
)
def test_bad_usage_names_its_cause(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        CliRunner().invoke(app, f"conformance {arguments}", catch_exceptions=False)


def test_listing_filters_and_gives_each_rule():
    arguments = "conformance --list --role processor --only logistic --only restart --skip *.durable"
    arguments += " --skip *.unused --skip *.custody.* --skip *.seal.*"
    (line,) = CliRunner().invoke(app, arguments).stdout.splitlines()
    assert line.startswith("processor.erase.logistic ")
    assert line.endswith("[protocol.md#the-state-of-each-kind, logistic]")
    (case,) = json.loads(CliRunner().invoke(app, f"{arguments} --json").stdout)
    assert (case["id"], case["role"], case["tags"]) == ("processor.erase.logistic", "processor", ["logistic"])
