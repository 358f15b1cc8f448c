"""OpenDSR's JSON objects. Their descriptions go into the OpenAPI document."""

from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from expunge.vocabulary import Ground
from expunge_gateway.identities import Identity, IdentityKind

API_VERSION = "2.0"
REQUEST_ID = r"^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"


def moment(seconds: int) -> datetime:
    """A time as the messages carry it."""
    return datetime.fromtimestamp(seconds, UTC)


class RequestType(StrEnum):
    """The right that a request exercises."""

    ACCESS = auto()
    PORTABILITY = auto()
    ERASURE = auto()


class RequestStatus(StrEnum):
    """An erasure is `completed` only while its certificate stands."""

    PENDING = auto()
    IN_PROGRESS = auto()
    COMPLETED = auto()
    CANCELLED = auto()


class Ending(StrEnum):
    """Why a request is `cancelled`."""

    BY_SENDER = auto()
    UNKNOWN_SUBJECT = auto()
    ALREADY_ERASED = auto()
    SEVERAL_SUBJECTS = auto()
    REFUSED = auto()


class ErasureOptions(BaseModel):
    """What a request's `extensions` may hold under the gateway's own domain."""

    model_config = ConfigDict(extra="ignore")
    ground: Ground | None = None
    purposes: list[str] = Field(default_factory=list, max_length=64)


class SubjectRequest(BaseModel):
    """A data subject's request. Identities of a kind that discovery does not list are passed over."""

    model_config = ConfigDict(strict=True)
    regulation: Literal["gdpr", "ccpa"] = "gdpr"
    subject_request_id: str = Field(
        pattern=REQUEST_ID,
        description="A version 4 UUID, in lower case. The same id twice is one request.",
        examples=["0b6f6f0e-6d0c-4c5e-9a57-3f0d1c2b4a68"],
    )
    subject_request_type: RequestType
    submitted_time: AwareDatetime
    subject_identities: list[Identity] = Field(min_length=1, max_length=20)
    api_version: str | None = Field(default=None, max_length=16)
    status_callback_urls: list[Annotated[str, Field(max_length=2_048)]] | None = Field(
        default=None, max_length=10
    )
    extensions: dict[str, Any] | None = Field(
        default=None, description="Under the gateway's domain, an erasure may have `ground` and `purposes`."
    )


class Discovery(BaseModel):
    """What the gateway supports, and where its certificate is."""

    api_version: str = API_VERSION
    supported_identities: list[IdentityKind]
    supported_subject_request_types: list[RequestType]
    processor_certificate: str


class Acknowledgement(BaseModel):
    """That a cancellation is recorded."""

    controller_id: str
    subject_request_id: str
    received_time: datetime
    api_version: str = API_VERSION


class Receipt(Acknowledgement):
    """That a request is stored, and will be carried out."""

    expected_completion_time: datetime
    encoded_request: str = Field(description="The request's body, in base64. Do not log or store it.")


class Explanation(BaseModel):
    """What the gateway adds to a status, under its domain in `extensions`."""

    reason: Ending | None = None
    message: str | None = Field(default=None, description="What the request waits for, or why it ended.")
    retained: dict[str, list[str]] | None = Field(
        default=None, description="The purposes that were not erased, each with the legal bases that remain."
    )
    undelivered_callbacks: int | None = None
    blocked_callbacks: list[str] | None = Field(
        default=None, description="Each of the request's callback URLs that is not called, and why."
    )


class Status(BaseModel):
    """Where a request stands. A callback has the same, and `status_callback_url`."""

    controller_id: str
    subject_request_id: str
    request_status: RequestStatus
    expected_completion_time: datetime
    api_version: str = API_VERSION
    results_url: str | None = None
    results_count: int | None = None
    extensions: dict[str, Explanation] | None = None
