"""Reaching a running simulation: its credentials, its clock, and waiting for its parties."""

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar

import grpc

from expunge import wire
from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.clock import DAY
from expunge.runtime.identity import Credential
from expunge.runtime.peers import Peers, Sent
from expunge.v1 import controller_pb2 as pb
from expunge.v1.controller_pb2_grpc import ControllerServiceStub
from expunge.v1.data_pb2 import Empty
from expunge.vocabulary import Right
from expunge_sim.damage import mend
from expunge_sim.data.subject_ids import near_match
from expunge_sim.faults.fleet import FAULT_EVENTS, FaultyFleet
from expunge_sim.fleet import Fleet
from expunge_sim.folder import CLIENT_ROLES, RunFolder
from expunge_sim.population import Population
from expunge_sim.register import Identity
from expunge_sim.remote import RemoteFleet
from expunge_sim.rereading import read_again
from expunge_sim.subjects import Devices

T = TypeVar("T")


class Connection:
    def __init__(
        self, folder: RunFolder | Path | str, population: Population | None = None, fleet: type[Fleet] = Fleet
    ) -> None:
        self.folder = folder if isinstance(folder, RunFolder) else RunFolder.open(Path(folder))
        mend(self.folder)
        if self.folder.deployed:
            fleet = RemoteFleet
        elif fleet is Fleet and any(event.do in FAULT_EVENTS for event in self.folder.scenario.events):
            fleet = FaultyFleet
        self.fleet = fleet(self.folder)
        self.accepted: list[str] = []
        """The ids of the erasure requests that the controller acknowledged to this client."""
        self.patience = 15.0
        """For how many seconds to try again when a party that is running does not answer."""
        if population:
            self.population = population
        self._holders: dict[str, str] = {}
        self.devices = Devices(self.folder, lambda: self.population, self._access)
        self.operator, self.subject, self.customer = (
            Peers(self.folder.directory, Credential.load(self.folder.harness / role)) for role in CLIENT_ROLES
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        for peers in (self.operator, self.subject, self.customer):
            peers.close()
        self.fleet.close()

    @cached_property
    def population(self) -> Population:
        """The scenario's data, read again only for someone who enrols without records in their kit."""
        return read_again(self.folder)

    def pseudonym(self, subject: str) -> str:
        """The name by which the parties know a subject."""
        self.identities(subject)
        return self.folder.pseudonyms[subject]

    def identities(self, subject: str) -> list[Identity]:
        """All that a person is enrolled as: one identity, unless the folder enrolled them twice.

        Someone who was enrolled after this copy of the folder was made is found at the controller.
        """
        files = self.folder.subjects
        with files.locked():
            known = files.register.identities(subject)
            kit = files.usable_kit(subject) or (None if known else files.new_kit(subject))
            if (
                kit
                and (found := Identity(subject, kit.pseudonym)) not in known
                and self._access(found.pseudonym)
            ):
                files.add([found])
            if subject not in files.register.pseudonyms:
                hint = near_match(subject, files.register.pseudonyms)
                raise InputError(f"no subject {subject!r} is enrolled in this run{hint}", Reason.NOT_FOUND)
            return files.register.identities(subject)

    def now(self) -> int:
        return int(time.time()) + self.folder.clock_offset()

    def advance(self, days: int) -> None:
        """Move every party's clock forward."""
        if not 0 <= days <= 36_500:
            raise InputError("the clock moves forward, by at most 36,500 days")
        with self.folder.subjects.locked():
            self.folder.set_clock(self.folder.clock_offset() + days * DAY)

    def settle(self) -> None:
        """Wait until the controller can do nothing more. A party that has just returned is given time."""
        blocked_since = None
        while True:
            progress = self._ask(lambda s: s.Settle, Empty())
            if not progress.settled:
                continue
            blocked_since = blocked_since or time.monotonic()
            if not progress.blocked or time.monotonic() > blocked_since + self._waiting_time():
                return
            time.sleep(0.1)

    def _access(self, pseudonym: str) -> pb.Access | None:
        """What the controller holds under a pseudonym, or `None` if it has never heard of it."""
        try:
            return self._ask(
                lambda s: s.ExerciseRight, pb.RightRequest(pseudonym=pseudonym, right=Right.ACCESS)
            )
        except ExpungeError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
            return None

    def _ask(
        self,
        method: "Callable[[ControllerServiceStub], grpc.UnaryUnaryMultiCallable[Sent, wire.M]]",
        request: Sent,
    ) -> wire.M:
        """Call the controller as its operator."""
        return self._retry(lambda: self.operator.controller.call(method, request))

    def _retry(self, call: Callable[[], T]) -> T:
        """Every call is idempotent, so one whose reply was lost can be made again."""
        began = time.monotonic()
        while True:
            try:
                return call()
            except ExpungeError as error:
                if not error.transient or time.monotonic() > began + self._waiting_time():
                    raise
                time.sleep(0.1)

    def _waiting_time(self) -> float:
        """With a party down, only long enough for the others' connections to come back."""
        return self.patience if self.fleet.all_running() else 0.5

    def _in_days(self, days: int | None) -> int | None:
        return None if days is None else self.now() + days * DAY
