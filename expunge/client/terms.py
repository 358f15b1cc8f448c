"""The controller's published terms, which say what a subject's device may send."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ConfigDict, Field

from expunge.arrays import Encoded
from expunge.data.options import ReadOptions
from expunge.features.names import unused_name
from expunge.features.schema import Schema
from expunge.models.capabilities import report_epsilon
from expunge.models.catalogue import kind_named
from expunge.models.imports import is_import_path
from expunge.runtime.config import Settings

if TYPE_CHECKING:
    import pandas as pd


class Terms(NamedTuple):
    """The public schema, and the ε with which a device must randomise its records, if it must."""

    schema: Schema
    local_epsilon: float | None
    read: ReadOptions | None = None
    """How the controller's files write missing values, numbers and dates."""
    label: str = "label"
    """The name of the column that is predicted."""

    @property
    def label_column(self) -> str:
        """The same, unless the schema has a column of that name."""
        return unused_name(self.label, [column.name for column in self.schema.columns])

    def encode(self, frame: "pd.DataFrame") -> Encoded:
        """A data frame's rows, encoded as those of its CSV file would be."""
        # pandas is slow to load, and whoever has a frame has loaded it.
        from expunge.data.frames import frame_table

        table = frame_table(frame, self.read)
        table.check_against(self.schema)
        return table.encode(self.schema)


class _Entry(Settings):
    model_config = ConfigDict(extra="ignore")
    kind: str = "exact"
    settings: dict[str, Any] = Field(default_factory=dict)


class _SchemaFile(Settings):
    model_config = ConfigDict(extra="ignore")
    features: Schema = Field(alias="schema")


class _Data(Settings):
    model_config = ConfigDict(extra="ignore")
    read: ReadOptions | None = None
    label: str = "label"


class _TermsFile(_SchemaFile):
    data: _Data = _Data()
    models: list[_Entry]
    events: list[_Entry] = Field(default_factory=list)


def read_schema(path: Path | str) -> Schema:
    """The `[schema]` of a TOML file, such as a scenario. Raises `InputError` if it has none."""
    return _SchemaFile.load(Path(path)).features


def read_terms(path: Path | str) -> Terms:
    """From the schema and the models of a scenario file. Raises `InputError` if it lacks either."""
    file = _TermsFile.load(Path(path))
    named = (each for each in (*file.models, *file.events) if not is_import_path(each.kind))
    kinds = (kind_named(each.kind, each.settings) for each in named)
    return Terms(file.features, report_epsilon(kinds), file.data.read, file.data.label)
