"""What a model needs besides its records: settings that follow from the schema, and public input."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from expunge.arrays import Arrays
from expunge.data.grids import check_size
from expunge.data.tables import Table
from expunge.errors import InputError
from expunge.features.cells import number
from expunge.features.images import ImageColumn
from expunge.features.layout import design
from expunge.features.schema import Schema
from expunge.features.text import TextColumn
from expunge.models.cohort import trainable_classes
from expunge.models.kind import Kind, Rows
from expunge.models.summation.bayes import Multinomial
from expunge.models.summation.least_squares import Ridge
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.pate import Pate
from expunge.privacy.local.kind import LocalTree
from expunge_operator.inputs.population import Population, read_population
from expunge_operator.plan import ModelPlan, Plan
from expunge_operator.terms import declared_kind


class ModelInput(NamedTuple):
    settings: dict[str, float]
    given: Arrays


def provide(
    plan: ModelPlan, scenario: Plan, schema: Schema, population: Callable[[], Population]
) -> ModelInput:
    """The settings and input to order this model with, unless what it would certify would be untrue."""
    if plan.source:
        return ModelInput({}, {})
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
    return ModelInput(_settings_from(schema, kind) | plan.settings, given)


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


def populate(scenario: Plan, table: Table | None = None) -> Population:
    """Read and check everything, so that bad input is refused before any process starts."""
    population = read_population(scenario, table)
    for model in scenario.all_models():
        if model.source is None:
            _check_model(scenario, population, model)
    return population


def _check_classes(table: Table, classes: Collection[str], subjects: Collection[str]) -> None:
    for subject, label, row in zip(table.subjects, table.labels, table.lines, strict=True):
        if label not in classes and subject in subjects:
            raise InputError(
                f"{table.name}, row {row}: the label is not among the schema's classes, which for a private "
                "model must be public. List them all as classes under the scenario's [schema]"
            )


def _check_model(scenario: Plan, population: Population, model: ModelPlan) -> None:
    """Take the first steps of training here, where an error can still name the file."""
    table, layout = population.table, population.schema.layout
    settings, given = provide(model, scenario, population.schema, lambda: population)
    kind = declared_kind(model.kind, settings, scenario, population.schema)
    if isinstance(kind, LocalTree):
        if (split := scenario.data.split) != "even":
            raise InputError(
                f'a local-tree model cannot have split = "{split}": '
                "the site would tell the controller the value that the report hides"
            )
        _check_classes(table, population.schema.classes or (), {*population.sites, *population.held_out})
    elif kind.declared:
        _check_classes(table, kind.declared, population.sites)
    labels = {table.labels[row] for subject in population.members for row in population.rows[subject]}
    if isinstance(kind, Ridge):
        for label, row in zip(table.labels, table.lines, strict=True):
            if number(label) is None:
                raise InputError(f"{table.name}, row {row}: a ridge model's labels must be numbers")
    if labels:
        classes = trainable_classes(kind, layout.width, labels)
        kind.targets(Rows(np.zeros((len(labels), 0)), np.array(sorted(labels))), classes)
        kind.start(layout.width + 1, classes, kind.given_for(layout) | given)
