"""Fault points, which are the moments at which a fault can strike a party, and the types of fault."""

from dataclasses import dataclass
from enum import StrEnum, auto

# On a full disk no file may pass this size. Half a key fits, so a write is torn and not merely refused.
FULL_DISK_BYTES = 16


class Moment(StrEnum):
    CALL = auto()
    """A call has arrived, and is not yet carried out."""
    REPLY = auto()
    """A call is carried out, and its reply is not yet sent."""
    COMMIT = auto()
    COMMITTED = auto()
    WRITE = auto()
    """One of a blob's two files is about to be written."""
    WRITTEN = auto()
    DESTROY = auto()
    SHREDDED = auto()
    """A blob's key is gone, and its ciphertext is not."""
    DESTROYED = auto()


class FaultType(StrEnum):
    KILL = "kill"
    PAUSE = "pause"
    LOST_REPLY = "lost-reply"
    DUPLICATE = "duplicate"
    PARTITION = "partition"
    FULL_DISK = "full-disk"
    BACKUP = "backup"
    """Not a failure: every party's folder is copied, for a later restore."""


HARMFUL = tuple(kind for kind in FaultType if kind is not FaultType.BACKUP)


@dataclass(frozen=True)
class FaultPoint:
    """A moment in one party's work at which a fault can strike."""

    party: str
    moment: Moment
    what: str
    """The call's method, the tables that the commit changes, or the blob's file."""
    caller: str = ""

    @property
    def durable(self) -> bool:
        return self.moment not in (Moment.CALL, Moment.REPLY)

    def __str__(self) -> str:
        return f"{self.moment} of {self.what}" + (f" from {self.caller}" if self.caller else "")


@dataclass(frozen=True)
class Fault:
    type: FaultType
    seconds: float = 0.0
    """How long it lasts. For a duplicate, how late the second call comes."""
