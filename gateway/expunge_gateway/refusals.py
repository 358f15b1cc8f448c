"""The error with which the gateway refuses a call."""

from http import HTTPStatus

from expunge.errors import ExpungeError, Reason


class Refusal(ExpungeError):
    """It has its HTTP status, and the field at fault if there is one. Its message names no subject."""

    def __init__(self, status: HTTPStatus, reason: Reason, message: str, field: str | None = None) -> None:
        super().__init__(reason, f"{field}: {message}" if field else message)
        self.status, self.field = status, field


def bad_field(field: str, message: str, reason: Reason = Reason.BAD_INPUT) -> Refusal:
    """For a part of the body, such as `records[0].age`."""
    return Refusal(HTTPStatus.BAD_REQUEST, reason, message, field)


def not_found(message: str) -> Refusal:
    """For something that a path names."""
    return Refusal(HTTPStatus.NOT_FOUND, Reason.NOT_FOUND, message)


def unavailable(message: str) -> Refusal:
    """For a call that may succeed later, as it is."""
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, Reason.UNAVAILABLE, message)
