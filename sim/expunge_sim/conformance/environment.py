"""The party under test, and the stand-ins: our own services, which play every other party."""

import secrets
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge import limits
from expunge.errors import InputError
from expunge.evidence.signing import Signer
from expunge.runtime.config import CONFIG, DIRECTORY, IDENTITY, Directory, Entry
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller, Credential, load_signing_key
from expunge.runtime.party_folder import CLOCK, create_identity
from expunge.runtime.peers import open_channel
from expunge.runtime.storage.files import replace_file
from expunge.vocabulary import Role
from expunge_sim.conformance.expectations import Inconclusive, Refusal
from expunge_sim.conformance.people import LAYOUT
from expunge_sim.conformance.process import Launch
from expunge_sim.conformance.raw_client import RawClient
from expunge_sim.conformance.standins import ReceivedCall, StandIn
from expunge_sim.folder import reserve_port

T = TypeVar("T")

CONTROLLER, AUDITOR = "the controller", "the auditor"
# The second needs percent-encoding in its certificate.
NORTH, SOUTH, WEST = "north", "süd/2", "west"
PARTIES = {CONTROLLER: Role.CONTROLLER, AUDITOR: Role.AUDITOR} | dict.fromkeys(
    (NORTH, SOUTH, WEST), Role.PROCESSOR
)
# Processors that only sign grants, to make long chains of. They are never started.
HOPS = tuple(f"hop-{n}" for n in range(limits.CHAIN_DEPTH))
HEALTH = "/grpc.health.v1.Health/Check"
START_SECONDS = 120.0
NOTICE_VERSION = "2"

# A model trains on everyone who consented to its purpose, so each case takes purposes of its own.
PURPOSES: dict[str, tuple[int, dict[str, Any]]] = {
    "consent": (48, {}),
    "contract": (3, {"bases": ["consent", "contract"]}),
    "interests": (2, {"bases": ["legitimate-interests"]}),
    "marketing": (2, {"bases": ["consent", "contract"], "direct_marketing": True}),
    "retention": (2, {"retention_days": 10}),
}


