"""A run's folder: an operator's folder that also holds every party's, and a clock."""

import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from expunge.data.tables import Table
from expunge.errors import InputError, Reason
from expunge.runtime.config import CONFIG, DIRECTORY, Directory, Entry
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller, public_key_pem
from expunge.runtime.party_folder import CLOCK, create_identity
from expunge.runtime.storage.files import file_name, replace_file
from expunge.vocabulary import Role
from expunge_operator.folder import spares
from expunge_operator.folder.damage import make_again
from expunge_operator.folder.layout import CLIENT_ROLES, OperatorFolder
from expunge_operator.party_settings import party_config, site_data
from expunge_operator.plan import Plan
from expunge_sim.site_files import KITS, divide_into_files


class RunFolder(OperatorFolder):
    """Each party has a folder in `parties/`, with its own copy of the directory and the clock."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.ports = ExitStack()
        self.authority: Authority | None = None
        """Known only to the process that made the folder."""

    @classmethod
    def create(cls, path: Path, scenario: Plan, table: Table | None = None) -> "RunFolder":
        """Write every party's keys and settings. The authority's own key is not kept.

        A `table` is divided into the sites' files. Without a schema, the controller's settings wait for one.
        """
        scenario = scenario.with_modules_in(Path.cwd())
        folder, authority = cls.lay_out(path, scenario), Authority.create()
        folder.authority = authority
        entries, files = [], divide_into_files(path, scenario, table) if table else {}
        for role, plan in scenario.parties():
            home, address = folder.party(plan.name), reserve_port(folder.ports)
            entries.append(create_identity(home, Caller(role, plan.name), address, authority))
            if plan.name in scenario.custodians:
                folder._configure(entries[-1], data=_site_data(scenario, plan.name, files.get(plan.name, {})))
            elif scenario.features or role is not Role.CONTROLLER:
                folder._configure(entries[-1])
        directory = Directory(parties=tuple(entries))
        for home in (*(folder.party(entry.name) for entry in entries), folder.harness):
            (home / DIRECTORY).write_text(directory.toml(), encoding="utf-8")
        for role in CLIENT_ROLES:
            authority.issue(Caller(role, role), folder.harness / role)
        (path / "auditor.pub").write_bytes(public_key_pem(directory.auditor.signing_keys[-1]))
        start = scenario.start and datetime(*scenario.start.timetuple()[:3], 9, tzinfo=UTC).timestamp()
        folder.set_clock(round(start - time.time()) if start else 0)
        return folder

    def complete(self, scenario: Plan) -> None:
        super().complete(scenario)
        self._configure(self.directory.controller)

    def _configure(self, entry: Entry, **own: Any) -> None:
        shared = {"name": entry.name, "listen": entry.address, "simulated_clock": True}
        own |= {"imports": self.scenario.import_paths(), "import_folders": self.scenario.import_folders}
        config = party_config(entry.role, self.scenario, **shared, **own)
        (self.party(entry.name) / CONFIG).write_text(config.toml(), encoding="utf-8")

    def require_simulation(self) -> None:
        if self.deployed:
            message = f"the parties of {self.path} are started and stopped on their own hosts"
            raise InputError(message, Reason.NOT_ALLOWED)

    def party(self, name: str) -> Path:
        return self.path / "parties" / file_name(name)

    def clock_offset(self) -> int:
        """The seconds by which the simulation is ahead. One damaged clock is outvoted by the others."""
        votes = Counter(offset for offset in self.clocks().values() if offset is not None)
        return max([offset for offset, count in votes.items() if count > 1] or votes, default=0)

    def clocks(self) -> dict[Path, int | None]:
        """What each copy of the clock says, if it can be read. A deployment has none."""
        clocks: dict[Path, int | None] = {}
        for home in () if self.deployed else (self.harness, *self.homes()):
            clocks[home / CLOCK] = None
            with suppress(OSError, ValueError):
                clocks[home / CLOCK] = int((home / CLOCK).read_bytes())
        return clocks

    def set_clock(self, offset: int) -> None:
        """Put every party so many seconds ahead of the real time. Raises `InputError` for a deployment."""
        if self.deployed:
            raise InputError("a deployment runs on the real time", Reason.NOT_ALLOWED)
        with self.subjects.locked():
            for path in self.clocks():
                replace_file(path, str(offset))


def _site_data(scenario: Plan, name: str, divided: dict[str, Any]) -> dict[str, Any]:
    """Unless escrow or its file will supply erasures, a site leaves kits for its subjects' devices."""
    if "path" not in (data := site_data(scenario, name) | divided):
        raise InputError(f"a simulation needs the path of {name}'s file; data = true is for a deployment")
    if not (scenario.keeps_escrow or data.get("system_of_record")):
        data["kits"] = "../.." / KITS / file_name(name)
    return data | {"new_columns": "any"}


def reserve_port(stack: ExitStack) -> str:
    """A free loopback address, bound until `stack` closes. On Linux a server can still listen on it."""
    reservation = stack.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{reservation.getsockname()[1]}"


def mend_parties(folder: RunFolder) -> None:
    """Mend each party's directory and clock. They are copies of the operator's, so call `mend` first."""
    directory = (folder.harness / DIRECTORY).read_bytes()
    for home in folder.homes():
        if spares.is_damaged(home / DIRECTORY, directory, Directory.load):
            make_again(folder, home / DIRECTORY, directory)
    if set(folder.clocks().values()) != {folder.clock_offset()}:
        with folder.subjects.locked():
            offset = folder.clock_offset()
            for path, found in folder.clocks().items():
                if found != offset:
                    make_again(folder, path, str(offset).encode())
