"""OpenDSR's routes."""

import base64
import json
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Response
from pydantic import BaseModel, Field, ValidationError

from expunge_gateway.identities import FORMATS, TYPES, Identity, IdentityKind
from expunge_gateway.opendsr.callbacks import UNLISTED, why_not_allowed
from expunge_gateway.opendsr.messages import (
    Acknowledgement,
    Discovery,
    ErasureOptions,
    Receipt,
    RequestType,
    Status,
    SubjectRequest,
    moment,
)
from expunge_gateway.opendsr.results import result_of
from expunge_gateway.refusals import bad_field
from expunge_gateway.service import Gateway
from expunge_gateway.tables import SubjectRequestRow
from expunge_gateway.tokens import Scope, Token
from expunge_gateway.web.calls import (
    SmallBody,
    TheGateway,
    count_anonymous,
    gives,
    parsed,
    require,
    takes,
    token_with,
)
from expunge_gateway.web.errors import invalid
from expunge_operator.plan import EVALUATION

public = APIRouter(tags=["OpenDSR"], dependencies=[Depends(count_anonymous)])
requests = APIRouter(tags=["OpenDSR"])

Sender = Annotated[Token, token_with(Scope.ERASURE, Scope.ACCESS)]
RequestId = Annotated[
    str, Path(description="As it was sent", examples=["0b6f6f0e-6d0c-4c5e-9a57-3f0d1c2b4a68"])
]

_CERTIFICATE = "/certificate.pem"
# The specification's own example has a comma before a closing brace. Strings are matched to skip them.
_TRAILING_COMMA = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])', re.DOTALL)


class _Signature(BaseModel):
    processor_signature: str = Field(description="Of this body without this field, as JSON with no spaces.")


class SignedReceipt(Receipt, _Signature):
    """That a request is stored, and will be carried out."""


class SignedAcknowledgement(Acknowledgement, _Signature):
    """That a request is cancelled."""


def supported(identities: Sequence[Identity]) -> list[Identity]:
    """Those that can be looked up. Raises a `Refusal` if there are none."""
    found = [identity for identity in identities if not identity.problem]
    if not found and (problem := identities[0].problem):
        raise bad_field(f"subject_identities[0].{problem[0]}", problem[1])
    return found


@public.get("/discovery", response_model=Discovery)
def discovery(gateway: TheGateway) -> Response:
    """The identities and requests that are supported, and where the signing certificate is. No token."""
    found = Discovery(
        supported_identities=[
            IdentityKind(identity_type=t, identity_format=f) for t in TYPES for f in FORMATS
        ],
        supported_subject_request_types=list(RequestType),
        processor_certificate=f"{gateway.config.base_url}/v2{_CERTIFICATE}",
    )
    return _signed(gateway, _json(found))


@public.get(_CERTIFICATE, response_class=Response, responses=gives("application/x-pem-file", "The chain"))
def signing_certificate(gateway: TheGateway) -> Response:
    """The X.509 certificate whose key signs responses and callbacks, and then its issuers. No token."""
    return Response(gateway.signer.chain, media_type="application/x-pem-file")


@requests.post("", status_code=201, response_model=SignedReceipt, openapi_extra=takes(SubjectRequest))
def send_request(token: Sender, body: SmallBody, gateway: TheGateway) -> Response:
    """Ask for erasure (scope `erasure`), or for access or portability (scope `access`)."""
    asked, config = parsed(SubjectRequest, _TRAILING_COMMA.sub(rb"\1", body)), gateway.config
    kind, urls = asked.subject_request_type, asked.status_callback_urls or []
    require(token, _scope_for(kind))
    for place, url in enumerate(urls):
        # The gateway's own settings are no reason to refuse a subject. The status says who is not called.
        if (why := why_not_allowed(url, config)) and why != UNLISTED:
            raise bad_field(f"status_callback_urls[{place}]", why)
    erasure = kind is RequestType.ERASURE
    row = gateway.requests.receive(
        asked.subject_request_id,
        kind,
        supported(asked.subject_identities),
        _options(asked, gateway) if erasure else ErasureOptions(),
        urls,
        wait=config.pending_seconds if erasure else 0,
    )
    gateway.worker.wake()
    receipt = Receipt(
        controller_id=gateway.requests.controller_id,
        subject_request_id=row.id,
        received_time=moment(row.received),
        expected_completion_time=moment(row.due),
        encoded_request=base64.b64encode(body).decode(),
    )
    return _countersigned(gateway, receipt, HTTPStatus.CREATED)


@requests.get("/{subject_request_id}", response_model=Status)
def request_status(token: Sender, subject_request_id: RequestId, gateway: TheGateway) -> Response:
    """Where a request stands. It takes the scope that sending it took."""
    return _signed(gateway, _json(gateway.requests.status(_row(gateway, token, subject_request_id))))


@requests.delete("/{subject_request_id}", status_code=202, response_model=SignedAcknowledgement)
def cancel_request(token: Sender, subject_request_id: RequestId, gateway: TheGateway) -> Response:
    """Cancel a request that is still `pending`."""
    gateway.requests.cancel(_row(gateway, token, subject_request_id).id)
    gateway.sender.wake()
    done = Acknowledgement(
        controller_id=gateway.requests.controller_id,
        subject_request_id=subject_request_id,
        received_time=moment(gateway.clock.now()),
    )
    return _countersigned(gateway, done, HTTPStatus.ACCEPTED)


@requests.get("/{subject_request_id}/results", responses=gives("application/json", "The result", "object"))
def request_results(
    token: Sender,
    subject_request_id: RequestId,
    gateway: TheGateway,
    number: Annotated[int, Query(ge=1, description="Which result, up to `results_count`")] = 1,
) -> Response:
    """An erasure's certificate, what is held on a subject, or their records."""
    row = _row(gateway, token, subject_request_id)
    return _signed(gateway, result_of(row, number, gateway.requests, gateway.connections))


def _scope_for(kind: str) -> Scope:
    return Scope.ERASURE if kind == RequestType.ERASURE else Scope.ACCESS


def _row(gateway: Gateway, token: Token, request_id: str) -> SubjectRequestRow:
    require(token, _scope_for((row := gateway.requests.get(request_id)).type))
    return row


def _options(asked: SubjectRequest, gateway: Gateway) -> ErasureOptions:
    domain = gateway.config.domain
    try:
        options = ErasureOptions.model_validate((asked.extensions or {}).get(domain, {}))
    except ValidationError as error:
        raise invalid(error.errors()[0], ("extensions", domain)) from None
    known = [*(purpose.name for purpose in gateway.connections.folder.scenario.purposes), EVALUATION]
    for place, purpose in enumerate(options.purposes):
        if purpose not in known:
            raise bad_field(f"extensions.{domain}.purposes[{place}]", f"the purposes are {', '.join(known)}")
    return options


def _json(message: BaseModel, **more: Any) -> bytes:
    return json.dumps(
        message.model_dump(mode="json", exclude_none=True) | more, separators=(",", ":")
    ).encode()


def _signed(gateway: Gateway, body: bytes, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(body, status, gateway.signer.headers(body), "application/json")


def _countersigned(gateway: Gateway, message: BaseModel, status: HTTPStatus) -> Response:
    """The specification wants a signature of the body inside the body, so that one is of all the rest."""
    return _signed(gateway, _json(message, processor_signature=gateway.signer.sign(_json(message))), status)
