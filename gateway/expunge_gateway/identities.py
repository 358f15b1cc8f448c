"""How a caller names a person, as OpenDSR has it."""

import hashlib
import re

from pydantic import BaseModel, ConfigDict, Field

from expunge.data.subject_ids import person_of

CUSTOMER_ID, EMAIL, RAW = "controller_customer_id", "email", "raw"
TYPES, FORMATS = (CUSTOMER_ID, EMAIL), (RAW, "sha256", "sha1", "md5")


def keys_of(text: str, identity_format: str) -> set[str]:
    """The `key` of each identity in this format that means this id or address."""
    if identity_format == RAW:
        return {person_of(text)}
    return {_hashed(each, identity_format) for each in (text.strip(), text.strip().lower())}


def _hashed(text: str, identity_format: str) -> str:
    return hashlib.new(
        identity_format, text.encode(errors="surrogatepass"), usedforsecurity=False
    ).hexdigest()


class IdentityKind(BaseModel):
    """A way to name a person."""

    model_config = ConfigDict(strict=True, frozen=True)
    identity_type: str = Field(max_length=64, examples=[CUSTOMER_ID, EMAIL])
    identity_format: str = Field(max_length=64, examples=[RAW])


class Identity(IdentityKind):
    """One name for the person."""

    identity_value: str = Field(min_length=1, max_length=512, examples=["p17"])

    @property
    def key(self) -> str:
        """The form in which its value is compared."""
        return person_of(self.identity_value)

    @property
    def problem(self) -> tuple[str, str] | None:
        """If the gateway cannot look it up, the field at fault and why."""
        if self.identity_type not in TYPES:
            return "identity_type", f"the gateway takes {' or '.join(TYPES)}"
        if self.identity_format not in FORMATS:
            return "identity_format", f"the gateway takes {', '.join(FORMATS)}"
        if self.identity_format != RAW:
            digits = len(_hashed("", self.identity_format))
            if not re.fullmatch(f"[0-9a-f]{{{digits}}}", self.key):
                return "identity_value", f"a hash in {self.identity_format} is {digits} hexadecimal digits"
        return None
