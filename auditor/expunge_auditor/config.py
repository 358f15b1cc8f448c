"""The auditor's own settings."""

from typing import Literal

from pydantic import Field

from expunge.runtime.config import PartyConfig


class AuditorConfig(PartyConfig):
    """The auditor's party.toml."""

    format: Literal[1, 2] = 2  # type: ignore[assignment]
    recheck_seconds: float = Field(default=60, gt=0)
    """How often every model is checked again."""
