"""How a case says what it expects of a party, and the exceptions that end it."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from expunge.errors import ExpungeError, Reason
from expunge.runtime.transport import code_of


class Failed(Exception):
    """The party broke a rule."""


class Inconclusive(Exception):
    """The case could not tell whether the party keeps its rule."""


class Refusal(Failed):
    """A call that ended in an error. Unless the case expects it, the case fails."""

    def __init__(self, call: str, code: grpc.StatusCode, reason: str | None, message: str) -> None:
        super().__init__(f"{call} ended with {reason or f'{code.name} and no ErrorInfo'} ({message[:200]})")
        self.code, self.reason = code, reason


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise Failed(complaint)


def expect_equal(what: str, found: object, expected: object) -> None:
    expect(found == expected, f"{what}: expected {expected!r:.200}, found {found!r:.200}")


@contextmanager
def refused(what: str, *reasons: Reason) -> Iterator[None]:
    """Expect a refusal with one of these reasons, or with any but "try again" if none is named."""
    wanted = " or ".join(reason.name for reason in reasons) or "a refusal"
    try:
        yield
    except Refusal as refusal:
        allowed = reasons or [reason for reason in Reason if not ExpungeError(reason, "").transient]
        if refusal.reason not in [reason.name for reason in allowed]:
            raise Failed(f"{what}: expected {wanted}, but {refusal}") from None
        code = code_of(Reason[refusal.reason])
        expect_equal(f"{what}: the status code of {refusal.reason}", refusal.code.name, code.name)
    else:
        raise Failed(f"{what}: expected {wanted}, but the call succeeded")


@contextmanager
def setting_up() -> Iterator[None]:
    """Set-up that another case tests. If it goes wrong, this one has tested nothing."""
    try:
        yield
    except (Failed, ExpungeError) as error:
        raise Inconclusive(f"the case could not be set up: {error}") from None
