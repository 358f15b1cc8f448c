"""What a route takes from a call: the gateway, a token with the right scope, and then the body."""

import asyncio
from collections.abc import Hashable
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.server import RateLimit
from expunge_gateway.refusals import Refusal, bad_field, unavailable
from expunge_gateway.service import Gateway
from expunge_gateway.tokens import Scope, Token, digest_of
from expunge_gateway.web.errors import invalid

Body = TypeVar("Body", bound=BaseModel)

# The most that a body may have, unless it holds records or a certificate.
SMALL_BYTES = 64 * 1_024
BODY_SECONDS = 30

_BEARER = HTTPBearer(auto_error=False, scheme_name="token", description="From `expunge token create`")


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


TheGateway = Annotated[Gateway, Depends(_gateway)]


def count_call(limit: RateLimit, caller: Hashable) -> None:
    """Raises a `Refusal` if the caller has made too many."""
    try:
        limit.take_token(caller)
    except ExpungeError as error:
        raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, error.reason, error.message) from None


async def count_anonymous(gateway: TheGateway) -> None:
    """All who have no token share one allowance."""
    count_call(gateway.call_limit, None)


def require(token: Token, *scopes: Scope) -> None:
    """Raises a `Refusal` unless the token has one of these scopes."""
    if set(scopes).isdisjoint(token.scopes):
        message = f"this call needs a token with the scope {' or '.join(scopes)}"
        raise Refusal(HTTPStatus.FORBIDDEN, Reason.WRONG_ROLE, message)


def token_with(*scopes: Scope) -> Any:
    """A dependency that gives the caller's token, if it is in force and has one of these scopes."""

    async def token(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Token:
        gateway = await _gateway(request)
        try:
            found = gateway.tokens.in_force(digest_of(given.credentials)) if given else None
        except (InputError, OSError):
            raise unavailable(
                "the gateway's file of tokens cannot be read; `expunge token list` says why"
            ) from None
        count_call(gateway.call_limit, found and found.sha256)
        if found is None:
            message = "this call needs a bearer token that is in force"
            raise Refusal(HTTPStatus.UNAUTHORIZED, Reason.NOT_AUTHORISED, message)
        request.state.token = found.name
        require(found, *scopes)
        return found

    return Depends(token)


async def read_body(request: Request, most: int) -> bytes:
    """Routes read their own bodies, so that none is read before its caller is admitted."""
    body, stated = bytearray(), request.headers.get("content-length", "")
    too_large = Refusal(HTTPStatus(413), Reason.TOO_LARGE, f"it may have at most {most:,} bytes", "body")
    if stated.isdecimal() and int(stated) > most:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise bad_field("body", f"it did not arrive whole within {BODY_SECONDS} seconds") from None
    return bytes(body)


async def _small_body(request: Request) -> bytes:
    return await read_body(request, SMALL_BYTES)


async def _large_body(request: Request, gateway: TheGateway) -> bytes:
    return await read_body(request, gateway.config.body_bytes)


SmallBody = Annotated[bytes, Depends(_small_body)]
LargeBody = Annotated[bytes, Depends(_large_body)]


def parsed(model: type[Body], body: bytes) -> Body:
    """A JSON body, whatever content type it came with. A `Refusal` names the field."""
    try:
        return model.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise invalid(error.errors(include_input=False)[0]) from None


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """For a route's `openapi_extra`. The application lists the model among the document's schemas."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def gives(media_type: str, description: str, schema: str = "string") -> dict[int | str, dict[str, Any]]:
    """For the `responses` of a route whose answer is a file."""
    return {200: {"description": description, "content": {media_type: {"schema": {"type": schema}}}}}
