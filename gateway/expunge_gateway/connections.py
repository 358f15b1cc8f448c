"""The gateway's clients of the services, with its own credentials and the operator's folder."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from expunge.client import CustomerClient, OperatorClient
from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.config import DIRECTORY
from expunge.runtime.keys.identity import Credential
from expunge.vocabulary import Role
from expunge_gateway.refusals import Refusal, unavailable
from expunge_operator.client import FolderClient
from expunge_operator.folder.layout import CLIENT_ROLES, OperatorFolder

# For how long to try a party again. A caller is waiting, or else the next pass tries again.
RETRY_SECONDS = 1.0
# The same for a prediction, which must outlast the audit of a new version.
ANSWER_SECONDS = 15.0
# For how long to wait for a command that is using the operator's folder.
LOCK_SECONDS = 10.0
# A folder's client remembers the ids that it was given, so it is dropped once it has been idle this long.
IDLE_SECONDS = 5.0


class _Opened(NamedTuple):
    stamp: object
    folder: OperatorFolder
    operator: OperatorClient
    customer: CustomerClient


class _FolderClient(FolderClient):
    def _waiting_time(self) -> float:
        return RETRY_SECONDS


class Connections:
    """Threads may share it. It takes up a new directory, scenario or credential at the next call."""

    def __init__(self, keys: Path, operator: Path) -> None:
        self._keys, self._path = keys, operator
        if not (keys / Role.OPERATOR / "tls.pem").exists():
            raise InputError(f"{keys} has no certificate yet; `expunge keys install` gives it one")
        self._watched = [operator / "scenario.toml", operator / "harness" / DIRECTORY]
        self._watched += [keys / role / "tls.pem" for role in CLIENT_ROLES]
        self._opening, self._turn = threading.Lock(), threading.RLock()
        self._opened = self._open()
        self._by_id: tuple[_Opened, FolderClient] | None = None
        self._used = 0.0

    @property
    def folder(self) -> OperatorFolder:
        """For its scenario and directory."""
        return self._current().folder

    @property
    def operator(self) -> OperatorClient:
        """It knows subjects by their pseudonyms, and writes no file."""
        return self._current().operator

    @property
    def customer(self) -> CustomerClient:
        """It has the auditor check every answer."""
        return self._current().customer

    @contextmanager
    def by_id(self) -> Iterator[FolderClient]:
        """The client that knows subjects by their ids, for one thread at a time.

        Its errors may quote an id, so all but a party's absence come out of the block in other words.
        """
        with self._turn:
            try:
                if not self._by_id or self._by_id[0] is not self._current():
                    self._drop_by_id()
                    opened, folder = self._current(), OperatorFolder.open(self._path)
                    folder.subjects.wait_seconds = LOCK_SECONDS
                    self._by_id = opened, _FolderClient(folder, keys=self._keys)
                yield self._by_id[1]
            except Refusal:
                raise
            except (ExpungeError, OSError) as error:
                reason = error.reason if isinstance(error, ExpungeError) else Reason.DAMAGED
                if reason is Reason.UNAVAILABLE:
                    raise unavailable(str(error)) from None
                self._drop_by_id()
                advice = "`expunge status` on the operator's folder says more"
                raise unavailable(f"the subject cannot be acted for now ({reason.name}); {advice}") from None
            finally:
                self._used = time.monotonic()

    def drop_idle(self) -> None:
        """Forget the ids that were looked up, unless more work is coming in."""
        with self._turn:
            if time.monotonic() > self._used + IDLE_SECONDS:
                self._drop_by_id()

    def close(self) -> None:
        """Close every channel."""
        self._drop_by_id()
        self._opened.operator.close()
        self._opened.customer.close()

    def _drop_by_id(self) -> None:
        if self._by_id:
            self._by_id[1].close()
        self._by_id = None

    def _stamp(self) -> object:
        return [(status.st_ino, status.st_mtime_ns) for status in map(Path.stat, self._watched)]

    def _current(self) -> _Opened:
        """Other threads may be in a call on the old channels, which close when the last lets go of them."""
        with self._opening:
            try:
                if self._stamp() != self._opened.stamp:
                    self._opened = self._open()
            except (InputError, OSError) as error:
                raise unavailable(f"the gateway cannot read its files: {error}") from None
            return self._opened

    def _open(self) -> _Opened:
        folder, stamp = OperatorFolder.open(self._path), self._stamp()
        operator, customer = (Credential.load(self._keys / role) for role in (Role.OPERATOR, Role.CUSTOMER))
        opened = _Opened(
            stamp,
            folder,
            OperatorClient(folder.directory, operator, lambda: RETRY_SECONDS),
            CustomerClient(folder.directory, customer, lambda: ANSWER_SECONDS),
        )
        opened.customer.check_share = 1
        # Read now, so that a damaged scenario is named at the start.
        _ = folder.scenario
        return opened
