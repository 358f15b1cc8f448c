"""The routes for checking a certificate: at the gateway, or offline with the auditor's key and log."""

import time
from datetime import datetime

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.certificates import CertificateFile
from expunge.evidence.standing import CheckedLog, Validity
from expunge.runtime.clock import DAY
from expunge.runtime.keys.issuing import trust_file
from expunge_gateway.opendsr.messages import moment
from expunge_gateway.tokens import Scope
from expunge_gateway.web.calls import LargeBody, TheGateway, gives, takes, token_with
from expunge_operator.results import explanation

router = APIRouter(prefix="/v1", tags=["Evidence"], dependencies=[token_with(Scope.ERASURE, Scope.REPORT)])


class Verification(BaseModel):
    """What `expunge verify` would find, with the auditor's log as it is now."""

    valid: bool
    outcome: Validity
    reason: str | None = None
    as_of: datetime | None = None
    shown: list[str] | None = Field(default=None, description="What the certificate shows, in plain words.")
    not_shown: list[str] | None = None


@router.post("/verify", response_model_exclude_none=True, openapi_extra=takes(CertificateFile))
def verify(body: LargeBody, gateway: TheGateway) -> Verification:
    """Check a certificate, and that it is not revoked. Scope: `erasure` or `report`."""
    client = gateway.connections.operator
    keys = client.peers.directory.auditor.signing_keys
    try:
        certificate = certificates.verify(body, keys)
    except ExpungeError as error:
        return Verification(valid=False, outcome=Validity.REJECTED, reason=error.message)
    log = CheckedLog(client.signed_log(), keys, "the auditor's log")
    standing = log.standing(certificate, now=time.time(), max_age=DAY)
    if standing.outcome is not Validity.VALID:
        return Verification(valid=False, outcome=standing.outcome, reason=standing.reason)
    return Verification(
        valid=True,
        outcome=standing.outcome,
        as_of=moment(standing.as_of or 0),
        shown=explanation.shown(certificate, standing, owner_checked=False),
        not_shown=explanation.not_shown(certificate, standing, owner_checked=False),
    )


@router.get("/auditor.pub", response_class=Response, responses=gives("text/plain", "The keys, in PEM"))
def auditor_keys(gateway: TheGateway) -> Response:
    """The auditor's public keys, for `expunge verify --trust`. Scope: `erasure` or `report`."""
    return PlainTextResponse(trust_file(gateway.connections.folder.directory))


@router.get("/log.txt", response_class=Response, responses=gives("text/plain", "The log"))
def auditor_log(gateway: TheGateway) -> Response:
    """The auditor's signed log, for `expunge verify --log`. Scope: `erasure` or `report`."""
    return PlainTextResponse(gateway.connections.operator.signed_log().text())
