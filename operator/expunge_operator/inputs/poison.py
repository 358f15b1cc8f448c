"""Turning some of a table's subjects into poisoners."""

from collections.abc import Sequence
from dataclasses import replace

from expunge import limits
from expunge.data.labels import respell
from expunge.data.tables import Table
from expunge.errors import InputError, Reason
from expunge_operator.plan.data import PoisonPlan


def poison(table: Table, plan: PoisonPlan, candidates: Sequence[str]) -> tuple[Table, list[str]]:
    """The table with false labels, and the poisoners: the first candidates for whom the label is false."""
    (label,), rows = respell([plan.label], set(table.labels)), table.rows_by_subject()
    able = [s for s in candidates if all(table.labels[row] != label for row in rows[s])]
    if len(able) < plan.subjects:
        raise InputError(f"the poison needs {plan.subjects:,} subjects, and {len(able):,} have another label")
    poisoners = able[: plan.subjects]
    theirs = [row for subject in poisoners for row in rows[subject]]
    if len(table.labels) + len(theirs) * (plan.copies - 1) > limits.ROWS:
        raise InputError(
            f"the poison's copies would pass the limit of {limits.ROWS:,} rows", Reason.TOO_LARGE
        )
    labels = list(table.labels)
    for row in theirs:
        labels[row] = label
    return replace(table, labels=labels).taken([*range(len(labels)), *theirs * (plan.copies - 1)]), poisoners
