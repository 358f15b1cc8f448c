"""What a release stored must open, erase and verify. write_folders.py says what is in each archive."""

import csv
import json
import re
import shutil
import socket
import subprocess
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from client_faults import command
from expunge.protocol import wire
from expunge_sim.oracle import noise_term
from oracles import query, stored_at
from simulations import COMMAND, expunge

RELEASES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/simulation.tar.xz"))
PARTIES = {"controller": "controller", "auditor": "auditor", "north": "processor", "south": "processor"}
MODELS = ("exact", "logistic", "private", "replica")
HOLDS = "select 1 from holdings where model = ?"
ADDRESS = re.compile(r"127\.0\.0\.1:\d+")

pytestmark = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def unpack(release, name, root, stack):
    """Move the folders to free ports, and set their clocks to an hour after they were written."""
    with tarfile.open(Path(__file__).parent / release / f"{name}.tar.xz") as archive:
        archive.extractall(root, filter="tar")
    moved = {}

    def free_address(old):
        if old[0] not in moved:
            port = stack.enter_context(socket.socket())
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.bind(("127.0.0.1", 0))
            moved[old[0]] = f"127.0.0.1:{port.getsockname()[1]}"
        return moved[old[0]]

    for path in root.rglob("*.toml"):
        if not path.name.endswith(".bundle.toml"):
            text = ADDRESS.sub(free_address, path.read_text())
            path.write_text(text.replace("simulated_clock = false", "simulated_clock = true"))
    offset = facts(root)["time"] + 3600 - int(time.time())
    for directory in root.rglob("directory.toml"):
        (directory.parent / "clock").write_text(str(offset))


def facts(root):
    return json.loads((root / "facts.json").read_text())


def answer(*arguments):
    return json.loads(expunge(*arguments, "--json").stdout)


def states(result):
    return [(request["subject"], request["state"]) for request in result["requests"]]


def people(root):
    rows = list(csv.DictReader((root / "people.csv").read_text().splitlines()))
    a, b = (np.array([int(row[column]) for row in rows]) / 128 for column in "ab")
    return rows, np.column_stack([1 - a, a, 1 - b, b, np.ones(len(rows))])


def noise_in_scores(root, model):
    """What its holder's draws add to everyone's scores. A model stored without any must now have some."""
    homes = [path.parent for path in root.rglob("store.sqlite")]
    holders = [home for home in homes if query(home, "select 1 from sqlite_master where name = 'holdings'")]
    [held] = [stored_at(home, model) for home in holders if query(home, HOLDS, model)]
    arrays, draws = wire.unpack_state(held.state).arrays, wire.unpack_array(held.draws)
    # There are as few as seven, whose spread is under 0.1 in one run of three hundred.
    assert draws.all() and np.abs(draws).max() > 0.02
    if "hessian" in arrays:
        noise = noise_term(arrays["hessian"], draws) * [-0.5, 0.5]
    else:
        gram = np.zeros((7, 7))
        gram[np.tril_indices(7)] = arrays["gram"] / 1024**2
        noise = noise_term(gram + np.tril(gram, -1).T + np.eye(7), draws)
    # Nobody's value is missing, so nobody uses the third feature of either column.
    return people(root)[1] @ np.delete(noise, [2, 5], axis=0)


def rebuilt_scores(root, erased):
    """Everyone's scores from an exact and a logistic model that scikit-learn trains on those who remain."""
    rows, features = people(root)
    yes = np.array([row["outcome"] == "yes" for row in rows])
    kept = np.array([row["person"] not in erased for row in rows])
    exact = Ridge(alpha=1, fit_intercept=False).fit(features[kept], np.column_stack([~yes, yes])[kept] * 1.0)
    logistic = LogisticRegression(C=1, fit_intercept=False, tol=1e-10).fit(features[kept], yes[kept])
    return exact.predict(features), logistic.decision_function(features)[:, None] * [-0.5, 0.5]


def certificates_in(folder):
    return {path: path.read_bytes() for path in (folder / "certificates").iterdir()}


def outcomes(folder, code):
    arguments = ("verify", *certificates_in(folder), "--trust", folder / "auditor.pub", "--json")
    return [checked["outcome"] for checked in json.loads(expunge(*arguments, code=code).stdout)]


