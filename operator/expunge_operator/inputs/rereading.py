"""Reading a folder's data file again, when it may have changed since the folder was made from it.

The folder notes the number of rows and who was drawn for what, and no hash of the records: with the other
rows, a hash would confirm a guess at an erased person's. Rows are compared with those in the kits instead.
A folder without kits notes people by name, and compares a short, salted check of each enrolled row.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import nlargest, nsmallest
from operator import gt, lt
from typing import Any

from expunge.client.kits import Kit
from expunge.data.subject_ids import person_of
from expunge.data.tables import Table
from expunge.errors import InputError, Reason
from expunge_operator.folder import parts
from expunge_operator.folder.hashed_subjects import PARTS, ROW_CHECKS, row_check
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.draws import Draw
from expunge_operator.inputs.population import Population, read_data, read_population
from expunge_operator.plan import DataPlan, Plan


def note_draw(folder: OperatorFolder, draw: Draw) -> None:
    """Tie a folder to the people whom it is made from."""
    noted = dict(vars(draw))
    if folder.hashed:
        folder.add_to_note(PARTS, parts.by_name(noted, folder.hashed.name))
        return
    folder.write_note("held-out", noted.pop("held_out"))
    folder.write_note("draw", noted)


def read_again(folder: OperatorFolder) -> Population:
    """The scenario's people, drawn as at first. Raises `InputError` if the file no longer says who is who."""
    plan, table = folder.scenario.data, read_data(folder.scenario.data)
    scenario, first, held_out = with_ids(folder, table.subjects, table.name)
    numbered = check_rows_in_place(folder, plan, table)
    # Drafts differ from one another, so a folder that has lost its schema must not get a new one.
    population = read_population(scenario.model_copy(update={"features": folder.schema}), table, first)
    if numbered:
        _compare_rows(folder, population)
    if first is None:
        population = _as_enrolled(folder, scenario, held_out, population)
        note_draw(folder, population.draw)
    return population


def check_rows_in_place(folder: OperatorFolder, plan: DataPlan, table: Table) -> bool:
    """Whether subjects are a file's row numbers. If so, it must have as many rows as it had at first."""
    numbers, first = [str(number) for number in range(1, len(table.subjects) + 1)], noted_draw(folder)
    numbered = bool(plan.path and plan.subject is None and table.subjects == numbers)
    if numbered and first and first.rows != len(numbers):
        raise _renumbered(table, f"it has {len(numbers):,} rows, not {first.rows:,}")
    return numbered


def public_share(folder: OperatorFolder) -> Callable[[str], bool]:
    """A test of whether an id is that of someone in the public share."""
    if not noted_draw(folder) and folder.scenario.data.public_share:
        read_again(folder)
    published = (noted_draw(folder) or Draw()).published
    if hashed := folder.hashed:
        names = set(published)
        return lambda subject: bool(names) and hashed.name(subject) in names
    people = set(map(person_of, published))
    return lambda subject: person_of(subject) in people


def noted_draw(folder: OperatorFolder) -> Draw | None:
    """The first draw, if it was noted. A folder without kits has names in it, and not ids."""
    return _draw(_noted(folder))


def _noted(folder: OperatorFolder) -> dict[str, Any]:
    if folder.hashed:
        return dict(folder.read_note(PARTS, {}))
    return {**folder.read_note("draw", {}), "held_out": folder.read_note("held-out", [])}


def _draw(noted: dict[str, Any]) -> Draw | None:
    match noted:
        case {"rows": int(rows), "published": list(published), "trained": list() | None as trained}:
            return Draw(rows, noted.get("held_out", []), published, trained)
    return None


def with_ids(folder: OperatorFolder, ids: Iterable[str], source: str) -> tuple[Plan, Draw | None, list[str]]:
    """The scenario, the first draw if it was noted, and who is held out, with people by these ids."""
    noted = _noted(folder)
    if not folder.hashed:
        return folder.scenario, _draw(noted), noted["held_out"]
    found = parts.by_id(noted, set(ids), folder.hashed.name)
    if not _draw(noted) and (missing := len(noted.get("named", ())) - len(found.get("named", ()))):
        message = f"{source} lacks {missing:,} of the subjects whom the scenario named, as late or in events"
        raise InputError(message, Reason.NOT_FOUND)
    return parts.with_ids(folder.scenario, found), _draw(found), found.get("held_out", [])


def is_in_place(folder: OperatorFolder, population: Population, subject: str) -> bool:
    """Where subjects are row numbers, whether this one's row can be taken for theirs, though it is edited.

    The nearest enrolled row on each side must be in its place, and it must not be a row that is out of place.
    """
    placed = {}
    for other, is_theirs in _row_tests(folder, population):
        if other != subject:
            placed[int(other)] = is_theirs(other)
            if not placed[int(other)] and is_theirs(subject):
                return False
    before, after = ([n for n in placed if side(n, int(subject))] for side in (lt, gt))
    return all(placed[number] for number in (*nlargest(1, before), *nsmallest(1, after)))


def _row_tests(folder: OperatorFolder, population: Population) -> Iterator[tuple[str, Callable[[str], bool]]]:
    """Each subject whose enrolled row can be recognised, with a test of whether a row is that one."""

    def has_check(kit: Kit, check: str, row: str) -> bool:
        kit.records, kit.labels = population.cells_of(row)
        return row_check(kit) == check

    def is_in(kit: Kit, row: str) -> bool:
        return population.matches(kit.model_copy(update={"subject": row}))

    if hashed := folder.hashed:
        checks, listed = folder.read_note(ROW_CHECKS, {}), hashed.pseudonyms
        for subject in population.rows:
            name = hashed.listed_name(subject, listed) or ""
            if name in checks and (kit := hashed.kit(subject, name)):
                yield subject, partial(has_check, kit, checks[name].split()[0])
        return
    for subject in filter(population.rows.__contains__, list(folder.pseudonyms)):
        kit = folder.subjects.usable_kit(subject)
        if kit and not (kit.corrected or kit.proposed) and kit.records and kit.fits(folder.schema):
            yield subject, partial(is_in, kit)


def _compare_rows(folder: OperatorFolder, population: Population) -> None:
    for subject in () if folder.hashed else list(folder.pseudonyms):
        if subject not in population.rows:
            raise _renumbered(population.table, f"it has no row for subject {subject!r}")
    enrolled = "the enrolled one" if folder.hashed else "the one in their kit"
    for subject, is_theirs in _row_tests(folder, population):
        if not is_theirs(subject):
            raise _renumbered(population.table, f"the row of subject {subject!r} is not {enrolled}")


def _as_enrolled(
    folder: OperatorFolder, scenario: Plan, held_out: list[str], population: Population
) -> Population:
    """In a folder that noted no draw, a new one must fit those who are already held out and enrolled."""
    table, draw, held_out = population.table, population.draw, held_out or population.held_out
    if held_out == draw.held_out and not any(map(folder.subjects.enrolled.identities, draw.published)):
        return population
    if draw.published:
        raise InputError(
            f"{table.name} has changed since this folder was made from it, so it no longer says who is in "
            "the public share; put the file back as it was",
            Reason.RECORDS_MISMATCH,
        )
    return read_population(scenario, table, Draw(draw.rows, held_out, [], draw.trained))


def _renumbered(table: Table, cause: str) -> InputError:
    return InputError(
        f"{table.name} has changed since this folder was made from it ({cause}). Subjects are row numbers "
        "here, so one person could be enrolled as two. Put the rows back in their places; an erased "
        "person's row may hold made-up values",
        Reason.RECORDS_MISMATCH,
    )
