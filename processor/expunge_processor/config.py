"""A processor's own settings."""

from pathlib import Path
from typing import Literal

from expunge.data.options import ReadOptions
from expunge.runtime.config import PartyConfig, Port, Settings

Transport = Literal["direct", "superlink"]


class SiteData(Settings):
    """The file of which a site is custodian. A relative path starts at the party's folder."""

    path: Path
    label: str
    subject: str | None = None
    """The column of ids. If unset, each row is a subject, such as `north:17`."""
    read: ReadOptions = ReadOptions()
    system_of_record: bool = False
    """Whether an erasure may take a subject's records from the file, once the encoded ones are deleted."""
    kits: Path | None = None
    """A folder that stands for the subjects' devices. It gets a file with each one's records and salt."""
    new_columns: tuple[str, ...] | Literal["any"] = ()
    """The columns that a change of schema may use, beside those that its subjects are enrolled with."""


class ProcessorConfig(PartyConfig):
    """A processor's party.toml."""

    format: Literal[1, 2] = 2  # type: ignore[assignment]
    data: SiteData | None = None
    transport: Transport = "direct"
    """What carries the rounds of a training that this processor leads. The sites follow their lead."""
    superlink_port: Port | None = None
    """If unset, any free port. The host is that of `listen`."""
