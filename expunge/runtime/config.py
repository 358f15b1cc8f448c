"""A party's settings, and the directory in which it looks the others up."""

import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.dsse import Base64
from expunge.evidence.signing import Keyring
from expunge.models.imports import check_path
from expunge.v1 import PartyKey
from expunge.vocabulary import Role, check_name

# In a host's folder: its settings, the directory, its keys, and the auditor's credential as a customer.
CONFIG = "party.toml"
DIRECTORY = "directory.toml"
IDENTITY = "identity"
CUSTOMER = "customer"

Name = Annotated[str, AfterValidator(check_name)]
ImportPath = Annotated[str, AfterValidator(check_path)]
Port = Annotated[int, Field(ge=1, le=65_535)]


def split_address(address: str) -> tuple[str, int]:
    """The host and port of `host:port`, where an IPv6 host is in brackets."""
    if not (match := re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address, re.ASCII)):
        raise InputError(f"an address is HOST:PORT, and {address[:80]!r} is not")
    if int(match[3]) > 65_535:
        raise InputError(f"the port of {address} is over 65535")
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


Address = Annotated[str, AfterValidator(lambda text: join_address(*split_address(text)))]


class Settings(BaseModel):
    """Something kept as TOML. An unknown key is an error, so that a typing slip changes nothing silently."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises `InputError`, which names the file and the setting at fault."""
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
        return cls.parse(values, str(path))

    @classmethod
    def parse(cls, values: dict[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{source}: {'; '.join(map(_explain, error.errors()[:3]))}") from None

    def toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True, by_alias=True))


def _explain(problem: Any) -> str:
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    text = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
    return f"{place.lstrip('.')}: {text.removeprefix('Value error, ')}".removeprefix(": ")


class Entry(Settings):
    """One party's address and public keys."""

    name: Name
    role: Role
    address: Address
    signing_keys: tuple[Base64, ...]
    """The current key last."""
    envelope_key: Base64
    generation: int = Field(default=0, ge=0)
    """Callers refuse a TLS certificate from before this one. The party's first is 0."""


class Directory(Settings):
    """Every party of a deployment, as the certificate authority last signed the list."""

    format: Literal[1] = 1
    serial: int = 0
    """It grows with every change that the authority makes."""
    revoked: tuple[str, ...] = ()
    """The serial numbers, in hex, of TLS certificates that servers refuse."""
    parties: tuple[Entry, ...]

    def named(self, name: str, role: Role) -> Entry:
        for entry in self.parties:
            if (entry.name, entry.role) == (name, role):
                return entry
        raise ExpungeError(Reason.NOT_FOUND, f"there is no {role} called {name[:64]!r}")

    @property
    def controller(self) -> Entry:
        return self._only(Role.CONTROLLER)

    @property
    def auditor(self) -> Entry:
        return self._only(Role.AUDITOR)

    def _only(self, role: Role) -> Entry:
        for entry in self.parties:
            if entry.role is role:
                return entry
        raise InputError(f"the directory has no {role} yet; install a later bundle from the authority")

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(PartyKey(name=e.name, role=e.role, signing_keys=e.signing_keys) for e in self.parties)


class PartyConfig(Settings):
    """The party's folder is the one that holds this file."""

    format: Literal[1] = 1
    name: Name
    listen: Address = "127.0.0.1:50051"
    calls_per_second: float = Field(default=limits.CALLS_PER_SECOND, gt=0)
    database: str | None = None
    """A PostgreSQL URL. If unset, a SQLite file in the folder."""
    metrics_port: Port | None = None
    metrics_host: str = "127.0.0.1"
    simulated_clock: bool = False
    """Add the seconds in the folder's `clock` file to the time."""
    imports: tuple[ImportPath, ...] = ()
    """The import paths that a model may have as its kind. The party imports no other."""
    import_folders: tuple[Path, ...] | None = None
    """Where their modules are, if they are not installed. A relative path starts at the party's folder."""
