"""What a model needs besides its records: settings that follow from the schema, and public input."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from expunge.arrays import Arrays
from expunge.errors import InputError
from expunge.features.images import ImageColumn
from expunge.features.layout import design
from expunge.features.schema import Schema
from expunge.features.text import TextColumn
from expunge.models.bayes import Multinomial
from expunge.models.catalogue import kind_named
from expunge.models.kind import Kind
from expunge.privacy.backbone import PrivateBackbone
from expunge.privacy.local import LocalTree
from expunge.privacy.pate import Pate
from expunge_controller.config import ControllerConfig
from expunge_controller.private_terms import check_kind, public_classes
from expunge_sim.data.grids import check_size
from expunge_sim.plan import ModelPlan

if TYPE_CHECKING:
    from expunge_sim.population import Population
    from expunge_sim.scenario import Scenario


class Provisions(NamedTuple):
    settings: dict[str, float]
    given: Arrays


def provide(
    plan: ModelPlan, scenario: "Scenario", schema: Schema, population: Callable[[], "Population"]
) -> Provisions:
    """The settings and input to order this model with, unless what it would certify would be untrue."""
    if plan.source:
        return Provisions({}, {})
    kind, given = declared_kind(plan.kind, plan.settings, scenario, schema), _read(plan.given)
    if noisy := sorted(given.keys() & set(kind.learnt)):
        raise InputError(f"a {kind.name} model learns {noisy[0]} with noise, so it cannot be given")
    if isinstance(kind, LocalTree):
        given["labels"] = np.array(float(len(schema.classes or ())))
    elif isinstance(kind, Pate) and "public" not in given:
        if (public := population().public) is None:
            raise InputError(
                "a pate model needs public records for its student: write a scenario with `expunge init`, "
                "and under [data] set public to a file, or public_share to the share that is public"
            )
        given["public"] = design(public.encode(schema)[: int(kind.queries)])
    elif "theta" in given and (outside := len(population().rows) - len(population().members)):
        # Nothing could take them out of weights that were learnt from them.
        raise InputError(
            f"adopted weights need all their training subjects enrolled, and {outside:,} are not: "
            "under [data] set holdout = 0 or a test file, and no limit, late or public_share"
        )
    return Provisions(_settings_from(schema, kind) | plan.settings, given)


def trained_kinds(scenario: "Scenario") -> list[Kind]:
    return [kind_named(plan.kind, plan.settings) for plan in scenario.all_models() if not plan.source]


def local_epsilon(scenario: "Scenario") -> float | None:
    """The ε with which devices randomise, if the scenario has a model that learns from reports."""
    return next((kind.epsilon for kind in trained_kinds(scenario) if isinstance(kind, LocalTree)), None)


def controller_terms(scenario: "Scenario", schema: Schema) -> dict[str, Any]:
    """The controller's settings that say what the records are, and what may be spent of their privacy."""
    return {
        "blocks": schema.layout.blocks,
        "privacy_budget": scenario.privacy_budget,
        "drafted_from_subjects": schema.drafted_from_subjects,
        "classes": schema.classes,
        "local_epsilon": local_epsilon(scenario),
    }


def declared_kind(name: str, settings: Mapping[str, float], scenario: "Scenario", schema: Schema) -> Kind:
    """The kind as this scenario's controller will order it. What that would refuse is refused here."""
    own = {"name": scenario.controller.name, "purposes": scenario.purposes}
    config = ControllerConfig.parse(own | controller_terms(scenario, schema), "the scenario")
    kind = kind_named(name, settings, public_classes(config, kind_named(name, settings)))
    check_kind(config, kind)
    return kind


def _settings_from(schema: Schema, kind: Kind) -> dict[str, float]:
    match kind, schema.columns:
        case PrivateBackbone(), (ImageColumn(filters=None) as image,):
            return {"height": image.shrunk[0]}
        case Multinomial(), columns:
            caps = {column.cap for column in columns if isinstance(column, TextColumn)}
            if len(caps) > 1:
                raise InputError("a naive-bayes model needs the same cap on every text column")
            return {"scale": caps.pop()} if caps else {}
    return {}


def _read(path: Path | None) -> Arrays:
    if path is None:
        return {}
    try:
        check_size(size=path.stat().st_size)
        given = {name: array.astype(np.float64) for name, array in load_file(path).items()}
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a safetensors file: {error}") from None
    if not all(np.isfinite(array).all() for array in given.values()):
        raise InputError(f"{path} holds NaN or an infinity")
    return given
