"""Dead Simple Signing Envelopes: what is signed, and the envelope's JSON form."""

import base64
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer


def _from_base64(value: object) -> object:
    return base64.b64decode(value, altchars=b"-_", validate=True) if isinstance(value, str) else value


# Either alphabet is read, as the specification asks. Any other character is an error.
Base64 = Annotated[
    bytes, BeforeValidator(_from_base64), PlainSerializer(lambda value: base64.b64encode(value).decode())
]


def pae(payload_type: str, payload: bytes) -> bytes:
    """The pre-authentication encoding: the bytes that a signature covers."""
    label = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(label), label, len(payload), payload)


class Signature(BaseModel):
    sig: Base64


class Envelope(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    payload: Base64
    payload_type: str = Field(alias="payloadType")
    signatures: list[Signature] = Field(min_length=1, max_length=64)

    @property
    def signed_bytes(self) -> bytes:
        return pae(self.payload_type, self.payload)
