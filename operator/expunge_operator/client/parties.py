"""Telling which of the directory's parties are running."""

import time
from contextlib import ExitStack, suppress

import grpc

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime import transport
from expunge.runtime.config import Entry
from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import TIMEOUT, open_channel
from expunge.vocabulary import Role
from expunge_operator.folder.layout import OperatorFolder

ANSWER_SECONDS = 3
HEALTH_CHECK = "/grpc.health.v1.Health/Check"


class Parties:
    """Parties on other hosts, which can be asked and never started or stopped."""

    def __init__(self, folder: OperatorFolder) -> None:
        self.folder = folder
        self._asked: dict[str, tuple[grpc.Future[bytes], float]] = {}
        self._channels = ExitStack()
        self._patience: float | None = None

    def pid(self, name: str) -> int | None:
        """The party's process, if it runs on this machine."""
        return None

    def running(self, name: str) -> bool:
        """Whether the party has answered since this command first asked."""
        return self._answered(name, ANSWER_SECONDS)

    def ask_all(self, seconds: float = ANSWER_SECONDS) -> None:
        """Ask every party at once, and go on. `answering` gives them so many seconds from now."""
        self._patience = seconds
        for name in self.names:
            self._ask(name)

    def answering(self, name: str) -> bool:
        """Whether the party is running and, after `ask_all`, has answered in time. A frozen one has not."""
        with suppress(ExpungeError):
            return (self._patience is None or self._answered(name, self._patience)) and self.running(name)
        return False

    def stop_asking(self) -> None:
        """Close the channels on which the parties were asked."""
        self._channels.close()

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.folder.directory.parties]

    def entry(self, name: str) -> Entry:
        for entry in self.folder.directory.parties:
            if entry.name == name:
                return entry
        raise InputError(
            f"there is no party called {name!r}; there are {', '.join(self.names)}", Reason.NOT_FOUND
        )

    def all_running(self) -> bool:
        return all(map(self.running, self.names))

    def _ask(self, name: str) -> None:
        if name not in self._asked:
            check = self._health_check(self._channels.enter_context(self._channel(name)))
            self._asked[name] = check.future(b"", timeout=TIMEOUT), time.monotonic()

    def _answered(self, name: str, seconds: float) -> bool:
        """Waits until so many seconds after the party was asked. Raises its refusal."""
        self._ask(name)
        answer, asked = self._asked[name]
        try:
            error = answer.exception(max(asked + seconds - time.monotonic(), 0))
        except grpc.FutureTimeoutError:
            return False
        if isinstance(error, grpc.RpcError) and transport.reason_name(error):
            raise transport.unpack_error(error, name) from None
        return error is None

    def _check_health(self, name: str, seconds: float) -> None:
        with self._channel(name) as channel:
            self._health_check(channel)(b"", timeout=seconds)

    def _channel(self, name: str) -> grpc.Channel:
        return open_channel(self.entry(name), Credential.load(self.folder.harness / Role.OPERATOR))

    @staticmethod
    def _health_check(channel: grpc.Channel) -> "grpc.UnaryUnaryMultiCallable[bytes, bytes]":
        return channel.unary_unary(HEALTH_CHECK)
