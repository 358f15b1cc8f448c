"""Choosing between a classifier and a regression by the label, where nobody has named a kind."""

import shlex
from collections.abc import Callable
from typing import TypeVar

from expunge.data.tables import Table
from expunge.features.choices import ColumnType
from expunge.features.drafting.quantities import is_quantity
from expunge_operator.plan import Plan
from expunge_operator.plan.data import KIND_FOR_LABEL

P = TypeVar("P", bound=Plan)


def with_kind_for_label(scenario: P, quantity: Callable[[], bool]) -> tuple[P, list[str]]:
    """The scenario, as a regression if it leaves that to the label and the label is a `quantity`.

    If so, there is also a sentence that says it. A type that the scenario gives the label decides instead.
    """
    plan = scenario.data
    if not scenario.kind_from_label or not (
        plan.label_type is ColumnType.NUMBER if plan.label_type else quantity()
    ):
        return scenario, []
    values, kind = scenario.model_dump(by_alias=True), KIND_FOR_LABEL[ColumnType.NUMBER]
    values["models"] = [model | {"name": kind, "kind": kind} for model in values["models"]]
    sentence = f"The label {plan.label!r} is a quantity, so the model is a regression: {kind}."
    other = f" If its numbers name classes, give --type {shlex.quote(f'{plan.label}=category')}"
    return scenario.parse(values, f"a regression of {plan.label!r}"), [
        sentence + other * (not plan.label_type)
    ]


def with_kind_for_table(scenario: P, table: Table) -> tuple[P, list[str]]:
    """The same, by this table's labels. Those of images, or that are the subjects' own ids, are classes."""
    classes = bool(table.images) or table.labels == table.subjects
    return with_kind_for_label(
        scenario, lambda: not classes and is_quantity(table.labels, table.subjects, scenario.data.label)
    )
