"""The controller's published terms, which say what a subject's device may send."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from expunge.features.schema import Schema
from expunge.models.capabilities import report_epsilon
from expunge.models.catalogue import kind_named
from expunge.runtime.config import Settings


class Terms(NamedTuple):
    """The public schema, and the ε with which a device must randomise its records, if it must."""

    schema: Schema
    local_epsilon: float | None


class _Entry(Settings):
    model_config = ConfigDict(extra="ignore")
    kind: str = "exact"
    settings: dict[str, Any] = Field(default_factory=dict)


class _SchemaFile(Settings):
    model_config = ConfigDict(extra="ignore")
    features: Schema = Field(alias="schema")


class _TermsFile(_SchemaFile):
    models: list[_Entry]
    events: list[_Entry] = Field(default_factory=list)


def read_schema(path: Path | str) -> Schema:
    """The `[schema]` of a TOML file, such as a scenario. Raises `InputError` if it has none."""
    return _SchemaFile.load(Path(path)).features


def read_terms(path: Path | str) -> Terms:
    """From the schema and the models of a scenario file. Raises `InputError` if it lacks either."""
    file = _TermsFile.load(Path(path))
    kinds = (kind_named(each.kind, each.settings) for each in (*file.models, *file.events))
    return Terms(file.features, report_epsilon(kinds))
