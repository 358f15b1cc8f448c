"""What a user can say about a file that does not speak for itself."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from expunge.features.dates import Order


class ReadOptions(BaseModel):
    """Each is needed only where a file is ambiguous, and then the error names it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    array: str | None = None
    """The array of an .npz file that holds the records."""
    columns: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The names of the columns, for a file that has no header."""
    dates: Order | None = None
    """The order of day, month and year in 01/02/2024."""
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    """Of a text file. The default is UTF-8."""
    label_case: bool | None = None
    """True if labels that differ only in letter case are different classes."""
    missing: tuple[str, ...] | None = None
    """The words that mean "no value", in place of the usual ones. An empty cell always does."""
    quotes: bool | None = None
    """False if quotation marks are ordinary characters."""
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    sheet: str | None = None
