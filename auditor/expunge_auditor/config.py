"""The auditor's own settings."""

from pydantic import Field

from expunge.runtime.config import PartyConfig


class AuditorConfig(PartyConfig):
    recheck_seconds: float = Field(default=60, gt=0)
    """How often every model is checked again."""
