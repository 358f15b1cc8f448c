"""A scenario's parties, and the grants between them."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from expunge.data.options import ReadOptions
from expunge.runtime.config import Name, Settings

Days = Annotated[int, Field(ge=0, le=36_500)]


class PartyPlan(Settings):
    """One party of a scenario."""

    name: Name
    cheat: str | None = None
    cheat_after: int = Field(default=0, ge=0)
    """How many erasures it does honestly first."""


class ProcessorPlan(PartyPlan):
    """A processor, which may be the custodian of a file."""

    data: Literal[True] | Path | None = None
    """Its own file, or `true` if only its own settings name that."""
    read: ReadOptions | None = None
    """For that file, in place of those under `[data]`."""
    system_of_record: bool | None = None
    """Whether an erasure takes a subject's records from that file."""


class GrantPlan(Settings):
    """A grant that set-up issues or delegates."""

    to: Name
    issuer: Name | None = Field(default=None, alias="from")
    """A processor. The controller if unset."""
    id: Name | None = None
    parent: Name | None = None
    purposes: tuple[Name, ...] = ()
    expires_days: Days | None = None
    depth: int | None = Field(default=None, ge=0, le=100)
    sub_processors: tuple[Name, ...] = ()
    notice_days: Days | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.issuer and (self.sub_processors or self.notice_days is not None):
            raise ValueError("only the controller's own grant can authorise sub-processors")
        return self

    @property
    def grant_id(self) -> str:
        return self.id or (f"{self.issuer[:31]}>{self.to[:31]}" if self.issuer else self.to).strip(" .")
