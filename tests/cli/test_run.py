"""`demo`, `init`, `run` and `verify`, through the installed command."""

import base64
import json
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.runtime.keys.identity import read_public_keys
from simulations import COMMAND, bundled, expunge, imported, listing_imports, result_in


def alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rsplit(")", 1)[1].split()[0] != "Z"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """It runs beside an earlier run, with a proxy set that would fail any call sent through it."""
    home = tmp_path_factory.mktemp("demo")
    (home / "expunge-demo").mkdir()
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "unusable")
    done = expunge("demo", cwd=home, env=listing_imports() | proxies)
    assert "hillcrest failed its audit" in done.stdout
    (home / "errors.txt").write_text(done.stderr)
    assert not any((home / "expunge-demo").iterdir())
    return home / "expunge-demo-2"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path, wine = tmp_path_factory.mktemp("data") / "wine.csv", bundled("wine")
    rows = [
        [*wine.columns, "Grape"],
        *([*r.values(), label] for r, label in zip(wine.records, wine.labels, strict=True)),
    ]
    path.write_text("\n".join(";".join(row) for row in rows))
    return path


def test_the_demo_shows_all_that_without_the_slow_imports(demo):
    slow = {"alembic", "fastapi", "matplotlib", "pandas", "scipy.stats", "sklearn", "torch"}
    by_the_command = imported((demo.parent / "errors.txt").read_text())
    assert "grpc" in by_the_command
    assert not by_the_command & {*slow, "flwr", "sqlalchemy"}
    # A party lists only what it has imported since it was forked.
    by_parties = imported("".join(log.read_text() for log in demo.glob("parties/*/stderr.log")))
    assert "expunge_sim.cheats" in by_parties
    assert not by_parties & {*slow, "expunge.runtime.server", "flwr.app", "numpy.linalg", "sqlalchemy.orm"}


def test_the_demo_shows_both_kinds_both_audits_and_a_cheat(demo):
    result = result_in(demo)
    assert {(m["kind"], m["guarantee"]) for m in result["models"]} == {
        ("exact", "exact"),
        ("logistic", "approximate"),
    }
    # The noise here is real. tests/sim/test_scenarios.py holds the demo to 0.9.
    assert all(min(m["accuracy_before"], m["accuracy_after"]) > 0.8 for m in result["models"])
    assert [(r["state"], bool(r["certificate"])) for r in result["requests"]] == [
        *[("erased", True)] * 2,
        ("failed", False),
    ]
    last = {(v["processor"], v["audit"], v["verdict"]) for v in result["requests"][-1]["verdicts"]}
    assert last == {
        ("northside", "q1", "verified"),
        ("riverside", "q2", "verified"),
        ("hillcrest", "q2", "failed"),
    }
    pids = {party["pid"] for party in result["parties"]}
    assert len(pids) == 5
    assert not any(map(alive, pids))


def test_verify_says_what_is_and_is_not_shown(demo, tmp_path):
    certificate, trust = (
        demo / result_in(demo)["requests"][0]["certificate"],
        ("--trust", demo / "auditor.pub"),
    )
    said = expunge(
        "verify", certificate, *trust, "--kit", demo / "subjects/17.json", "--log", demo / "log.txt"
    ).stdout
    assert "screening (exact) at northside, verified" in said
    assert "It does not show" in said
    assert (
        "not about the owner"
        in expunge("verify", certificate, *trust, "--kit", demo / "subjects/1.json", code=1).stdout
    )
    digest = (demo / "log.txt").read_text().split()[1]
    (tmp_path / "log").write_text(f"certificate {digest}\nrevocation {digest}\n")
    assert "revoked" in expunge("verify", certificate, *trust, "--log", tmp_path / "log", code=1).stdout
    assert "no-such" in expunge("verify", "no-such.json", *trust, code=2).stderr
    assert (
        "not an Ed25519 public key" in expunge("verify", certificate, "--trust", certificate, code=2).stderr
    )


