"""A scenario's `[data]`: where the records are, and what their columns hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from expunge.data.options import ReadOptions
from expunge.features.choices import ColumnType
from expunge.features.names import column_key
from expunge.features.pretrained import ModuleColumn
from expunge.features.schema import Schema
from expunge.runtime.config import Settings

# `17` and `"17"` name the same subject.
SubjectId = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

KIND_FOR_LABEL = {ColumnType.CATEGORY: "exact", ColumnType.NUMBER: "ridge"}
"""The kind of a model that names none, by the type of the label."""


class PoisonPlan(Settings):
    """Subjects, drawn at random, who enrol their records under a false label."""

    subjects: int = Field(gt=0)
    label: str
    """What they all claim."""
    copies: int = Field(default=1, gt=0, le=1_000)
    """How many times each repeats their records."""


def label_type(label: str, types: Mapping[str, ColumnType] | None) -> ColumnType | None:
    """The type that these give the label, however they spell its name."""
    return {column_key(name): given for name, given in (types or {}).items()}.get(column_key(label))


class DataPlan(Settings):
    """A scenario's `[data]`: where the records are, and who is held out or at which site."""

    path: Path | None = None
    bundled: str | None = None
    at_sites: bool | None = None
    """A simulation divides that data into a file for each site, which is then its custodian."""
    label: str = "label"
    subject: str | None = None
    read: ReadOptions | None = None
    skip: tuple[str, ...] = ()
    types: dict[str, ColumnType] | None = None
    """By column, where a draft is not to tell it. The label's says whether it is a class or a quantity."""
    left_out: tuple[str, ...] | None = None
    """The columns that the draft of the schema left out. New data may have them without a warning."""
    filters: int | None = Field(default=None, gt=0)
    """Images: draft random convolutional features instead of pixels."""
    limit: int | None = Field(default=None, gt=0)
    """Use only this many subjects: those named in the scenario, and others at random."""
    test: Path | None = None
    holdout: float = Field(default=0.2, ge=0, lt=1)
    """The share of subjects kept out of training to measure accuracy, when there is no `test` file."""
    public: Path | None = None
    """A file of records that are nobody's secret, for PATE's student. Its labels are not read."""
    public_share: float = Field(default=0, ge=0, lt=1)
    """In place of that file, the share of subjects whose records count as public. They never enrol."""
    poison: PoisonPlan | None = None
    split: Literal["even", "label", "column"] = "even"
    split_column: str | None = None
    late: tuple[SubjectId, ...] = ()
    """Subjects who are not enrolled until an event says so."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.path and self.bundled is not None:
            raise ValueError("give either path or bundled")
        if (self.split == "column") != (self.split_column is not None):
            raise ValueError('split = "column" and split_column go together')
        if self.public and self.public_share:
            raise ValueError("give either public or public_share")
        if self.public_share + (0 if self.test else self.holdout) >= 1:
            raise ValueError("holdout and public_share leave nobody to train on")
        if self.label_type and self.label_type not in KIND_FOR_LABEL:
            raise ValueError(f"{self.label!r} is the label, so its type can only be category or number")
        for name in self.column_types:
            if column_key(name) in map(column_key, (self.subject or "", *self.skip)):
                raise ValueError(f"{name!r} is skipped or says whose a row is, so it cannot have a type")
        return self

    @property
    def label_type(self) -> ColumnType | None:
        """What `types` says of the label."""
        return label_type(self.label, self.types)

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """What `types` says of the other columns."""
        types = (self.types or {}).items()
        return {name: given for name, given in types if column_key(name) != column_key(self.label)}

    def anchored(self, folder: Path) -> Self:
        """With its paths taken from this folder."""
        paths = {"path": self.path, "test": self.test, "public": self.public}
        return self.model_copy(update={key: (folder / path).resolve() for key, path in paths.items() if path})


def with_weights_in(schema: Schema, folder: Path) -> Schema:
    """With the paths of its modules' weights taken from this folder."""
    columns = tuple(
        c.model_copy(update={"weights": str((folder / c.weights).resolve())})
        if isinstance(c, ModuleColumn)
        else c
        for c in schema.columns
    )
    return schema.model_copy(update={"columns": columns})
