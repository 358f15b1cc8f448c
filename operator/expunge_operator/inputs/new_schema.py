"""The schema that a folder is to change to: read from a file, or drafted from those who have a basis."""

from collections.abc import Collection, Sequence
from pathlib import Path

from expunge.client.terms import read_schema
from expunge.data.tables import Table
from expunge.errors import InputError, Reason
from expunge.features.drafting import Draft
from expunge.features.names import column_key, find_column
from expunge.features.schema import Schema
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.population import draft_for
from expunge_operator.inputs.rereading import with_ids
from expunge_operator.plan import DataPlan, Plan
from expunge_operator.plan.data import with_weights_in
from expunge_operator.retraining_plan import RetrainingPlan


def declared_schema(path: Path) -> Schema:
    """The `[schema]` of a TOML file, with the paths in it taken from the file's own folder."""
    if not path.is_file():
        raise InputError(f"{path} does not exist", Reason.NOT_FOUND)
    return with_weights_in(read_schema(path), path.parent)


def changed_scenario(scenario: Plan, plan: RetrainingPlan, declared: Schema | None) -> Plan:
    """With the order's data and choices, and with the declared schema, or else none."""
    data = scenario.data
    if plan.data and scenario.custodians:
        raise InputError(
            "the records stay in the sites' own files, so --data does not apply. Change those files, and "
            "then give --schema, or name a new column with --add-column"
        )
    if declared is None and scenario.features and any(c.type == "module" for c in scenario.features.columns):
        raise InputError("the schema has a module column, which no draft would keep; give --schema")
    used = set(
        map(column_key, [column.name for column in declared.columns] if declared else plan.add_columns)
    )
    skip = [name for name in (*data.skip, *plan.skip) if column_key(name) not in used]
    types = {name: given for name, given in (data.types or {}).items() if name not in plan.skip} | plan.types
    values = data.model_dump() | {"skip": tuple(dict.fromkeys(skip)), "types": types or None}
    if plan.data:
        values |= {"path": plan.data.resolve(), "bundled": None}
    return scenario.model_copy(update={"features": declared, "data": DataPlan.parse(values, "the order")})


def draft_again(folder: OperatorFolder, scenario: Plan, table: Table, subjects: Collection[str]) -> Draft:
    """From these subjects' rows and the public ones. Nobody else's row has any effect."""
    _, first, held_out = with_ids(folder, table.subjects, table.name)
    rows, apart = table.rows_by_subject(), set(held_out)
    members = [subject for subject in rows if subject in subjects and subject not in apart]
    outsiders = [subject for subject in rows if subject in subjects and subject in apart]
    outsiders += [subject for subject in (first.published if first else ()) if subject in rows]
    if not members:
        raise InputError(f"{table.name} has none of the subjects who may be trained on")
    return draft_for(scenario, table.of_subjects([*members, *outsiders]), members, outsiders)


def finished(draft: Draft, old: Schema, wanted: Sequence[str]) -> Schema:
    """A draft's schema, with the public classes of the old one. Raises unless it has the `wanted` columns."""
    names = [column.name for column in draft.schema.columns]
    for name in (find_column(name, [*names, *draft.left_out]) for name in wanted):
        if name not in names:
            raise InputError(
                f"a draft leaves {name!r} out, {draft.left_out[name]}; --type says what it holds"
            )
    return draft.schema.model_copy(update={"classes": old.classes or draft.schema.classes})
