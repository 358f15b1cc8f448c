"""The public description of a record, and its encoding as features."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from expunge import limits
from expunge.arrays import Encoded
from expunge.errors import InputError
from expunge.features.cells import CellError, Record, fold
from expunge.features.columns import CategoryColumn, NumberColumn
from expunge.features.dates import DateColumn
from expunge.features.expansion import Expansion
from expunge.features.images import ImageColumn
from expunge.features.layout import Layout
from expunge.features.pretrained import ModuleColumn
from expunge.features.text import TextColumn

AnyColumn = Annotated[
    NumberColumn | DateColumn | CategoryColumn | TextColumn | ImageColumn | ModuleColumn,
    Field(discriminator="type"),
]

# The first version of a schema that may have each of these settings.
_SINCE = {"knots": 2, "missing": 2, "other": 2, "aliases": 3, "leading": 4}


class Schema(BaseModel):
    """The columns of a record, without its label. A record encodes the same alone or in any batch."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1, 2, 3, 4] = 2
    drafted_from_subjects: bool = False
    """Whether it was drafted from the very records that are trained on, which no ε would then cover."""
    classes: tuple[str, ...] | None = Field(default=None, min_length=1, max_length=limits.CLASSES)
    """The public list of labels, which a private model scores and a randomising device chooses among."""
    columns: tuple[AnyColumn, ...] = Field(min_length=1, max_length=limits.COLUMNS)
    expansion: Expansion | None = None
    """If it is set, the kinds that gain by it see ramps and crosses in place of the encoded record."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        seen: set[str] = set()
        for column in self.columns:
            if fold(column.name) in seen:
                raise ValueError(f"column {column.name!r} is declared twice")
            seen.add(fold(column.name))
        if self.classes and len(set(self.classes)) != len(self.classes):
            raise ValueError("a class is declared twice")
        for column in self.columns:
            if self.version < 4 and isinstance(column, DateColumn):
                raise ValueError(f"column {column.name!r}: a date needs version = 4")
            for setting, since in _SINCE.items():
                if self.version < since and getattr(column, setting, None) is not None:
                    raise ValueError(f"column {column.name!r}: {setting} needs version = {since}")
        if self.expansion and self.version < 4:
            raise ValueError("expansion needs version = 4")
        _ = self.layout
        return self

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the JSON in which parties send one. Raises `InputError` if it is not a schema."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"this is not a schema: {error.errors()[0]['msg']}") from None

    @property
    def layout(self) -> Layout:
        return Layout(tuple(column.block for column in self.columns), self.expansion)

    @property
    def digest(self) -> str:
        """The SHA-256, in hex, of the columns and then any expansion, as a list in canonical JSON.

        A certificate names a schema by it. It is the same however a file is laid out, and wherever a
        module's weights are kept.
        """
        columns = [c.model_dump(mode="json", exclude_none=True, exclude={"weights"}) for c in self.columns]
        columns += [asdict(self.expansion)] if self.expansion else []
        return hashlib.sha256(json.dumps(columns, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

    def encode(self, records: Sequence[Record]) -> Encoded:
        """A row of features for each record. Cells that the schema does not name are ignored."""
        return np.hstack([column.encode(cells_of(records, column.name)) for column in self.columns])

    def describe(self) -> list[str]:
        """One plain line a column."""
        return [f"{column.name}: {column.describe()}" for column in self.columns]


def cells_of(records: Sequence[Record], column: str) -> list[str]:
    """One column of the records."""
    try:
        return [record[column] for record in records]
    except KeyError:
        index = next(i for i, record in enumerate(records) if column not in record)
        raise CellError(index, column, 'the record has no such column; give "" if it is missing') from None
