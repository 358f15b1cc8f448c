"""An operator's folder: what is where in it, and laying out a new one."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from expunge.client.kits import Kit
from expunge.client.terms import Terms
from expunge.data.subject_ids import person_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.schema import Schema
from expunge.runtime.config import DIRECTORY, Directory
from expunge.runtime.keys.host import REQUEST
from expunge.runtime.party_folder import CLOCK
from expunge.runtime.storage.files import replace_file
from expunge.vocabulary import Role
from expunge_operator.folder import notes, parts, spares
from expunge_operator.folder.hashed_subjects import PARTS, HashedSubjects
from expunge_operator.folder.key_tree import KeyTree
from expunge_operator.folder.subject_files import SubjectFiles
from expunge_operator.party_settings import local_epsilon
from expunge_operator.plan import Plan

CLIENT_ROLES = (Role.OPERATOR, Role.SUBJECT, Role.CUSTOMER)
# In `harness/`, from when a folder is laid out without a schema until the sites have drafted one.
UNDRAFTED = "undrafted"


class OperatorFolder:
    """The plan, the subjects' kits, the credentials and the results. A run's folder is one too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.harness = path / "harness"
        """What belongs to no party: the clients' credentials, and which subject has which pseudonym."""
        self.spares = self.harness / spares.FOLDER
        self._read_stamp: object = None
        self.damage: dict[Path, str] = {}
        """The damaged files that this process has come across, and what became of each."""
        self.subjects = SubjectFiles(path, self.damage)
        self.hashed = (
            None if self.subjects.in_use else HashedSubjects(self.harness, self.damage, self.subjects.locked)
        )
        """What a folder without kits keeps of its subjects."""

    @classmethod
    def open(cls, path: Path) -> Self:
        """Raises `InputError` unless the folder is ready for use."""
        if not (folder := cls(path)).harness.is_dir():
            raise InputError(f"{path} is not a run's folder; make one with `expunge up`", Reason.NOT_FOUND)
        if folder.deployed and not (folder.harness / DIRECTORY).is_file():
            raise InputError(f"{path} has no certificates yet; `expunge keys install` gives it them")
        for directory in (folder.subjects.kits, folder.spares):
            directory.mkdir(mode=0o700, exist_ok=True)
        (path / "certificates").mkdir(exist_ok=True)
        return folder

    @staticmethod
    def check_free(path: Path) -> None:
        """Raise `InputError` unless the path is new, or an empty folder."""
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(
                f"{path} is in use, and a run never overwrites; choose another --out", Reason.ALREADY_EXISTS
            )

    @classmethod
    def lay_out(cls, path: Path, scenario: Plan, *, kits: bool = True) -> Self:
        """All but the keys and the parties. Without `kits`, no subject's id is written."""
        cls.check_free(path)
        folder = cls(path)
        folder.harness.mkdir(mode=0o700, parents=True)
        folder.spares.mkdir(mode=0o700)
        folder.subjects.kits.mkdir(mode=0o700)
        if kits:
            folder.subjects.create()
        else:
            tree = KeyTree.create()
            named = parts.named_in(scenario, lambda subject: tree.name(person_of(subject), 0))
            HashedSubjects(folder.harness, folder.damage, folder.subjects.locked).create(
                tree, (), {PARTS: named}
            )
            folder, scenario = cls(path), parts.without_ids(scenario)
            spares.write_spare(folder.spare(path / "scenario.toml"), scenario.toml().encode())
        (path / "certificates").mkdir()
        if scenario.features is None:
            (folder.harness / UNDRAFTED).touch()
        replace_file(path / "scenario.toml", scenario.toml())
        replace_file(folder.harness / CLOCK, "0")
        return folder

    @property
    def deployed(self) -> bool:
        """Whether the parties run on other hosts."""
        return (self.harness / REQUEST).exists() or not (self.path / "parties").exists()

    @cached_property
    def scenario(self) -> Plan:
        self._read_stamp = self._stamp()
        return Plan.load(self.path / "scenario.toml")

    def read_schema_again(self) -> None:
        """Take up a schema that another command has put in the scenario. A damaged file is left alone."""
        with suppress(ExpungeError, OSError):
            if (stamp := self._stamp()) != self._read_stamp:
                found, self._read_stamp = Plan.load(self.path / "scenario.toml"), stamp
                if found.features and found.features != self.scenario.features:
                    self._take(found)

    def write_scenario(self, scenario: Plan) -> None:
        """Replace it, and its spare first, which would otherwise be put back over a shorter file."""
        spares.write_spare(self.spare(path := self.path / "scenario.toml"), scenario.toml().encode())
        replace_file(path, scenario.toml())
        self._take(scenario)

    def _take(self, scenario: Plan) -> None:
        self.scenario = scenario
        for name in ("schema", "terms"):
            vars(self).pop(name, None)

    def _stamp(self) -> object:
        status = (self.path / "scenario.toml").stat()
        return status.st_ino, status.st_mtime_ns

    @cached_property
    def schema(self) -> Schema:
        if self.scenario.features is None and (self.harness / UNDRAFTED).exists():
            raise InputError(f"{self.path} was left before its sites had drafted a schema; make a new run")
        if self.scenario.features is None:
            raise InputError(f"{self.path / 'scenario.toml'} has lost its schema")
        return self.scenario.features

    def complete(self, scenario: Plan) -> None:
        """Give a new folder its scenario again, with the schema that its sites have agreed on."""
        self.write_scenario(scenario)
        (self.harness / UNDRAFTED).unlink(missing_ok=True)

    @cached_property
    def terms(self) -> Terms:
        return Terms(
            self.schema, local_epsilon(self.scenario), self.scenario.data.read, self.scenario.data.label
        )

    @cached_property
    def directory(self) -> Directory:
        return Directory.load(self.harness / DIRECTORY)

    def kit_path(self, subject: str) -> Path:
        return self.subjects.path(subject)

    def kit(self, subject: str) -> Kit | None:
        """A subject's kit, or `None` if they have none. Raises `ExpungeError` if it is damaged."""
        return self.subjects.kit(subject)

    @property
    def pseudonyms(self) -> dict[str, str]:
        """By subject."""
        return self.subjects.enrolled.pseudonyms

    def homes(self) -> list[Path]:
        """The folders of a simulation's parties."""
        return sorted(home for home in self.path.glob("parties/*") if home.is_dir())

    def spare(self, path: Path) -> Path:
        """Where the second copy of one of the folder's files is."""
        return self.spares / "-".join(path.relative_to(self.path).parts).removeprefix("harness-")

    def read_note(self, name: str, default: Any) -> Any:
        """What `write_note` kept, from its second copy if need be. Failing both, the default."""
        return notes.read(self.harness, name, default)

    def write_note(self, name: str, value: object) -> None:
        """Keep a JSON value for later commands, with a second copy."""
        notes.write(self.harness, name, value)

    def add_to_note(self, name: str, more: dict[str, Any] | list[Any]) -> None:
        """Extend a note, whatever another command adds to it meanwhile."""
        with self.subjects.locked():
            known = self.read_note(name, type(more)())
            self.write_note(name, known | more if isinstance(more, dict) else known + more)
