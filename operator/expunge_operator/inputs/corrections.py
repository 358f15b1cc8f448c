"""Finding one subject's corrected rows in a file or a data frame."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from expunge.data.subject_ids import person_of
from expunge.data.tables import Table, read_table
from expunge.errors import InputError, Reason
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.draws import require_subject
from expunge_operator.inputs.new_data import check_new_data
from expunge_operator.inputs.population import Population
from expunge_operator.inputs.rereading import is_in_place, noted_draw

if TYPE_CHECKING:
    import pandas as pd


def corrected_rows(folder: OperatorFolder, subject: str, data: "Path | str | pd.DataFrame") -> Table:
    """The subject's rows, and nobody else's. Raises `InputError` unless the data says which those are.

    Where subjects are row numbers, it must be one row, or have as many as the scenario's data.
    """
    plan = folder.scenario.data
    label = plan.label if plan.path else plan.label or "label"
    if isinstance(data, Path | str):
        if plan.public and plan.public.resolve() == Path(data).resolve():
            raise InputError(f"{plan.public.name} holds the public records, which no correction can reach")
        table = read_table(Path(data), label=label, subject=plan.subject, options=plan.read)
    else:
        # pandas is slow to load, and whoever has a frame has loaded it.
        from expunge.data.frames import frame_table

        table = frame_table(data, plan.read, label, plan.subject)
    check_new_data(table, folder.scenario)
    if plan.subject is None and table.subjects == [str(row + 1) for row in range(len(table.subjects))]:
        if len(table.subjects) == 1:
            return replace(table, subjects=[subject])
        if (draw := noted_draw(folder)) is None or draw.rows != len(table.subjects):
            raise InputError(
                f"this run's subjects are row numbers, and {table.name} has {len(table.subjects):,} rows. "
                f"Give only the row of subject {subject!r}, or all of the data with every row in its place"
            )
        if subject in table.subjects and not is_in_place(folder, Population(table, folder.schema), subject):
            raise InputError(
                f"this run's subjects are row numbers, and other rows of {table.name} have moved or changed, "
                f"so row {subject} may be someone else's. Give a file with only that subject's row",
                Reason.RECORDS_MISMATCH,
            )
    spelt = {person_of(each): each for each in table.subjects}.get(person_of(subject), subject)
    require_subject(spelt, table.name, dict.fromkeys(table.subjects))
    return table.of_subjects([spelt])
