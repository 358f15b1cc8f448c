"""A scenario's models."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator
from pydantic_core import to_jsonable_python

from expunge.models import imports
from expunge.models.catalogue import kind_named
from expunge.models.imported import described, unambiguous
from expunge.models.kind import Kind
from expunge.models.settings import Setting
from expunge.protocol.wire import pack_settings
from expunge.runtime.config import Name, Settings
from expunge.vocabulary import Audit, Relation


class ModelPlan(Settings):
    """A model to train or derive. Its settings are checked against its kind."""

    name: Name
    kind: str = "exact"
    settings: dict[str, Setting] = Field(default_factory=dict)
    given: Path | None = None
    """A safetensors file of public or adopted input."""
    audit: Audit = Audit.Q1
    purpose: Name | None = None
    holder: Name | None = None
    sites: tuple[Name, ...] = ()
    masked: bool = True
    """False lets a site that cannot mask take part. The lead can then read each site's sums."""
    source: Name | None = None
    relation: Relation = Relation.TRAINED
    expect: Literal["serving", "retired", "failed"] = "serving"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.relation is Relation.TRAINED) != (self.source is None):
            raise ValueError("a derived model needs a source and a relation: replica, distilled or other")
        if self.source and not self.holder:
            raise ValueError("a derived model needs a holder")
        if self.source is None:
            kind = self.described_kind()
            if self.audit not in kind.audits:
                raise ValueError(
                    f"a {self.kind} model cannot be audited by {self.audit}; use {kind.audits[0]}"
                )
            # Text from the command line is stored as the type that the kind gives it.
            self.settings.update(
                unambiguous(self.settings)
                if imports.is_import_path(self.kind)
                else to_jsonable_python({name: getattr(kind, name) for name in self.settings})
            )
            pack_settings(self.settings)  # Refuses now what the protocol could not carry later.
        return self

    def described_kind(self) -> Kind:
        """Its kind, or a stand-in for one that is an import path: to read a scenario runs no code."""
        if imports.is_import_path(self.kind):
            return described(imports.check_path(self.kind), regresses=False)
        return kind_named(self.kind, self.settings)
