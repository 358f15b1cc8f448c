"""Telling which of the directory's parties are running."""

import grpc

from expunge.errors import InputError, Reason
from expunge.runtime import transport
from expunge.runtime.config import Entry
from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import open_channel
from expunge.vocabulary import Role
from expunge_operator.folder.layout import OperatorFolder

ANSWER_SECONDS = 3
HEALTH_CHECK = "/grpc.health.v1.Health/Check"


class Parties:
    """Parties on other hosts, which can be asked and never started or stopped."""

    def __init__(self, folder: OperatorFolder) -> None:
        self.folder = folder
        self._answered: dict[str, bool] = {}

    def pid(self, name: str) -> int | None:
        """The party's process, if it runs on this machine."""
        return None

    def running(self, name: str) -> bool:
        """Whether the party answered when this command first asked."""
        if name not in self._answered:
            try:
                self._check_health(name, ANSWER_SECONDS)
                self._answered[name] = True
            except grpc.RpcError as error:
                if transport.reason_name(error):
                    raise transport.unpack_error(error, name) from None
                self._answered[name] = False
        return self._answered[name]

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

    def _check_health(self, name: str, seconds: float) -> None:
        with open_channel(self.entry(name), Credential.load(self.folder.harness / Role.OPERATOR)) as channel:
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(HEALTH_CHECK)
            check(b"", timeout=seconds)
