"""What a model needs besides its records: settings that follow from the schema, and public input."""

import math
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from expunge.arrays import Arrays
from expunge.data.grids import check_size
from expunge.data.tables import Table
from expunge.errors import InputError
from expunge.features.cells import number
from expunge.features.layout import Layout
from expunge.features.schema import Schema
from expunge.models import capabilities
from expunge.models.cohort import trainable_classes
from expunge.models.kind import Kind, Rows
from expunge.models.local_training import check_maskable
from expunge.models.releases import ScalesToLabels
from expunge.models.settings import Setting
from expunge.models.text_noise import needs_offsets
from expunge_controller.models.refusals import several_custodians
from expunge_operator.inputs.population import Population, read_population
from expunge_operator.inputs.roster import Roster
from expunge_operator.leads import lead_of
from expunge_operator.party_settings import declared_kind, text_features
from expunge_operator.plan import ModelPlan, Plan


def provide(
    plan: ModelPlan, scenario: Plan, schema: Schema, people: Callable[[], Population | Roster]
) -> tuple[dict[str, Setting], Arrays]:
    """The settings and given arrays to order this model with. Raises if its certificates would be untrue."""
    if plan.source:
        return {}, {}
    scenario.kind_of(plan)  # Allows an import path, which the operator has named itself.
    kind, given = declared_kind(plan.kind, plan.settings, scenario, schema), _read(plan.given)
    capabilities.check_given(kind, given)
    settings = plan.settings
    if isinstance(kind, capabilities.ReadsSchema):
        settings, given = kind.settings_for(schema) | settings, given | kind.given_by(schema)
    if isinstance(kind, capabilities.LearnsFromPublic) and given.keys().isdisjoint(kind.adoptable):
        if (public := people().public) is None:
            raise InputError(
                f"a {kind.name} model needs public records: write a scenario with `expunge init`, "
                "and under [data] set public to a file, or public_share to the share that is public"
            )
        given |= kind.given_from(public.encode(schema))
    if capabilities.adopts_weights(kind, given) and (
        outside := len(people().everyone) - len(people().members)
    ):
        # Nothing could take them out of weights that were learnt from them.
        raise InputError(
            f"adopted weights need all their training subjects enrolled, and {outside:,} are not: "
            "under [data] set holdout = 0 or a test file, and no limit, late or public_share"
        )
    return settings, given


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
    if scenario.features:
        population.table.check_against(scenario.features)
    for model in scenario.all_models():
        if model.source is None:
            _check_model(scenario, population, model)
    return population


def check_models(scenario: Plan, schema: Schema, roster: Roster) -> None:
    """Refuse, before anyone is enrolled at the sites, a model that no records could make possible."""
    for model in (model for model in scenario.all_models() if model.source is None):
        lead_of(scenario, model)
        kind, _ = _checked_kind(scenario, schema, model, lambda: roster)
        custodians = [site for site in model.sites or scenario.sites() if site in scenario.custodians]
        if isinstance(kind, capabilities.TrainsAtOneSite) and len(custodians) > 1:
            raise several_custodians(kind.name, custodians)


def _checked_kind(
    scenario: Plan, schema: Schema, model: ModelPlan, people: Callable[[], Population | Roster]
) -> tuple[Kind, Arrays]:
    """The model's kind and given arrays, after the checks that need no record."""
    settings, given = provide(model, scenario, schema, people)
    kind = declared_kind(model.kind, settings, scenario, schema)
    if model.masked:
        check_maskable(kind)
    # A kind that scales to its labels may lack a setting that only the controller can draft.
    if not isinstance(kind, ScalesToLabels):
        needs_offsets(kind, text_features(scenario, schema))
    return kind, given


def _check_classes(table: Table, classes: Collection[str], subjects: Collection[str]) -> None:
    for subject, label, row in zip(table.subjects, table.labels, table.lines, strict=True):
        if label not in classes and subject in subjects:
            raise InputError(
                f"{table.name}, row {row}: the label is not among the schema's classes, which for a private "
                "model must be public. List them all as classes under the scenario's [schema]"
            )


def _check_model(scenario: Plan, population: Population, model: ModelPlan) -> None:
    """Take the first steps of training here, where an error can still name the file."""
    kind, given = _checked_kind(scenario, population.schema, model, lambda: population)
    table, layout = population.table, capabilities.layout_for(kind, population.schema.layout)
    if isinstance(kind, capabilities.LearnsFromReports):
        if (split := scenario.data.split) != "even":
            raise InputError(
                f'a {kind.name} model cannot have split = "{split}": '
                "the site would tell the controller the value that the report hides"
            )
        _check_classes(table, population.schema.classes or (), {*population.sites, *population.held_out})
    elif kind.declared:
        _check_classes(table, kind.declared, population.sites)
    labels = {table.labels[row] for subject in population.members for row in population.rows[subject]}
    if isinstance(kind, capabilities.Regresses):
        for label, row in zip(table.labels, table.lines, strict=True):
            if (value := number(label)) is None or math.isnan(value):
                raise InputError(f"{table.name}, row {row}: a {kind.name} model's labels must be numbers")
    _start(kind, layout, given, labels)


def check_first_steps(
    scenario: Plan,
    schema: Schema,
    model: ModelPlan,
    people: Callable[[], Population | Roster],
    labels: Collection[str],
) -> None:
    """Raises `InputError` if a model could not begin training under this schema, with these labels."""
    kind, given = _checked_kind(scenario, schema, model, people)
    _start(kind, capabilities.layout_for(kind, schema.layout), given, labels)


def _start(kind: Kind, layout: Layout, given: Arrays, labels: Collection[str]) -> None:
    if labels:
        classes = trainable_classes(kind, layout, labels)
        kind.targets(Rows(np.zeros((len(labels), 0)), np.array(sorted(labels))), classes)
        kind.start(layout.design_width, classes, capabilities.given_for(kind, layout) | given)
