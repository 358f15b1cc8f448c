"""Checking a file that comes after the schema: test records, new subjects, or a customer's questions."""

from expunge.data.tables import Table, read_table
from expunge.features.new_data import unknown_columns
from expunge.features.schema import Schema
from expunge_operator.output import console, in_words, line
from expunge_operator.plan import Plan

_MOST_NAMED = 5


def check_new_data(table: Table, scenario: Plan, schema: Schema | None = None) -> None:
    """Warn, on standard error, of columns that the scenario's schema lacks, unless it is known why.

    A model that is yet to be retrained has its own `schema`. Raises `InputError` if the table lacks a
    column, or has one in which nothing is recognised.
    """
    plan, schema = scenario.data, schema or scenario.features
    if schema is None:
        return
    table.check_against(schema)
    known = [plan.label, plan.subject or "", *plan.skip, *(plan.left_out or ())]
    known += [column.name for column in (scenario.features or schema).columns]
    if names := [repr(name) for name in unknown_columns(schema, table.columns, known)]:
        more = [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
        listed, several = in_words(names[:_MOST_NAMED] + more), len(names) > 1
        line(
            console(stderr=True),
            f"warning: {table.name} has the column{'s' * several} {listed}, which the schema lacks, so "
            f"{'they are' if several else 'it is'} not used.",
        )


def read_test_file(scenario: Plan) -> Table | None:
    """The scenario's test file, if it has one, after `check_new_data`."""
    if (plan := scenario.data).test is None:
        return None
    check_new_data(table := read_table(plan.test, label=plan.label, options=plan.read), scenario)
    return table
