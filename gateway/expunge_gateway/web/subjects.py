"""The routes of a subject's page, and of the expiring link that leads to it."""

import uuid
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, NamedTuple
from urllib.parse import parse_qs, quote

from fastapi import APIRouter, Depends, Path, Query, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from pydantic import BaseModel, ConfigDict, Field

from expunge.errors import Reason
from expunge_gateway.identities import Identity
from expunge_gateway.opendsr.fulfilment import identity_of
from expunge_gateway.opendsr.messages import ErasureOptions, RequestType, moment
from expunge_gateway.people import Nobody, People, Person
from expunge_gateway.refusals import Refusal, bad_field, not_found, unavailable
from expunge_gateway.tokens import Scope, Token
from expunge_gateway.web.calls import SmallBody, TheGateway, count_call, gives, parsed, takes, token_with
from expunge_gateway.web.opendsr import supported
from expunge_operator.report.history import History
from expunge_operator.report.page import Page
from expunge_operator.report.reading import read_history
from expunge_operator.report.subject_page import subject_message, subject_page

PAGES = "/subject"

_HTML = {"text/html": {"schema": {"type": "string"}}}
links = APIRouter(tags=["The subject's page"])
pages = APIRouter(
    prefix=f"{PAGES}/{{link}}",
    tags=["The subject's page"],
    default_response_class=Response,
    responses={
        each: {"description": "A page that says what is wrong", "content": _HTML} for each in ("4XX", "5XX")
    },
)

_NOBODY = {
    Nobody.UNKNOWN_SUBJECT: (Reason.NOT_FOUND, "nobody is enrolled under these identities"),
    Nobody.ALREADY_ERASED: (Reason.ALREADY_ERASED, "they were erased, and the operator no longer knows them"),
    Nobody.SEVERAL_SUBJECTS: (Reason.BAD_INPUT, "they lead to several people; give one customer id"),
}
_FORM = {
    "type": "object",
    "required": ["purpose"],
    "properties": {"purpose": {"type": "array", "items": {"type": "string"}}},
}


class LinkRequest(BaseModel):
    """Whose page to link to, named as in an OpenDSR request."""

    model_config = ConfigDict(strict=True)
    subject_identities: list[Identity] = Field(min_length=1, max_length=20)
    hours: int | None = Field(
        default=None, ge=1, description="At most the gateway's `link_hours`, which is the default."
    )


class Link(BaseModel):
    """Whoever has it can see this person's page and withdraw for them, so send it to them alone."""

    url: str
    expires: datetime


@links.post("/v1/links", status_code=201, openapi_extra=takes(LinkRequest))
def create_link(
    token: Annotated[Token, token_with(Scope.LINKS)], body: SmallBody, gateway: TheGateway
) -> Link:
    """A link to one subject's page. Scope: `links`."""
    asked, config = parsed(LinkRequest, body), gateway.config
    if (hours := asked.hours or config.link_hours) > config.link_hours:
        raise bad_field("hours", f"it may be at most {config.link_hours}")
    found = People(gateway.connections, config.email_column).find(supported(asked.subject_identities))
    if isinstance(found, Nobody):
        status = HTTPStatus.BAD_REQUEST if found is Nobody.SEVERAL_SUBJECTS else HTTPStatus.NOT_FOUND
        raise Refusal(status, *_NOBODY[found], "subject_identities")
    secret, expires = gateway.links.create(found, token, hours)
    return Link(url=f"{config.base_url}{PAGES}/{secret}/", expires=moment(expires))


class _Visitor(NamedTuple):
    person: Person
    history: History


def _visitor(
    link: Annotated[str, Path(description="The secret part of a link")], gateway: TheGateway
) -> _Visitor:
    if (person := gateway.links.person(link)) is None:
        count_call(gateway.call_limit, None)
        raise not_found("this link has expired, or was not copied whole")
    count_call(gateway.page_limit, person.pseudonyms)
    return _Visitor(person, read_history(gateway.connections.operator, person.pseudonyms))


Visitor = Annotated[_Visitor, Depends(_visitor)]


def html(page: Page, status: int = HTTPStatus.OK) -> HTMLResponse:
    """A page, with the policy that says what it may load."""
    return HTMLResponse(page.html, status, {"Content-Security-Policy": page.policy})


def page_for(refusal: Refusal) -> HTMLResponse:
    """A subject is told what to do, and not which party is down."""
    if refusal.status is HTTPStatus.NOT_FOUND:
        said = (
            "This page is not available",
            "The link may have expired, or not be whole. Ask whoever sent it for a new one.",
        )
    elif refusal.status is HTTPStatus.TOO_MANY_REQUESTS or refusal.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        said = (
            "This page cannot be shown just now",
            "Try again in a few minutes. Anything that you have already asked for still stands.",
        )
    else:
        said = "Nothing was changed", "Go back to your page, and choose what to withdraw from there."
    return html(subject_message(*said), refusal.status)


@pages.get("", status_code=308)
def add_slash(link: str) -> Response:
    """For a link that has lost the slash at its end, which the page's own addresses need."""
    return RedirectResponse(f"./{quote(link, safe='')}/", HTTPStatus.PERMANENT_REDIRECT)


@pages.get("/", responses=gives("text/html", "The page"))
def show_page(
    visitor: Visitor,
    purpose: Annotated[list[str] | None, Query(description="Ask whether to withdraw from these")] = None,
) -> Response:
    """A subject's purposes, models, requests and certificates. The link is all that it takes."""
    return html(subject_page(visitor.history, confirming=purpose or ()))


@pages.post(
    "/withdraw",
    status_code=303,
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/x-www-form-urlencoded": {"schema": _FORM}}}
    },
)
def withdraw(visitor: Visitor, body: SmallBody, gateway: TheGateway) -> Response:
    """Erase the subject from these purposes, and go back to their page. To send it twice is no error."""
    history, asked = visitor.history, set(parse_qs(body.decode(errors="replace")).get("purpose", ()))
    if not asked or not asked <= {purpose.name for purpose in history.purposes}:
        raise bad_field("purpose", "choose among the subject's own purposes")
    if chosen := [name for name in history.withdrawable if name in asked]:
        options = ErasureOptions(ground=history.ground_for(chosen), purposes=chosen)
        row = gateway.requests.receive(
            str(uuid.uuid4()), RequestType.ERASURE, [identity_of(visitor.person)], options
        )
        # So that the page shows it at once. If that fails, it is stored, and the next pass tries again.
        gateway.fulfilment.advance([row])
    return RedirectResponse("./", HTTPStatus.SEE_OTHER)


@pages.get(
    "/certificates/{request_id}.json", responses=gives("application/json", "The certificate", "object")
)
def own_certificate(visitor: Visitor, request_id: str) -> Response:
    """One of this subject's certificates, while it stands."""
    if (text := visitor.history.certificate(request_id)) is None:
        raise not_found("this person has no such certificate")
    return Response(text, media_type="application/json")


@pages.get("/auditor.pub", responses=gives("text/plain", "The keys, in PEM"))
def own_auditor_keys(visitor: Visitor) -> Response:
    """The auditor's public keys, with which the subject can check a certificate."""
    return PlainTextResponse(visitor.history.evidence.key)


@pages.get("/log.txt", responses=gives("text/plain", "The log"))
def own_auditor_log(visitor: Visitor) -> Response:
    """The auditor's signed log, which names nobody."""
    if not (log := visitor.history.evidence.log):
        raise unavailable("the auditor does not answer")
    return PlainTextResponse(log)
