"""The parties of a deployment, which run on other hosts. They can be asked, and never started or stopped."""

from typing import NoReturn

import grpc

from expunge.errors import InputError, Reason
from expunge.runtime import transport
from expunge_sim.fleet import Fleet
from expunge_sim.folder import RunFolder

ANSWER_SECONDS = 3


class RemoteFleet(Fleet):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self._answered: dict[str, bool] = {}

    def pid(self, name: str) -> None:
        self.entry(name)

    def running(self, name: str) -> bool:
        """Whether the party answered when this command first asked."""
        if name not in self._answered:
            self._answered[name] = self._answers(name, ANSWER_SECONDS)
        return self._answered[name]

    def all_running(self) -> bool:
        return all(map(self.running, self.names))

    def start(self, *names: str) -> NoReturn:
        raise self._not_here()

    def stop(self, *names: str, kill: bool = False) -> NoReturn:
        raise self._not_here()

    def signal(self, name: str, number: int) -> NoReturn:
        raise self._not_here()

    def repair(self, name: str) -> NoReturn:
        raise self._not_here()

    def _not_here(self) -> InputError:
        message = f"the parties of {self.folder.path} are started and stopped on their own hosts"
        return InputError(message, Reason.NOT_ALLOWED)

    def _answers(self, name: str, seconds: float) -> bool:
        try:
            self._check_health(name, seconds)
        except grpc.RpcError as error:
            if transport.typed_reason(error):
                raise transport.unpack_error(error, name) from None
            return False
        return True
