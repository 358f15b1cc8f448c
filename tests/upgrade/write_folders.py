"""Write the stored folders of a release: `RELEASE/.venv/bin/python tests/upgrade/write_folders.py`.

RELEASE is a git checkout of the release, after `make setup`. The archives go into a folder beside this file,
named for its commit. Each holds made-up people, and keys that protect nothing else.

Everything in them is written by the release's own commands. The one difference from a real run is that TLS
certificates are valid from 1970 to 9999, so that the folders can be started on any date.
"""

import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, chdir, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cryptography import x509

import expunge
from expunge_cli import app

PARTIES = {"controller": "controller", "auditor": "auditor", "north": "processor", "south": "processor"}
SCENARIO = """
title = "Written by a release"
processors = [{ name = "north" }, { name = "south" }]
models = [
    { name = "exact", holder = "north", sites = ["north", "south"] },
    { name = "logistic", kind = "logistic", holder = "south", audit = "q2", sites = ["north", "south"] },
    { name = "private", kind = "private-logistic", holder = "north", settings = { epsilon = 4 } },
    { name = "replica", relation = "replica", source = "exact", holder = "south" },
]

[data]
path = "people.csv"
label = "outcome"
subject = "person"
holdout = 0

[schema]
columns = [
    { type = "number", name = "a", low = 0, high = 128 },
    { type = "number", name = "b", low = 0, high = 128 },
]
"""


def command(*arguments, code=0):
    """Run one of the release's commands in this process, and return what it printed."""
    with redirect_stdout(io.StringIO()) as said:
        assert (app([*map(str, arguments)], standalone_mode=False) or 0) == code, said.getvalue()
    return said.getvalue()


def write_inputs():
    rng = np.random.default_rng(0)
    rows = [
        f"p{number},{a},{b},{'yes' if a - b + rng.normal(0, 40) > 0 else 'no'}\n"
        for number, (a, b) in enumerate(rng.integers(0, 129, (100, 2)))
    ]
    Path("people.csv").write_text("".join(["person,a,b,outcome\n", *rows]))
    Path("scenario.toml").write_text(SCENARIO)


def write_history(folder, stop_south):
    """p1 and p2 are erased, p3 is on hold, p4 waits for their records, and p5 for a stopped holder."""
    command("erase", folder, "p1", "p2")
    command("hold", folder, "p3", "--exemption", "legal-claims", "--reason", "A claim.", "--id", "claim")
    command("erase", folder, "p3", code=1)
    command("erase", folder, "p4", "--by-controller", code=1)
    private = json.loads(command("predict", folder, "people.csv", "--model", "private", "--json"))
    stop_south()
    command("erase", folder, "p5", code=1)
    Path("facts.json").write_text(json.dumps({"time": int(time.time()), "private scores": private["scores"]}))


def write_simulation():
    try:
        command("up", "scenario.toml", "--out", "run")
        write_history("run", lambda: command("down", "run", "south"))
    finally:
        command("down", "run")


def write_deployment():
    with ExitStack() as stack:
        for name, role in PARTIES.items():
            port = stack.enter_context(socket.socket())
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.bind(("127.0.0.1", 0))
            options = ["--address", f"127.0.0.1:{port.getsockname()[1]}", "--scenario", "scenario.toml"]
            command("keys", "create", role, name, "--out", name, *options)
        command("keys", "create", "operator", "desk", "--out", "desk", "--scenario", "scenario.toml")
        command("ca", "init", "ca")
        Path("post").mkdir()
        hosts = [*PARTIES, "desk"]
        requests = [shutil.copy(next(Path(h).rglob("request.toml")), f"post/{h}.toml") for h in hosts]
        command("ca", "issue", "ca", *requests)
        for host in hosts:
            command("keys", "install", host, f"post/{host}.bundle.toml")
        shutil.rmtree("post")
        servers = {name: serve(name, stack) for name in PARTIES}
        for server in servers.values():
            assert any("is serving" in line for line in server.stderr)
        command("set-up", "desk")
        write_history("desk", lambda: (servers["south"].terminate(), servers["south"].wait()))


def serve(name, stack):
    arguments = [Path(sys.executable).parent / "expunge", "serve", PARTIES[name], "--config"]
    server = subprocess.Popen([*arguments, f"{name}/party.toml"], stderr=subprocess.PIPE, text=True)
    stack.enter_context(server)
    stack.callback(server.terminate)
    return server


def sign_for_any_date(builder, *arguments, sign=x509.CertificateBuilder.sign):
    builder._not_valid_before = datetime(1970, 1, 2, tzinfo=UTC).replace(tzinfo=None)
    builder._not_valid_after = datetime(9999, 1, 1, tzinfo=UTC).replace(tzinfo=None)
    return sign(builder, *arguments)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    checkout = Path(expunge.__file__).parents[1]
    commit = subprocess.check_output(["git", "-C", checkout, "describe", "--always", "--dirty"], text=True)
    (out := Path(__file__).resolve().parent / commit.strip()).mkdir(exist_ok=True)
    for name, write in (("simulation", write_simulation), ("deployment", write_deployment)):
        with tempfile.TemporaryDirectory() as home, chdir(home):
            write_inputs()
            with patch.object(x509.CertificateBuilder, "sign", sign_for_any_date):
                write()
            with tarfile.open(out / f"{name}.tar.xz", "w:xz") as archive:
                archive.add(".", filter=without_owner)


if __name__ == "__main__":
    main()
