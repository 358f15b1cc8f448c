"""The one error type that Expunge raises, and the machine-readable reasons that it carries."""

from enum import StrEnum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Reason(StrEnum):
    """Why something was refused. On the wire, the name is a `google.rpc.ErrorInfo` reason."""

    BAD_INPUT = auto()
    TOO_LARGE = auto()
    NOT_FOUND = auto()
    ALREADY_EXISTS = auto()
    WRONG_ROLE = auto()
    BAD_SIGNATURE = auto()
    BAD_ENVELOPE = auto()
    RECORDS_MISMATCH = auto()
    ALREADY_ERASED = auto()
    NOT_ALLOWED = auto()
    WRONG_STATE = auto()
    NOT_CONVERGED = auto()
    NOT_REPEATABLE = auto()
    LEAD_REFUSED = auto()
    SEAL_REFUSED = auto()
    AUDIT_FAILED = auto()
    MODEL_RETIRED = auto()
    DRIFT_SPENT = auto()
    GRANT_BROKEN = auto()
    GRANT_CYCLE = auto()
    GRANT_WIDENED = auto()
    GRANT_EXPIRED = auto()
    GRANT_REVOKED = auto()
    NOT_AUTHORISED = auto()
    NOTICE_PERIOD = auto()
    LOG_REWRITTEN = auto()
    BAD_PROOF = auto()
    OVER_BUDGET = auto()
    RATE_LIMITED = auto()
    UNAVAILABLE = auto()
    INTERNAL = auto()
    DAMAGED = auto()


class ExpungeError(Exception):
    """A refusal with its cause. A service's messages never quote personal data."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later."""
        return self.reason in (Reason.UNAVAILABLE, Reason.INTERNAL, Reason.RATE_LIMITED, Reason.DAMAGED)


class InputError(ExpungeError, ValueError):
    """A file, argument or message that cannot be used as given."""

    def __init__(self, message: str, reason: Reason = Reason.BAD_INPUT) -> None:
        super().__init__(reason, message)
        self.args = (message, reason)


def first_problem(error: "ValidationError") -> str:
    """The first thing that is wrong with a JSON file, after its place there."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}"