def check_all_goes_on(root, folder, old):
    """With every party started, finish what the release left open, and erase someone new."""
    assert "probabilities" in answer("predict", folder, root / "people.csv", "--model", "replica")
    [new] = answer("erase", folder, "p6")["requests"]
    verdicts = {verdict["model"]: verdict["verdict"] for verdict in new["verdicts"]}
    assert verdicts == dict.fromkeys(MODELS, "verified") | {"private": "attested"}
    assert states(answer("status", folder)) == [
        ("p1", "erased"),
        ("p2", "erased"),
        ("p3", "refused"),
        ("p4", "waiting"),
        ("p5", "erased"),
        ("p6", "erased"),
    ]

    expunge("lift", folder, "claim")
    expunge("erase", folder, "p4")
    result, erased = answer("status", folder), [f"p{number}" for number in range(1, 7)]
    assert states(result) == [(subject, "erased") for subject in (*erased, "p4")]
    assert [(m["name"], m["state"], m["failure"], m["subjects"]) for m in result["models"]] == [
        (name, "serving", None, 94) for name in MODELS
    ]

    answers = {m: answer("predict", folder, root / "people.csv", "--model", m) for m in MODELS}
    served = {name: given["scores"] for name, given in answers.items()}
    for given in answers.values():
        assert [given["classes"][best] for best in np.argmax(given["probabilities"], axis=1)] == given[
            "predictions"
        ]
    exact, logistic = rebuilt_scores(root, erased)
    for name in ("exact", "replica"):
        np.testing.assert_allclose(served[name], exact + noise_in_scores(root, "exact"), rtol=0, atol=1e-9)
    np.testing.assert_allclose(served["private"], facts(root)["private scores"], rtol=0, atol=1e-9)
    # A logistic erasure is approximate: it must be far nearer the rebuild than if anyone had been missed.
    missed = min(np.abs(rebuilt_scores(root, {*erased} - {one})[1] - logistic).max() for one in erased)
    assert np.abs(served["logistic"] - noise_in_scores(root, "logistic") - logistic).max() < missed / 5

    assert set(answer("log", folder)["witnesses"].values()) == {"consistent"}
    assert len(old) == 2 and old.items() < certificates_in(folder).items()
    assert outcomes(folder, code=0) == ["valid"] * 7


def serve_all(root, stack):
    servers = []
    for name, role in PARTIES.items():
        serve = [COMMAND, "serve", role, "--config", root / name / "party.toml"]
        servers.append(stack.enter_context(subprocess.Popen(serve, stderr=subprocess.PIPE, text=True)))
        stack.callback(servers[-1].terminate)
    for server in servers:
        assert any("is serving" in line for line in server.stderr)


def test_a_stopped_simulation_opens_erases_and_verifies(release, tmp_path, stack):
    unpack(release, "simulation", tmp_path, stack)
    old = certificates_in(tmp_path / "run")
    # They are genuine, and the stored log has no recent checkpoint to show that they are not revoked.
    assert outcomes(tmp_path / "run", code=3) == ["unconfirmed"] * 2
    stack.callback(expunge, "down", tmp_path / "run")
    expunge("start", tmp_path / "run")
    check_all_goes_on(tmp_path, tmp_path / "run", old)


def test_a_deployment_opens_erases_and_verifies_and_its_authority_rotates_a_key(release, tmp_path, stack):
    unpack(release, "deployment", tmp_path, stack)
    old = certificates_in(tmp_path / "desk")
    expunge("keys", "rotate", tmp_path / "south")
    expunge("ca", "rotate", tmp_path / "ca", shutil.copy(tmp_path / "south" / "request.toml", tmp_path))
    expunge("keys", "install", tmp_path / "south", tmp_path / "request.bundle.toml")
    for host in ("controller", "auditor", "north", "desk"):
        expunge("keys", "install", tmp_path / host, tmp_path / "ca" / "directory.bundle.toml")
    serve_all(tmp_path, stack)
    check_all_goes_on(tmp_path, tmp_path / "desk", old)


def test_a_deployment_drops_its_kits_and_goes_on_by_id(release, tmp_path, stack):
    unpack(release, "deployment", tmp_path, stack)
    desk, config, data = tmp_path / "desk", tmp_path / "controller" / "party.toml", tmp_path / "people.csv"
    config.write_text(config.read_text().replace("escrow = false", "escrow = true"))
    serve_all(tmp_path, stack)
    command("lift", desk, "claim")
    command("erase", desk, "p3", "p4", "p5", code=None)
    command("kit", desk, "p16", "--out", kit := tmp_path / "kit.json")
    assert "escrow lacks the records of 95 subjects" in command("drop-kits", desk, code=1).err
    command("drop-kits", desk, "--fill-escrow")
    command("consent", desk, "p17", "--data", data)
    command("delete-records", desk)

    requests = command("erase", desk, "p16", "p17", "--json").json["requests"]
    assert [(r["started_by"], r["verdicts"][0]["verdict"]) for r in requests] == [("subject", "verified")] * 2
    command(
        "verify",
        desk / requests[0]["certificate"],
        "--max-age",
        "any",
        "--trust",
        desk / "auditor.pub",
        "--kit",
        kit,
    )
    assert {model["subjects"] for model in command("status", desk, "--json").json["models"]} == {93}
    assert "was erased" in command("erase", desk, "p1", code=1).err
    files = [path for path in desk.rglob("*") if path.is_file()]
    assert [path for path in files if re.search(rb'["\' ]p\d+["\',.]', path.read_bytes())] == []
    assert list((desk / "subjects").iterdir()) == []
