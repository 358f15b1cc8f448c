"""What the controller processes, why, and on what terms."""

from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from expunge import limits
from expunge.errors import InputError, Reason
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.features.schema import Schema
from expunge.runtime.config import Name, PartyConfig, Settings
from expunge.v1 import SchemaName
from expunge.vocabulary import Basis

# A layout works out its properties once.
_layout = lru_cache(4)(Layout)


class Purpose(Settings):
    """A purpose that subjects can enrol for, and the legal bases that it rests on."""

    name: Name
    notice_version: Name = "1"
    bases: tuple[Basis, ...] = Field(default=(Basis.CONSENT,), min_length=1)
    retention_days: int | None = Field(default=None, gt=0, le=36_500)
    direct_marketing: bool = False
    """An objection ends every basis (Art. 21(3))."""


class Budget(Settings):
    """The most that all private models together may spend of one subject's privacy."""

    epsilon: float = Field(default=10.0, gt=0)
    delta: float = Field(default=1e-4, ge=0, lt=1)


class SchemaTerms(Settings):
    """All that the controller needs of a schema. `ControllerConfig` describes each."""

    blocks: tuple[Block, ...]
    expansion: Expansion | None = None
    text_blocks: tuple[int, ...] = ()
    schema_digest: str
    drafted_from_subjects: bool
    classes: tuple[str, ...] | None = None
    schema_forgotten: bool = False

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """They hold no value from any of its columns."""
        return cls(
            blocks=schema.layout.blocks,
            expansion=schema.expansion,
            text_blocks=tuple(place for place, column in enumerate(schema.columns) if column.type == "text"),
            schema_digest=schema.digest,
            drafted_from_subjects=schema.drafted_from_subjects,
            classes=schema.classes,
        )


class ControllerConfig(PartyConfig):
    """The controller's party.toml."""

    format: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    purposes: tuple[Purpose, ...] = Field(min_length=1)
    blocks: tuple[Block, ...]
    expansion: Expansion | None = None
    """The schema's, for the kinds that take one."""
    text_blocks: tuple[int, ...] = ()
    """The positions, from 0, of the blocks that count words."""
    escrow: bool = False
    privacy_budget: Budget = Budget()
    schema_digest: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    """The `Schema.digest` by which new models, and so their certificates, name the schema."""
    drafted_from_subjects: bool = True
    """Whether the schema may have been drafted from the subjects' records. If so, no model is private."""
    classes: tuple[str, ...] | None = Field(default=None, min_length=1, max_length=limits.CLASSES)
    """The public list of labels, which a private model needs."""
    schema_forgotten: bool = Field(default=False, exclude=True)
    """Set by a restore that has left only the digest and the layout of a changed schema known."""
    local_epsilon: float | None = Field(default=None, gt=0)
    """Set if subjects enrol only reports, which their devices randomise with this ε."""

    @model_validator(mode="after")
    def _within_budget(self) -> Self:
        if self.local_epsilon and self.local_epsilon > self.privacy_budget.epsilon:
            raise ValueError("a report with this local_epsilon would overspend the privacy_budget")
        return self

    @model_validator(mode="after")
    def _text_is_dense(self) -> Self:
        dense = {place for place, block in enumerate(self.blocks) if block.shape is Shape.DENSE}
        if not dense.issuperset(self.text_blocks):
            raise ValueError("each of text_blocks must be the position, from 0, of a dense block")
        return self

    def with_schema(self, terms: SchemaTerms) -> Self:
        """These settings under another schema."""
        return self.model_copy(update=dict(terms))

    def text_features(self, layout: Layout) -> NDArray[np.bool_]:
        """Which features of φ count words, in a model with this layout. The constant is the last."""
        text = [place in self.text_blocks for place in range(len(layout.design_blocks))]
        return np.repeat([*text, False], [*(block.size for block in layout.design_blocks), 1])

    @property
    def layout(self) -> Layout:
        """The layout of an encoded row, with the expansion that some kinds take."""
        return _layout(self.blocks, self.expansion)

    @property
    def schema_name(self) -> SchemaName | None:
        """The schema as a model's spec names it, if its digest is set."""
        if self.schema_digest is None:
            return None
        return SchemaName(digest=self.schema_digest, drafted_from_subjects=self.drafted_from_subjects)

    def purpose(self, name: str) -> Purpose:
        """Raises `InputError` if there is none of this name."""
        known = {purpose.name: purpose for purpose in self.purposes}
        if name not in known:
            message = f"there is no purpose called {name[:64]!r}; choose from {', '.join(known)}"
            raise InputError(message, Reason.NOT_FOUND)
        return known[name]