def test_any_change_to_a_certificate_is_rejected(demo):
    text = (demo / result_in(demo)["requests"][1]["certificate"]).read_text()
    keys, file = read_public_keys(demo / "auditor.pub"), json.loads(text)
    assert certificates.verify(text, keys).erasure.findings
    payload, log = base64.b64decode(file["payload"]), file["log"]
    flipped = (
        payload[:at] + bytes([payload[at] ^ 1]) + payload[at + 1 :] for at in range(0, len(payload), 7)
    )
    changes = [
        *({"payload": base64.b64encode(data).decode()} for data in flipped),
        {"payloadType": "application/json"},
        {"signatures": []},
        {"signatures": [{"sig": base64.b64encode(bytes(64)).decode()}]},
        {"log": None},
        {"log": log | {"index": 0}},
        {"log": log | {"proof": []}},
        {"log": log | {"checkpoint": log["checkpoint"].replace("\n2\n", "\n3\n")}},
    ]
    for change in changes:
        with pytest.raises(ExpungeError):
            certificates.verify(json.dumps(file | change), keys)
    with pytest.raises(ExpungeError, match="another auditor"):
        certificates.verify(text, [bytes(32)])


def test_the_log_names_nobody(demo):
    log, pseudonyms = (demo / "log.txt").read_text(), (demo / "harness/register.jsonl").read_text()
    for request in result_in(demo)["requests"][:2]:
        payload = base64.b64decode(
            json.loads((demo / request["certificate"]).read_text())["payload"]
        ).decode()
        pseudonym = dict(map(json.loads, pseudonyms.splitlines()))[request["subject"]]
        assert pseudonym not in log + payload
        assert request["id"] not in log


def test_two_runs_at_once_from_a_table_and_from_its_scenario(table, tmp_path):
    original = table.read_bytes()
    assert (
        "alcohol: "
        in expunge("init", table, "--label", "grape", "--out", tmp_path / "plans/wine.toml").stdout
    )
    other = subprocess.Popen(
        [COMMAND, "run", "plans/wine.toml", "--out", "two"], cwd=tmp_path, stdout=subprocess.DEVNULL
    )
    expunge(
        "run",
        table,
        "--label",
        "grape",
        "--erase",
        17,
        "--erase",
        99,
        "--audit",
        "q2",
        "--out",
        tmp_path / "one",
    )
    assert other.wait() == 0
    assert [(r["subject"], r["verdicts"][0]["verdict"]) for r in result_in(tmp_path / "one")["requests"]] == [
        ("17", "verified"),
        ("99", "verified"),
    ]
    assert result_in(tmp_path / "two")["requests"][0]["state"] == "erased"
    assert table.read_bytes() == original


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--label"),
        (["--label", "grapes"], "Grape"),
        (["--label", "grape", "--erase", "999"], "no subject '999'"),
        (["--label", "grape", "--set", "l2=0"], "λ"),
        (["--label", "grape", "--model", "forest"], "choose from exact"),
    ],
)
def test_bad_input_is_named_before_anything_is_made(table, tmp_path, arguments, cause):
    assert cause in expunge("run", table, *arguments, "--out", tmp_path / "run", code=2).stderr
    assert not (tmp_path / "run").exists()


def test_an_earlier_run_is_never_overwritten(demo):
    before = (demo / "result.json").read_bytes()
    assert "never overwrites" in expunge("run", "demo", "--out", demo, code=2).stderr
    assert (demo / "result.json").read_bytes() == before


SMALL = '[data]\nbundled = "iris"\n[[processors]]\nname = "a"\n[[events]]\ndo = "erase"\n'


def test_an_unmet_expectation_exits_with_1(tmp_path):
    (tmp_path / "s.toml").write_text(SMALL + 'subject = 3\nexpect = "failed"\n')
    said = expunge("run", tmp_path / "s.toml", "--out", tmp_path / "run", code=1).stdout
    assert "the request of subject 3: expected failed, found erased" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_service_outlives_the_harness(tmp_path, number):
    (tmp_path / "s.toml").write_text(SMALL + "random = 100\ntogether = false\n")
    command = [COMMAND, "up", tmp_path / "s.toml", "--out", tmp_path / "run"]
    # A test run in the background inherits a SIGINT that is ignored, which no terminal would give.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal
    ) as harness:
        next(line for line in harness.stdout if line.startswith("Erasure of"))
        pids = json.loads((tmp_path / "run/harness/pids.json").read_text()).values()
        assert all(map(alive, pids))
        harness.send_signal(number)
        assert "Traceback" not in harness.communicate()[1]
    deadline = time.monotonic() + 60
    while any(map(alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