class Environment:
    """Holds every party's folder, key and clock. `tested` is the name of the party under test."""

    def __init__(self, folder: Path, role: Role, launch: Launch, timeout: float) -> None:
        self.folder, self.role, self.timeout, self._launch = folder, role, timeout, launch
        self.tested = next(name for name, its_role in PARTIES.items() if its_role is role)
        self.rng = np.random.default_rng(0)
        self.received: list[ReceivedCall] = []
        """The calls that the stand-ins got during this case, in order."""
        self.stand_ins: dict[str, StandIn] = {}
        self.signers = {name: Signer(name, Ed25519PrivateKey.generate()) for name in HOPS}
        self._clients: dict[tuple[str, str], RawClient] = {}
        self._taken = dict.fromkeys(PURPOSES, 0)
        self._offset = 0
        self._open = ExitStack()

    def start(self, settings: Mapping[str, object]) -> None:
        """Start every party. Raises `InputError` if the one under test does not come up."""
        self._lay_out(settings)
        if sys.platform != "linux":
            self._open.close()
        for name in (name for name in PARTIES if name != self.tested):
            self.stand_ins[name] = stand_in = StandIn(PARTIES[name], self.home(name) / CONFIG, self.received)
            self._open.callback(stand_in.party.close)
            stand_in.start()
            self._open.callback(stand_in.stop)
        if self.role is Role.PROCESSOR:
            self.stand_ins[AUDITOR].draw_unasked()
        self._open.callback(self._close_clients)
        self.running = self._launch(self.role, self.home(self.tested) / CONFIG)
        self._open.callback(lambda: self.running.stop(kill=False))
        self._wait_until_ready()

    def restart(self) -> None:
        """Kill the party under test, and start it again from the same folder."""
        self.running.stop(kill=True)
        self._close_clients()
        self.running = self._launch(self.role, self.home(self.tested) / CONFIG)
        self._wait_until_ready()

    def close(self) -> None:
        self._open.close()

    def begin(self, case_id: str) -> None:
        """A case's records depend on its id alone, so a failure can be looked into by itself."""
        self.rng = np.random.default_rng(zlib.crc32(case_id.encode()))
        self.received.clear()
        for stand_in in self.stand_ins.values():
            stand_in.reset()

    def answers(self) -> bool:
        """Whether the party under test passes a health check."""
        try:
            self.client(self.tested, Role.OPERATOR).unary(HEALTH, b"")
        except (Refusal, Inconclusive):
            return False
        return True

    def home(self, name: str) -> Path:
        return self.folder / ("tested" if name == self.tested else f"party-{list(PARTIES).index(name)}")

    def entry(self, name: str) -> Entry:
        return self.directory.named(name, PARTIES[name])

    def credential(self, owner: str) -> Credential:
        """That of a party, by name, or of an operator, subject or customer, by role."""
        return Credential.load(self.home(owner) / IDENTITY if owner in PARTIES else self.folder / owner)

    def client(self, to: str, caller: str = CONTROLLER) -> RawClient:
        """A connection to one party, with the credential of `caller`."""
        if (to, caller) not in self._clients:
            channel = open_channel(self.entry(to), self.credential(caller))
            self._clients[to, caller] = RawClient(channel, PARTIES[to], self.timeout)
        return self._clients[to, caller]

    def calls(self, method: str, to: str | None = None) -> list[Any]:
        """The requests that stand-ins got for a method during this case."""
        return [call.request for call in self.received if call.method == method and to in (None, call.party)]

    def unique(self, stem: str) -> str:
        return f"{stem}-{secrets.token_hex(6)}"

    def purpose(self, category: str = "consent") -> str:
        """The name of a purpose that no other case has used."""
        self._taken[category] += 1
        if self._taken[category] > PURPOSES[category][0]:
            raise Inconclusive(f"the suite has used up its {category} purposes; add more to PURPOSES")
        return f"{category}-{self._taken[category]}"

    def now(self) -> int:
        return int(time.time()) + self._offset

    def advance(self, seconds: int) -> None:
        """Move every party's clock forward."""
        self._offset += seconds
        for name in PARTIES:
            replace_file(self.home(name) / CLOCK, str(self._offset))

    def until(self, what: str, found: Callable[[], T | None]) -> T:
        """Wait for something that the party does by itself. The protocol sets it no time limit."""
        deadline, pause = time.monotonic() + self.timeout, 0.01
        while not (result := found()):
            if time.monotonic() > deadline:
                raise Inconclusive(f"waited {self.timeout:g} s for {what}")
            time.sleep(pause := min(pause * 1.5, 0.25))
        return result

    def _lay_out(self, settings: Mapping[str, object]) -> None:
        authority, entries = Authority.create(), []
        for name, role in PARTIES.items():
            home, address = self.home(name), reserve_port(self._open)
            entries.append(create_identity(home, Caller(role, name), address, authority))
            self.signers[name] = Signer(name, load_signing_key(home / IDENTITY / "signing.key"))
            config = {"format": 1, "name": name, "listen": address, "simulated_clock": True}
            config |= {**_role_settings(role), **(settings if name == self.tested else {})}
            (home / CONFIG).write_text(tomli_w.dumps(config), encoding="utf-8")
        absent = {"role": Role.PROCESSOR, "address": reserve_port(self._open)}
        for name in HOPS:
            keys = {"signing_keys": (self.signers[name].public_key,), "envelope_key": bytes(range(32))}
            entries.append(Entry.model_validate(absent | keys | {"name": name}))
        self.directory = Directory(parties=tuple(entries))
        self.keyring = self.directory.keyring
        for name in PARTIES:
            (self.home(name) / DIRECTORY).write_text(self.directory.toml(), encoding="utf-8")
        for role in (Role.OPERATOR, Role.SUBJECT, Role.CUSTOMER):
            authority.issue(Caller(role, role), self.folder / role)
        self.advance(0)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + max(START_SECONDS, self.timeout)
        while not self.answers():
            if ending := self.running.ended():
                raise InputError(f"the {self.role} did not start: {ending}")
            if time.monotonic() > deadline:
                raise InputError(f"the {self.role} did not start: it answers no health check at `listen`")
            time.sleep(0.05)

    def _close_clients(self) -> None:
        while self._clients:
            self._clients.popitem()[1].channel.close()


def _role_settings(role: Role) -> dict[str, object]:
    if role is Role.CONTROLLER:
        purposes = [
            {"name": f"{category}-{n + 1}", "notice_version": NOTICE_VERSION, "bases": ["consent"], **terms}
            for category, (count, terms) in PURPOSES.items()
            for n in range(count)
        ]
        return {"purposes": purposes, "blocks": [asdict(block) for block in LAYOUT.blocks]}
    # A re-check comes only when a case asks for it.
    return {"recheck_seconds": 86_400} if role is Role.AUDITOR else {}
