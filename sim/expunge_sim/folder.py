"""A run's folder: what is where in it, and laying out a new one."""

import json
import socket
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from expunge.errors import InputError, Reason
from expunge.features.schema import Schema
from expunge.runtime import party
from expunge.runtime.config import Directory, PartyConfig
from expunge.runtime.identity import Authority, Caller, public_key_pem
from expunge.runtime.keys import REQUEST
from expunge.vocabulary import Role
from expunge_auditor.service import AuditorConfig
from expunge_controller.config import ControllerConfig, Purpose
from expunge_processor.config import ProcessorConfig
from expunge_sim import spares
from expunge_sim.kits import Kit, file_name, replace_file
from expunge_sim.provisions import controller_terms
from expunge_sim.scenario import EVALUATION, Scenario
from expunge_sim.subject_files import SubjectFiles

CLIENT_ROLES = (Role.OPERATOR, Role.SUBJECT, Role.CUSTOMER)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.harness = path / "harness"
        """What belongs to no party: the clients' credentials, and which subject has which pseudonym."""
        self.ports: list[socket.socket] = []
        self.damage: dict[Path, str] = {}
        """The damaged files that this process has come across, and what became of each."""
        self.subjects = SubjectFiles(path, self.damage)

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if not (folder := cls(path)).harness.is_dir():
            raise InputError(f"{path} is not a run's folder; make one with `expunge up`", Reason.NOT_FOUND)
        if folder.deployed and not (folder.harness / party.DIRECTORY).is_file():
            raise InputError(f"{path} has no certificates yet; `expunge keys install` gives it them")
        for directory in (folder.subjects.kits, folder.harness / spares.FOLDER):
            directory.mkdir(mode=0o700, exist_ok=True)
        (path / "certificates").mkdir(exist_ok=True)
        return folder

    @staticmethod
    def check_free(path: Path) -> None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(
                f"{path} is in use, and a run never overwrites; choose another --out", Reason.ALREADY_EXISTS
            )

    @classmethod
    def lay_out(cls, path: Path, scenario: Scenario) -> "RunFolder":
        """All but the keys and the parties."""
        cls.check_free(path)
        folder = cls(path)
        folder.harness.mkdir(mode=0o700, parents=True)
        (folder.harness / spares.FOLDER).mkdir(mode=0o700)
        folder.subjects.create()
        (path / "certificates").mkdir()
        replace_file(path / "scenario.toml", scenario.toml())
        replace_file(folder.harness / party.CLOCK, "0")
        return folder

    @classmethod
    def create(cls, path: Path, scenario: Scenario) -> "RunFolder":
        """Write every party's keys and settings. The authority's own key is not kept."""
        folder, authority = cls.lay_out(path, scenario), Authority.create()
        entries = []
        for role, plan in scenario.parties():
            home, address = folder.party(plan.name), folder._reserve_port()
            entries.append(party.create_identity(home, Caller(role, plan.name), address, authority))
            config = party_config(role, scenario, name=plan.name, listen=address, simulated_clock=True)
            (home / party.CONFIG).write_text(config.toml(), encoding="utf-8")
        directory = Directory(parties=tuple(entries))
        for home in (*(folder.party(entry.name) for entry in entries), folder.harness):
            (home / party.DIRECTORY).write_text(directory.toml(), encoding="utf-8")
        for role in CLIENT_ROLES:
            authority.issue(Caller(role, role), folder.harness / role)
        (path / "auditor.pub").write_bytes(public_key_pem(directory.auditor.signing_keys[-1]))
        start = scenario.start and datetime(*scenario.start.timetuple()[:3], 9, tzinfo=UTC).timestamp()
        folder.set_clock(round(start - time.time()) if start else 0)
        return folder

    @property
    def deployed(self) -> bool:
        """Whether this is an operator's folder, whose parties run on other hosts."""
        return (self.harness / REQUEST).exists() or not (self.path / "parties").exists()

    @cached_property
    def scenario(self) -> Scenario:
        return Scenario.load(self.path / "scenario.toml")

    @cached_property
    def schema(self) -> Schema:
        if self.scenario.features is None:
            raise InputError(f"{self.path / 'scenario.toml'} has lost its schema")
        return self.scenario.features

    @cached_property
    def directory(self) -> Directory:
        return Directory.load(self.harness / party.DIRECTORY)

    def party(self, name: str) -> Path:
        return self.path / "parties" / file_name(name)

    def kit_path(self, subject: str) -> Path:
        return self.subjects.path(subject)

    def kit(self, subject: str) -> Kit | None:
        """A subject's kit, or `None` if they have none. Raises `ExpungeError` if it is damaged."""
        return self.subjects.kit(subject)

    @property
    def pseudonyms(self) -> dict[str, str]:
        """By subject."""
        return self.subjects.register.pseudonyms

    def clock_offset(self) -> int:
        """The seconds by which the simulation is ahead. One damaged clock is outvoted by the others."""
        votes = Counter(offset for offset in self.clocks().values() if offset is not None)
        return max([offset for offset, count in votes.items() if count > 1] or votes, default=0)

    def clocks(self) -> dict[Path, int | None]:
        """What each copy of the clock says, if it can be read. A deployment has none."""
        clocks: dict[Path, int | None] = {}
        for home in () if self.deployed else (self.harness, *self.homes()):
            clocks[home / party.CLOCK] = None
            with suppress(OSError, ValueError):
                clocks[home / party.CLOCK] = int((home / party.CLOCK).read_bytes())
        return clocks

    def homes(self) -> list[Path]:
        """The folders of a simulation's parties."""
        return sorted(home for home in self.path.glob("parties/*") if home.is_dir())

    def set_clock(self, offset: int) -> None:
        if self.deployed:
            raise InputError("a deployment runs on the real time", Reason.NOT_ALLOWED)
        with self.subjects.locked():
            for path in self.clocks():
                replace_file(path, str(offset))

    def spare(self, path: Path) -> Path:
        """Where the second copy of one of the folder's files is."""
        return (
            self.harness
            / spares.FOLDER
            / "-".join(path.relative_to(self.path).parts).removeprefix("harness-")
        )

    def recall(self, name: str, default: Any) -> Any:
        """Something that the harness noted for a later command, from its spare if need be."""
        path = self.harness / f"{name}.json"
        for read in (path.read_bytes, lambda: spares.read_spare(self.spare(path)) or b""):
            with suppress(OSError, ValueError, RecursionError):
                if type(value := json.loads(read())) is type(default):
                    return value
        return default

    def note(self, name: str, value: object) -> None:
        replace_file(path := self.harness / f"{name}.json", text := json.dumps(value))
        spares.write_spare(self.spare(path), text.encode())

    def add_to_note(self, name: str, more: dict[str, Any] | list[Any]) -> None:
        """Extend a note, whatever another command adds to it meanwhile."""
        with self.subjects.locked():
            known = self.recall(name, type(more)())
            self.note(name, known | more if isinstance(more, dict) else known + more)

    def release_ports(self) -> None:
        while self.ports:
            self.ports.pop().close()

    def _reserve_port(self) -> str:
        """Linux lets a server listen on a port that is only bound, so nothing else can take it meanwhile."""
        self.ports.append(reservation := socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{reservation.getsockname()[1]}"


def party_config(role: Role, scenario: Scenario | None, **shared: Any) -> PartyConfig:
    """A party's settings, with whatever a scenario decides for its role. The controller needs one."""
    if role is Role.AUDITOR:
        given = {"recheck_seconds": scenario.recheck_seconds} if scenario else {}
        return AuditorConfig.parse(shared | given, "the auditor's settings")
    if role is Role.PROCESSOR:
        return ProcessorConfig.parse(
            shared | ({"transport": scenario.transport} if scenario else {}), "the settings"
        )
    if scenario is None or scenario.features is None:
        raise InputError("the controller needs --scenario, with a schema; `expunge init` drafts one")
    terms = {
        "purposes": (*scenario.purposes, Purpose(name=EVALUATION)),
        "escrow": scenario.escrow,
        **controller_terms(scenario, scenario.features),
    }
    return ControllerConfig.parse(shared | terms, "the controller's settings")
