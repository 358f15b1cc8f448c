"""Refusing, before any process starts, an attack that the data or the models cannot support."""

from expunge.attacks.reconstruction import reconstructible
from expunge.data.headers import find_column
from expunge.errors import InputError
from expunge.features.images import ImageColumn
from expunge.features.layout import Shape
from expunge.features.schema import Schema
from expunge.models.capabilities import LearnsFromReports
from expunge.models.catalogue import kind_named
from expunge_operator.inputs.population import Population
from expunge_operator.plan import ModelPlan
from expunge_sim.attacks.plan import AttackName, AttackPlan

FEWEST_OTHERS = 4


def check_attack(plan: AttackPlan, erased: int, models: list[ModelPlan], population: Population) -> None:
    """Raise `InputError` if the attack cannot be run on these models, with so many subjects erased."""
    if erased + FEWEST_OTHERS > len(population.members):
        raise InputError(
            f"an attack on {erased:,} of {len(population.members):,} subjects leaves too few; "
            f"at least {FEWEST_OTHERS} must remain"
        )
    compares = {AttackName.MEMBERSHIP, AttackName.ATTRIBUTE} & set(plan.attacks)
    if compares and len(population.held_out) < FEWEST_OTHERS:
        raise InputError(
            f"this attack needs at least {FEWEST_OTHERS} people who are not trained on; "
            "under [data] raise holdout, and give no test file"
        )
    if plan.column is not None:
        hidden_block(population.schema, plan.column)
    if AttackName.INVERSION in plan.attacks:
        picture_shape(population.schema)
    for model in models:
        if plan.targets(model.name) and (plan.model or not model.source):
            _check_model(plan, model)


def hidden_block(schema: Schema, name: str) -> int:
    """The position in the schema of the column to guess. Raises `InputError` unless it holds categories."""
    choices = [column.name for column in schema.columns if column.block.shape is Shape.CHOICE]
    names = [column.name for column in schema.columns]
    if (found := find_column(name, names)) not in choices:
        others = f"choose from {', '.join(choices)}" if choices else "the schema has none"
        raise InputError(
            f"the attribute attack guesses a column of categories, and {found!r} is not; {others}"
        )
    return names.index(found)


def picture_shape(schema: Schema) -> tuple[int, int]:
    """The size of the pictures that a model takes. Raises `InputError` if it takes anything but pixels."""
    match schema.columns:
        case (ImageColumn(filters=None) as column,):
            return column.shrunk
    raise InputError("inversion needs a model of pictures' own pixels, such as a folder of faces gives")


def _check_model(plan: AttackPlan, model: ModelPlan) -> None:
    if model.source:
        raise InputError(f"{model.name} is derived from {model.source}; attack a trained model")
    kind = kind_named(model.kind, model.settings)
    if kind.metric != "accuracy" or isinstance(kind, LearnsFromReports) or model.given:
        raise InputError(
            f"the attacks need a classifier that the harness can train again from the records alone, "
            f"and {model.name} ({model.kind}) is not one"
        )
    if any(method.rebuilds for method in plan.attacks):
        reconstructible(kind)
