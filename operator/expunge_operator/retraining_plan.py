"""What an operator may change when a model is retrained."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from expunge.errors import InputError
from expunge.features.choices import ColumnType
from expunge.features.names import column_key
from expunge.models.settings import Setting
from expunge.runtime.config import Name, Settings
from expunge.v1 import ModelSpec
from expunge.vocabulary import Audit
from expunge_operator.leads import check_lead
from expunge_operator.plan import ModelPlan, Plan


class RetrainingPlan(Settings):
    """Whatever is unset stays as it is. Another kind starts from its own defaults."""

    model: Name
    kind: str | None = None
    settings: dict[str, Setting] = Field(default_factory=dict)
    audit: Audit | None = None
    given: Path | None = None
    """A safetensors file of public or adopted input. What the model adopted before is not used again."""
    without_missing: bool = False
    """Leave out those whose records cannot be had, where the retraining would otherwise be refused."""
    schema_file: Path | None = Field(default=None, alias="schema")
    """A TOML file with a new `[schema]`. Without one, each of the next four has a new schema drafted."""
    data: Path | None = None
    """The file with every subject's rows, if it is not the scenario's. It then becomes that."""
    add_columns: tuple[str, ...] = ()
    """Columns that the draft must have, even if they were skipped."""
    skip: tuple[str, ...] = ()
    types: dict[str, ColumnType] = Field(default_factory=dict)
    accept_changes: bool = False
    """Take each subject's rows as they are now, though they are not the enrolled ones."""

    @model_validator(mode="after")
    def _schema_choices_agree(self) -> Self:
        if self.schema_file and (self.add_columns or self.skip or self.types):
            raise ValueError(
                "a schema that is given is not drafted, so columns cannot be added, skipped or typed"
            )
        if self.accept_changes and not self.changes_schema:
            raise ValueError("accept_changes goes with a new schema, or new data")
        if both := set(map(column_key, self.add_columns)).intersection(map(column_key, self.skip)):
            raise ValueError(f"{min(both)!r} cannot be both added and skipped")
        return self

    @property
    def changes_schema(self) -> bool:
        """Whether it gives a schema, or has one drafted."""
        return bool(self.schema_file or self.data or self.add_columns or self.skip or self.types)

    def successor(self, spec: ModelSpec, scenario: Plan) -> ModelPlan:
        """What the model with this spec is to become. Raises `InputError` if it cannot."""
        if spec.source:
            raise InputError(f"{spec.name} is derived from {spec.source}, and follows it; retrain that")
        same, kind = self.kind in (None, spec.kind), self.kind or spec.kind
        if (
            not (same or self.audit)
            and spec.audit not in ModelPlan(name=spec.name, kind=kind).described_kind().audits
        ):
            raise InputError(
                f"{spec.name} is audited by {spec.audit}, which a {kind} model cannot be. "
                "With --audit q1, the auditor will see its parameters"
            )
        numbers = {name: int(value) if value.is_integer() else value for name, value in spec.settings.items()}
        at_one_site = bool(spec.subjects_of) and len(spec.sites) == 1
        values = {
            **{name: getattr(spec, name) for name in ("name", "purpose", "holder")},
            "kind": kind,
            "settings": (numbers | dict(spec.text_settings) if same else {}) | self.settings,
            "audit": self.audit or spec.audit,
            "given": self.given,
            "sites": tuple(spec.subjects_of or spec.sites),
            "masked": spec.masked or not spec.HasField("masked") or (at_one_site and not same),
        }
        plan = ModelPlan.parse(values, "the model")
        if not same:
            check_lead(scenario, plan)
        return plan
