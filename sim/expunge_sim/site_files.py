"""The files of a simulation's sites: dividing one data set into them, and pooling them for the oracles."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from expunge.client.site_kits import SiteKit
from expunge.data.labels import respell
from expunge.data.options import ReadOptions
from expunge.data.subject_ids import person_of
from expunge.data.tables import IMAGE, Table
from expunge.errors import InputError
from expunge.features.cells import fold
from expunge.features.images import pixels_of
from expunge.features.names import find_column
from expunge.features.schema import Schema
from expunge.runtime.config import CONFIG
from expunge.runtime.storage.files import file_name
from expunge_operator.inputs.population import Population, divide
from expunge_operator.inputs.roster import Roster
from expunge_operator.plan import Plan
from expunge_processor.config import ProcessorConfig, SiteData
from expunge_processor.custody.site_file import SiteFile

# In a run's folder: the files that a data set was divided into, and the folders of kits that sites hand out.
FILES = Path("site-files")
KITS = Path("subjects/sites")


def divide_into_files(run: Path, scenario: Plan, table: Table) -> dict[str, dict[str, Any]]:
    """Write a file for each site, and return the `[data]` that reads it. Everyone keeps their id."""
    sites = divide(table, scenario.data, list(table.rows_by_subject()), scenario.custodians)
    label, subject = (_unused(name, table) for name in ("label", "subject"))
    # The cells are canonical already, so no word in them means anything else.
    read = ReadOptions(decimal=".", separator=",", missing=(), label_case=True)
    (run / FILES).mkdir(mode=0o700)
    settings = {}
    for site in scenario.custodians:
        own = table.taken([row for row, who in enumerate(table.subjects) if sites[who] == site])
        if not own.subjects:
            raise InputError(f"the split leaves {site} with nobody from {table.name}")
        path = FILES / f"{file_name(site)}.{'npz' if table.images else 'csv'}"
        (_write_images if table.images else _write_table)(run / path, own, label, subject)
        settings[site] = {"path": "../.." / path, "label": label, "subject": subject, "read": read}
    return settings


def rewrite_rows(run: Path, homes: dict[str, Path], subject: str, rows: Table, *, add: bool) -> None:
    """Correct a subject's rows in the file of their one site, given its folder, or add to them.

    Raises `InputError` unless the simulator wrote that file.
    """
    site, home = next(iter(homes.items()))
    file = SiteFile(site, home, data_of(home))
    if file.path.resolve().parent != (run / FILES).resolve():
        raise InputError(f"a scenario never changes a site's own file, such as {file.path.name}")
    table, written = file.table(), file.path.with_stem(f".{file.path.stem}")
    # The cells that the schema does not use stay as they are.
    first = table.of_subjects([subject]).records[0]
    rows = replace(rows, records=[first | record for record in rows.records])
    table = table.taken([row for row, whose in enumerate(table.subjects) if add or whose != subject])
    write = _write_images if table.images else _write_table
    write(written, table.followed_by(rows), file.data.label, file.data.subject or "")
    written.replace(file.path)


def _unused(name: str, table: Table) -> str:
    return _unused(f"{name}_", table) if name in map(fold, table.columns) else name


def _write_table(path: Path, table: Table, label: str, subject: str) -> None:
    with path.open("x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([subject, *table.columns, label])
        for who, record, answer in zip(table.subjects, table.records, table.labels, strict=True):
            writer.writerow([who, *(record[column] for column in table.columns), answer])


def _write_images(path: Path, table: Table, label: str, subject: str) -> None:
    pixels = pixels_of(IMAGE, [record[IMAGE] for record in table.records], *table.images[IMAGE])
    arrays: dict[str, Any] = {IMAGE: pixels, label: np.array(table.labels), subject: np.array(table.subjects)}
    np.savez(path, **arrays)


def site_kits(run: Path, pseudonym: str) -> list[Path]:
    """The files that stand for what each site gave this subject's device."""
    return [
        path for home in sorted((run / KITS).glob("*")) if (path := SiteKit.path(home, pseudonym)).exists()
    ]


def data_of(home: Path) -> SiteData | None:
    """The `[data]` of the processor with this folder."""
    return ProcessorConfig.load(home / CONFIG).data


def pool(homes: dict[str, Path], roster: Roster, schema: Schema, labels: list[str]) -> Population:
    """Every site's records in one table, which no party has. Only attacks, invariants and tests use it."""
    spelt = {person_of(subject): subject for subject in roster.everyone}
    columns = [column.name for column in schema.columns]
    pooled, sites = Table(roster.lists.name, columns, [], [], [], []), dict[str, str]()
    for site, home in homes.items():
        table = SiteFile(site, home, data_of(home)).table()
        names = {name: find_column(name, table.columns) for name in columns}
        subjects = [spelt.get(person_of(subject), subject) for subject in table.subjects]
        pooled.records.extend({name: record[own] for name, own in names.items()} for record in table.records)
        pooled.labels.extend(respell(table.labels, {*labels, *(schema.classes or ())}))
        pooled.subjects.extend(subjects)
        pooled.lines.extend(table.lines)
        pooled.images.update(table.images)
        sites = dict.fromkeys(subjects, site) | sites
    apart = set(roster.held_out)
    trained = {subject: site for subject, site in sites.items() if subject not in apart}
    return Population(pooled, schema, {}, roster.members, roster.held_out, trained, roster.public)
