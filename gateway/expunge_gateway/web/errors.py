"""Answering with an error, in OpenDSR's form."""

from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from expunge.errors import ExpungeError, Reason
from expunge_gateway.refusals import Refusal, bad_field


class Cause(BaseModel):
    """Why a call failed."""

    domain: str = "expunge"
    reason: str = Field(examples=[Reason.BAD_INPUT.name])
    message: str
    field: str | None = Field(default=None, examples=["records[0].age"])


class Error(BaseModel):
    """OpenDSR's error object."""

    code: int
    message: str
    errors: list[Cause]


class Failure(BaseModel):
    """The body of every error, but for those on a subject's page."""

    error: Error


FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The call is refused"},
    "5XX": {"model": Failure, "description": "A party is down, or a model's answer failed its check"},
}
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def invalid(problem: Any, within: tuple[str, ...] = ()) -> Refusal:
    """For one of pydantic's errors. Its input is left out, since that may name a subject."""
    place = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part[:64]}" for part in (*within, *problem["loc"])
    )
    text = problem["msg"].removeprefix("Value error, ")
    too_large = problem["type"] in ("too_long", "string_too_long")
    return bad_field(
        place.lstrip(".") or "body",
        text[0].lower() + text[1:],
        Reason.TOO_LARGE if too_large else Reason.BAD_INPUT,
    )


def refusal_of(error: Exception) -> Refusal:
    """A service's own refusal is no fault of the caller's."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return invalid(problem | {"loc": problem["loc"][1:]})
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        reason = Reason.NOT_FOUND if status is HTTPStatus.NOT_FOUND else Reason.BAD_INPUT
        return Refusal(status, reason, f"{status.phrase.lower()}; /openapi.json describes the routes")
    if isinstance(error, ExpungeError):
        status = HTTPStatus.SERVICE_UNAVAILABLE if error.transient else HTTPStatus.BAD_GATEWAY
        return Refusal(status, error.reason, error.message)
    return Refusal(
        HTTPStatus.INTERNAL_SERVER_ERROR, Reason.INTERNAL, "the gateway met a fault; see its journal"
    )


def failure_for(refusal: Refusal) -> JSONResponse:
    """The response that a program gets."""
    cause = Cause(reason=refusal.reason.name, message=refusal.message, field=refusal.field)
    body = Failure(error=Error(code=refusal.status, message=refusal.message, errors=[cause]))
    return JSONResponse(body.model_dump(exclude_none=True), refusal.status, _HEADERS.get(refusal.status))
