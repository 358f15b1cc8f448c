"""A party may have been restored from a backup, so after each start it asks the others before it acts."""

import threading
from collections.abc import Callable
from typing import Any

from expunge.errors import ExpungeError, Reason
from expunge.runtime.party import Party
from expunge.runtime.peers import LONG_TIMEOUT, Peer
from expunge.v1 import History, RecallRequest
from expunge.vocabulary import Role

# How long a call waits while another thread is catching up.
_WAIT_SECONDS = 5


def recall(party: Party, role: Role, log_size: int = 0, models: list[str] | None = None) -> History:
    """What the controller or the auditor remembers. One that does not offer the call remembers nothing."""
    request = RecallRequest(log_size=log_size, models=models)
    try:
        with party.dial() as peers:
            peer: Peer[Any] = peers.auditor if role is Role.AUDITOR else peers.controller
            return peer.bulk(lambda stub: stub.Recall, request, History, LONG_TIMEOUT)
    except ExpungeError as error:
        if error.reason is Reason.NOT_ALLOWED:
            return History()
        raise


class CatchUp:
    """Work that must succeed once after each start. Whoever needs it first does it."""

    def __init__(self, party: str, work: Callable[[], None]) -> None:
        self._party, self._work = party, work
        self._lock = threading.Lock()
        self.done = False

    def ensure(self) -> None:
        """Raises `UNAVAILABLE`, with the cause, while the work cannot be finished."""
        if self.done:
            return
        if not self._lock.acquire(timeout=_WAIT_SECONDS):
            raise ExpungeError(Reason.UNAVAILABLE, f"{self._party} is catching up with the other parties")
        try:
            if not self.done:
                self._work()
                self.done = True
        except ExpungeError as error:
            message = f"{self._party} has just started, and cannot catch up with the other parties: {error}"
            raise ExpungeError(Reason.UNAVAILABLE, message) from None
        finally:
            self._lock.release()
