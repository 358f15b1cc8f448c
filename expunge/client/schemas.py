"""Reading the public schema, which a subject and a customer need in order to encode records."""

from pathlib import Path

from pydantic import ConfigDict, Field

from expunge.features.schema import Schema
from expunge.runtime.config import Settings


class _SchemaFile(Settings):
    model_config = ConfigDict(extra="ignore")
    features: Schema = Field(alias="schema")


def read_schema(path: Path | str) -> Schema:
    """The `[schema]` table of a scenario, or of any TOML file. Raises `InputError` without a sound one."""
    return _SchemaFile.load(Path(path)).features
