"""The application: its routes, its OpenAPI document, and what is done around every call."""

import time
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from expunge.errors import ExpungeError
from expunge.evidence.certificates import CertificateFile
from expunge.runtime.journal import Journal
from expunge_gateway.opendsr.messages import SubjectRequest
from expunge_gateway.service import Gateway
from expunge_gateway.web import evidence, models, opendsr, report, subjects
from expunge_gateway.web.calls import count_anonymous
from expunge_gateway.web.errors import FAILURES, failure_for, refusal_of

# Routes read their own bodies, so FastAPI does not know of these.
_BODIES = (models.Question, SubjectRequest, CertificateFile, subjects.LinkRequest)
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]
# As at the parties, predictions and polls are not in the journal.
_NOT_JOURNALLED = (models.predict, opendsr.request_status)


async def _answer_error(request: Request, error: Exception) -> Response:
    refusal = refusal_of(error)
    for_subject = request.scope["path"].startswith(f"{subjects.PAGES}/")
    response = subjects.page_for(refusal) if for_subject else failure_for(refusal)
    response.headers.update((error.headers or {}) if isinstance(error, HTTPException) else {})
    return response


class _AroundCalls:
    """Adds the headers, and keeps the journal. Neither a path nor a fault's message goes into any log."""

    def __init__(self, app: ASGIApp, journal: Journal) -> None:
        self._app, self._journal = app, journal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, began = 0, time.monotonic()

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except Exception as error:
            self._journal.fault(error)
            if not status:
                await (await _answer_error(Request(scope), error))(scope, receive, sending)
        token, route = scope.get("state", {}).get("token"), scope.get("endpoint")
        if token and route and route not in _NOT_JOURNALLED:
            seconds = round(time.monotonic() - began, 4)
            self._journal.record("call", route=route.__name__, token=token, status=status, seconds=seconds)


def create_app(gateway: Gateway) -> FastAPI:
    """It has no page of documentation, since FastAPI's would fetch scripts from elsewhere."""
    app = FastAPI(
        title="Expunge gateway",
        summary="Checked predictions, and subjects' rights over the models that give them",
        version=version("expunge"),
        servers=[{"url": gateway.config.base_url}],
        openapi_url=None,
        redirect_slashes=False,
        responses=FAILURES,
        exception_handlers=dict.fromkeys(
            (ExpungeError, HTTPException, RequestValidationError), _answer_error
        ),
    )
    app.state.gateway = gateway
    app.add_middleware(_AroundCalls, journal=gateway.journal)
    app.include_router(models.router)
    app.include_router(opendsr.public, prefix="/v2")
    app.include_router(opendsr.requests, prefix="/v2/requests")
    for router in (evidence.router, subjects.links, subjects.pages, report.router):
        app.include_router(router)
    # The specification has the routes of its first version honoured too.
    app.include_router(opendsr.public, prefix="/v1", deprecated=True)
    app.include_router(opendsr.requests, prefix="/v1/opengdpr_requests", deprecated=True)

    @cache
    def document() -> dict[str, Any]:
        made, where = app.openapi(), "#/components/schemas/{model}"
        _, bodies = models_json_schema([(body, "validation") for body in _BODIES], ref_template=where)
        made["components"]["schemas"] |= bodies["$defs"]
        return made

    @app.get("/openapi.json", tags=["OpenAPI"], dependencies=[Depends(count_anonymous)])
    def openapi_document() -> JSONResponse:
        """This document. No token."""
        return JSONResponse(document())

    return app
