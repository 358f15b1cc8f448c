"""How a caller names a person, as OpenDSR has it."""

from pydantic import BaseModel, ConfigDict, Field

CUSTOMER_ID, EMAIL, RAW = "controller_customer_id", "email", "raw"


class IdentityKind(BaseModel):
    """A way to name a person."""

    model_config = ConfigDict(strict=True, frozen=True)
    identity_type: str = Field(max_length=64, examples=[CUSTOMER_ID, EMAIL])
    identity_format: str = Field(max_length=64, examples=[RAW])


class Identity(IdentityKind):
    """One name for the person."""

    identity_value: str = Field(min_length=1, max_length=512, examples=["p17"])

    @property
    def supported(self) -> bool:
        """Whether the gateway can look it up."""
        return self.identity_type in (CUSTOMER_ID, EMAIL) and self.identity_format == RAW
