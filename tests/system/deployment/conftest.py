import io
import os
import shutil
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from desks import Deployment
from expunge_cli import app
from expunge_sim.folder import reserve_port

SCENARIO = """
processors = [{ name = "north" }, { name = "south" }]

[data]
path = "people.csv"
label = "outcome"
holdout = 0
"""


class Hosts:
    """A folder for each host and for the authority, and the commands of docs/guides/deployment.md."""

    parties = (
        ("controller", "controller"),
        ("auditor", "auditor"),
        ("north", "processor"),
        ("south", "processor"),
    )

    def __init__(self, root):
        self.root, self.ca, self.post = root, root / "ca", root / "post"
        self.post.mkdir()
        rows = np.random.default_rng(0).integers(0, 100, (40, 2))
        lines = [f"{a},{b},{'yes' if a > b else 'no'}" for a, b in rows]
        (desk := self.host("desk")).mkdir(parents=True)
        (desk / "people.csv").write_text("\n".join(["a,b,outcome", *lines]))
        self.scenario = desk / "scenario.toml"
        self.run("init", desk / "people.csv", "--label", "outcome", "--out", self.scenario)
        drafted = self.scenario.read_text()
        self.scenario.write_text(SCENARIO + drafted[drafted.index("[schema]") :])
        self.run("ca", "init", self.ca)

    @staticmethod
    def run(*arguments, code=0):
        """A command in this process, to save starting Python. An `ExpungeError` comes through as it is."""
        with redirect_stdout(io.StringIO()) as said:
            assert (app([*map(str, arguments)], standalone_mode=False) or 0) == code, said.getvalue()
        return said.getvalue()

    def host(self, name):
        return self.root / "hosts" / name

    def folder(self, name):
        return self.host(name) / "expunge"

    def create(self, name, role, *options):
        scenario = ["--scenario", self.scenario] if role in ("controller", "operator") else []
        self.run("keys", "create", role, name, "--out", self.folder(name), *scenario, *options)

    def certify(self, *names, command="issue"):
        for name in names:
            shutil.copy(next(self.folder(name).rglob("request.toml")), self.post / f"{name}.toml")
        self.run("ca", command, self.ca, *(self.post / f"{name}.toml" for name in names))

    def install(self, *names):
        for name in names:
            self.run("keys", "install", self.folder(name), self.post / f"{name}.bundle.toml")

    def publish(self, *names):
        for name in names:
            self.run("keys", "install", self.folder(name), self.ca / "directory.bundle.toml")

    def lay_out(self, options_of):
        for name, role in self.parties:
            self.create(name, role, *options_of(name))
        self.create("desk", "operator")
        self.names = [*dict(self.parties), "desk"]
        self.certify(*self.names)
        self.install(*self.names)


@pytest.fixture
def hosts(tmp_path):
    return Hosts(tmp_path)


@pytest.fixture
def free_address():
    """Each address stays bound, so that only a server of the test's can come to listen on it."""
    with ExitStack() as stack:
        yield lambda: reserve_port(stack)


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture
def may_make_namespaces():
    need(shutil.which("ip") and os.geteuid() == 0, "root and iproute2")


@pytest.fixture
def postgres_programs(may_make_namespaces):
    """The folder of Debian's PostgreSQL programs."""
    need(found := sorted(Path("/usr/lib/postgresql").glob("*/bin")), "PostgreSQL")
    return found[-1]


@pytest.fixture
def deploy(hosts, free_address):
    with ExitStack() as stack:
        yield lambda *given, **named: Deployment(hosts, stack, free_address, *given, **named)


@pytest.fixture
def desk(deploy):
    (made := deploy())("set-up")
    return made
