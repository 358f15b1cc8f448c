"""Refusing, before any process starts, an attack that the data or the models cannot support."""

from expunge.attacks.reconstruction import reconstructible
from expunge.errors import InputError
from expunge.features.images import ImageColumn
from expunge.features.layout import Shape
from expunge.features.names import find_column
from expunge.features.schema import Schema
from expunge.features.text import TextColumn
from expunge.models.capabilities import Forgets, LearnsFromReports, require
from expunge.models.kind import Kind
from expunge.models.summation.exact import Exact
from expunge.models.summation.least_squares import LeastSquaresSvm
from expunge_operator.inputs.population import Population
from expunge_operator.plan import ModelPlan
from expunge_sim.attacks.plan import AVERAGED, AttackName, AttackPlan

FEWEST_OTHERS = 4
_NEED_OTHERS = frozenset(
    {AttackName.MEMBERSHIP, AttackName.ATTRIBUTE, AttackName.DIFFERENCING, AttackName.STORED}
)


def check_attack(plan: AttackPlan, erased: int, models: list[ModelPlan], population: Population) -> None:
    """Raise `InputError` if the attack cannot be run on these models, with so many subjects erased."""
    if erased + FEWEST_OTHERS > len(population.members):
        raise InputError(
            f"an attack on {erased:,} of {len(population.members):,} subjects leaves too few; "
            f"at least {FEWEST_OTHERS} must remain"
        )
    compares = _NEED_OTHERS.intersection(plan.attacks)
    if compares and len(population.held_out) < FEWEST_OTHERS:
        raise InputError(
            f"this attack needs at least {FEWEST_OTHERS} people who are not trained on; "
            "under [data] raise holdout, and give no test file"
        )
    _check_records(plan, erased, population)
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


def with_plain_sums(kind: Kind) -> Exact:
    """The kind, if it is a classifier that solves the features' own Gram matrix. Else raises `InputError`."""
    if not (isinstance(kind, Exact) and type(kind) in (Exact, LeastSquaresSvm)):
        raise InputError(
            f"this attack takes an exact or an ls-svm model, not a {kind.name} one; try the versions attack"
        )
    return kind


def picture_shape(schema: Schema) -> tuple[int, int]:
    """The size of the pictures that a model takes. Raises `InputError` if it takes anything but pixels."""
    match schema.columns:
        case (ImageColumn(filters=None) as column,):
            return column.shrunk
    raise InputError("inversion needs a model of pictures' own pixels, such as a folder of faces gives")


def _check_records(plan: AttackPlan, erased: int, population: Population) -> None:
    for name in plan.attacks:
        if name.compares_releases and any(len(population.rows[s]) > 1 for s in population.members):
            raise InputError(f"the {name} attack needs one record a subject; try the versions attack")
    if AttackName.DIFFERENCING in plan.attacks and any(
        column.block.shape is Shape.DENSE and not isinstance(column, TextColumn)
        for column in population.schema.columns
    ):
        raise InputError(
            "differencing guesses categories, numbers and words; for pictures try identification"
        )
    if AttackName.AVERAGING in plan.attacks and erased < 2 * AVERAGED - 1:
        raise InputError(
            f"averaging needs {AVERAGED} releases on each side of an erasure, "
            f"so erase at least {2 * AVERAGED - 1} subjects"
        )


def _check_model(plan: AttackPlan, model: ModelPlan) -> None:
    if model.source:
        raise InputError(f"{model.name} is derived from {model.source}; attack a trained model")
    kind = model.described_kind()
    if kind.metric != "accuracy" or isinstance(kind, LearnsFromReports) or model.given:
        raise InputError(
            f"the attacks need a classifier that the harness can train again from the records alone, "
            f"and {model.name} ({model.kind}) is not one"
        )
    if any(method.rebuilds for method in plan.attacks):
        reconstructible(kind)
    if any(method.compares_releases for method in plan.attacks):
        with_plain_sums(kind)
    if AttackName.STORED in plan.attacks:
        require(kind, Forgets)
