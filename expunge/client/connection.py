"""What every client has: channels to the parties, and calls that are repeated when a reply is lost."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import grpc

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.log_file import LogFile
from expunge.protocol import wire
from expunge.runtime.config import DIRECTORY, IDENTITY, Directory
from expunge.runtime.keys.identity import Credential
from expunge.runtime.peers import Peers, Sent
from expunge.v1 import CheckpointRequest, ListEntriesRequest
from expunge.v1.controller_pb2_grpc import ControllerServiceStub
from expunge.vocabulary import Role

T = TypeVar("T")


class Connection:
    """Every method raises `ExpungeError` for a refusal, and for a party that stays out of reach.

    `retry_seconds` says for how long to try again when a party does not answer.
    """

    role: ClassVar[Role]

    def __init__(
        self, directory: Directory, credential: Credential, retry_seconds: Callable[[], float] = lambda: 15
    ) -> None:
        self.peers, self.retry_seconds = Peers(directory, credential), retry_seconds

    @classmethod
    def from_keys(cls, folder: Path | str) -> Self:
        """Connect with the folder from `expunge keys create`, or with this role's keys in a run's folder."""
        for home, keys in ((Path(folder), IDENTITY), (Path(folder, "harness"), cls.role)):
            if (home / DIRECTORY).is_file():
                return cls(Directory.load(home / DIRECTORY), Credential.load(home / keys))
        raise InputError(f"{folder} has no credential; `expunge keys install` gives it one", Reason.NOT_FOUND)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.peers.close()

    def retry(self, call: Callable[[], T]) -> T:
        """Every call of the protocol is idempotent, so one whose reply was lost can be made again."""
        began = time.monotonic()
        while True:
            try:
                return call()
            except ExpungeError as error:
                if not error.transient or time.monotonic() > began + self.retry_seconds():
                    raise
                time.sleep(0.1)

    def ask(
        self,
        method: "Callable[[ControllerServiceStub], grpc.UnaryUnaryMultiCallable[Sent, wire.M]]",
        request: Sent,
    ) -> wire.M:
        """Call any method of the controller, as in `ask(lambda stub: stub.GetRegister, Empty())`."""
        return self.retry(lambda: self.peers.controller.call(method, request))

    def log(self) -> list[str]:
        """Every entry of the auditor's log, oldest first."""
        entries, page = list[str](), ListEntriesRequest()
        while found := self.retry(lambda: self.peers.auditor.call(lambda s: s.ListEntries, page)).entries:
            entries += found
            page.start = len(entries)
        return entries

    def signed_log(self) -> LogFile:
        """The log with its checkpoint, both verified. Its `text()` is what `expunge verify --log` reads."""
        auditor, keys = self.peers.auditor, self.peers.directory.auditor.signing_keys
        # The checkpoint comes first, so that entries added meanwhile can be left for next time.
        note = self.retry(lambda: auditor.call(lambda s: s.GetCheckpoint, CheckpointRequest())).note
        latest = LogFile(tuple(self.log()[: Checkpoint.verify(note, keys).size]), note)
        latest.verify(keys)
        return latest
