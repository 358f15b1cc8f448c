"""Reading a folder's data file again, when it may have changed since the folder was made from it.

The folder notes the number of rows and who was drawn for what, and no hash of the records: with the other
rows, a hash would confirm a guess at an erased person's. Rows are compared with those in the kits instead.
"""

from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import InputError, Reason
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.population import Draw, Population, read_data, read_population


def note_draw(folder: OperatorFolder, population: Population) -> None:
    """Tie a folder to the table that it is made from."""
    noted = dict(vars(population.draw))
    folder.write_note("held-out", noted.pop("held_out"))
    folder.write_note("draw", noted)


def read_again(folder: OperatorFolder) -> Population:
    """The scenario's people, drawn as at first. Raises `InputError` if the file no longer says who is who."""
    plan, table, first = folder.scenario.data, read_data(folder.scenario.data), _noted_draw(folder)
    numbers = [str(number) for number in range(1, len(table.subjects) + 1)]
    numbered = plan.path and plan.subject is None and table.subjects == numbers
    if numbered and first and first.rows != len(numbers):
        raise _renumbered(table, f"it has {len(numbers):,} rows, not {first.rows:,}")
    # Drafts differ from one another, so a folder that has lost its schema must not get a new one.
    population = read_population(folder.scenario.model_copy(update={"features": folder.schema}), table, first)
    if numbered:
        _compare_with_kits(folder, population)
    if first is None:
        population = _as_enrolled(folder, table, population)
        note_draw(folder, population)
    return population


def public_people(folder: OperatorFolder) -> set[str]:
    """Everyone in the public share, in the form in which ids are compared."""
    if not (draw := _noted_draw(folder)) and folder.scenario.data.public_share:
        draw = read_again(folder).draw
    return set(map(person_of, draw.published if draw else ()))


def _noted_draw(folder: OperatorFolder) -> Draw | None:
    match folder.read_note("draw", {}):
        case {"rows": int(rows), "published": list(published), "trained": list() | None as trained}:
            return Draw(rows, folder.read_note("held-out", []), published, trained)
    return None


def _compare_with_kits(folder: OperatorFolder, population: Population) -> None:
    for subject in list(folder.pseudonyms):
        if subject not in population.rows:
            raise _renumbered(population.table, f"it has no row for subject {subject!r}")
        kit = folder.subjects.usable_kit(subject)
        if kit and kit.records and kit.fits(folder.schema) and not population.matches(kit):
            raise _renumbered(population.table, f"the row of subject {subject!r} is not the one in their kit")


def _as_enrolled(folder: OperatorFolder, table: Table, population: Population) -> Population:
    """In a folder that noted no draw, a new one must fit those who are already held out and enrolled."""
    draw, held_out = population.draw, folder.read_note("held-out", []) or population.held_out
    if held_out == draw.held_out and not any(map(folder.subjects.enrolled.identities, draw.published)):
        return population
    if draw.published:
        raise InputError(
            f"{table.name} has changed since this folder was made from it, so it no longer says who is in "
            "the public share; put the file back as it was",
            Reason.RECORDS_MISMATCH,
        )
    return read_population(folder.scenario, table, Draw(draw.rows, held_out, [], draw.trained))


def _renumbered(table: Table, cause: str) -> InputError:
    return InputError(
        f"{table.name} has changed since this folder was made from it ({cause}). Subjects are row numbers "
        "here, so one person could be enrolled as two. Put the rows back in their places; an erased "
        "person's row may hold made-up values",
        Reason.RECORDS_MISMATCH,
    )
