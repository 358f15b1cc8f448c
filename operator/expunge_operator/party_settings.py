"""What a plan decides for each party: its settings, and the kinds that the controller will accept."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expunge.errors import InputError
from expunge.features.schema import Schema
from expunge.models.capabilities import privacy_of, report_epsilon
from expunge.models.catalogue import kind_named
from expunge.models.kind import Kind
from expunge.runtime.config import PartyConfig
from expunge.vocabulary import Role
from expunge_auditor.config import AuditorConfig
from expunge_controller.config import ControllerConfig, Purpose, SchemaTerms
from expunge_controller.private_terms import check_kind, public_classes
from expunge_operator.plan import EVALUATION, Plan, ProcessorPlan
from expunge_processor.config import ProcessorConfig


def party_config(role: Role, scenario: Plan | None, **shared: Any) -> PartyConfig:
    """A party's settings, with whatever a scenario decides for its role. The controller needs one."""
    if role is Role.AUDITOR:
        given = {"recheck_seconds": scenario.recheck_seconds} if scenario else {}
        return AuditorConfig.parse(shared | given, "the auditor's settings")
    if role is Role.PROCESSOR:
        return ProcessorConfig.parse(
            shared | ({"transport": scenario.transport} if scenario else {}), "the settings"
        )
    if scenario is None or scenario.features is None:
        raise lacks_schema(role, scenario)
    return _controller_config(scenario, scenario.features, shared)


def lacks_schema(role: Role, scenario: Plan | None) -> InputError:
    """The error for a host whose folder cannot be made without a schema."""
    how = "`expunge init` drafts one"
    if scenario and scenario.custodians:
        how = "`expunge draft` at each site, and then `expunge merge`, make one"
    return InputError(f"the {role} needs --scenario, with a schema; {how}")


def site_data(scenario: Plan | None, name: str) -> dict[str, Any]:
    """What a scenario says of the `[data]` in this processor's own settings."""
    if scenario is None:
        return {}
    own = next((plan for plan in scenario.processors if plan.name == name), ProcessorPlan(name=name))
    values = {
        "path": own.data if isinstance(own.data, Path) else None,
        "label": scenario.data.label,
        "subject": scenario.data.subject,
        "read": own.read or scenario.data.read,
        "system_of_record": own.system_of_record,
    }
    return {key: value for key, value in values.items() if value is not None}


def _controller_config(scenario: Plan, schema: Schema, shared: dict[str, Any]) -> ControllerConfig:
    terms = {
        "purposes": (*scenario.purposes, Purpose(name=EVALUATION)),
        "escrow": scenario.keeps_escrow,
        "privacy_budget": scenario.privacy_budget,
        **dict(SchemaTerms.of(schema)),
        "local_epsilon": local_epsilon(scenario),
    }
    return ControllerConfig.parse(shared | terms, "the controller's settings")


def text_features(scenario: Plan, schema: Schema) -> NDArray[np.bool_]:
    """Which features of φ this scenario's controller takes for words."""
    return _controller_config(scenario, schema, {"name": scenario.controller.name}).text_features(
        schema.layout
    )


def trained_kinds(scenario: Plan) -> list[Kind]:
    """The kinds of the scenario's trained models, with a stand-in for each import path."""
    return [plan.described_kind() for plan in scenario.all_models() if not plan.source]


def has_private_model(scenario: Plan) -> bool:
    """Whether some model has an ε, so that the schema may not be drafted from its subjects."""
    return any(privacy_of(kind) for kind in trained_kinds(scenario))


def local_epsilon(scenario: Plan) -> float | None:
    """The ε with which devices randomise, if the scenario has a model that learns from reports."""
    return report_epsilon(trained_kinds(scenario))


def declared_kind(name: str, settings: Mapping[str, object], scenario: Plan, schema: Schema) -> Kind:
    """The kind as this scenario's controller will order it. What that would refuse is refused here."""
    config = _controller_config(scenario, schema, {"name": scenario.controller.name})
    kind = kind_named(name, settings, public_classes(config, kind_named(name, settings)))
    check_kind(config, kind)
    return kind
