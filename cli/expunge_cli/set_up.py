"""`expunge init` and `expunge set-up`: from data files to sealed models."""

import os
from pathlib import Path
from pkgutil import resolve_name
from shlex import quote
from typing import Annotated

import typer

from expunge.errors import InputError, Reason
from expunge_cli import options
from expunge_cli.kind_option import KindOption
from expunge_cli.options import AsJson, emit, read_options
from expunge_cli.session import attached
from expunge_operator import actions
from expunge_operator.drafting import apply_choices, for_data_files
from expunge_operator.inputs.models import populate
from expunge_operator.inputs.new_data import read_test_file
from expunge_operator.inputs.population import read_data
from expunge_operator.label_kinds import with_kind_for_table
from expunge_operator.leads import with_lead
from expunge_operator.output import console, line
from expunge_operator.plan import Plan


def init(
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA...", help="A table or a set of images, or one for each site."),
    ],
    label: options.Label = None,
    subject: options.SubjectColumn = None,
    out: Annotated[Path, typer.Option(help="The scenario file to write.")] = Path("scenario.toml"),
    model: KindOption = None,
    audit: options.AuditOption = None,
    skip: options.Skip = None,
    types: options.Types = None,
    read: options.Read = None,
    filters: options.Filters = None,
) -> None:
    if out.exists():
        raise InputError(
            f"{out} exists, and is never overwritten; choose another --out", Reason.ALREADY_EXISTS
        )
    if out.suffix.lower() != ".toml" or any(path.suffix.lower() == ".toml" for path in data):
        raise InputError("init reads a data file, and writes a scenario whose name ends in .toml")
    chosen = {"label": label, "subject": subject, "read": read_options(read), "filters": filters}
    values = for_data_files(data, label, model)
    apply_choices(values, chosen | {"skip": skip, "types": options.column_types(types)}, model, audit)
    source, to = ", ".join(str(path.absolute()) for path in data), console()
    scenario = with_lead(Plan.parse(values, source))
    if scenario.custodians:
        # Each file is opened by its site's own process, which only the simulator can start.
        scenario, roster, omissions = resolve_name("expunge_sim.harness:draft_at_sites")(scenario, to)
        records, subjects, remarks = roster.lists.rows, len(roster.everyone), list[str]()
    else:
        scenario, remarks = with_kind_for_table(scenario, table := read_data(scenario.data))
        population = populate(scenario, table)
        scenario = scenario.with_draft(population.schema, population.left_out)
        omissions, remarks = population.omissions(), remarks + population.cautions()
        records, subjects = len(population.table.records), len(population.rows)
    # With its defaults spelt out it is written as an [[events]] table, to which a user can add more.
    defaults = {"ground": "consent-withdrawn", "by": "subject", "together": True, "expect": "erased"}
    values = scenario.model_dump(by_alias=True)
    values |= {"events": [{"do": "erase", "random": 1} | defaults]}
    for part, key in ((values["data"], "path"), *((each, "data") for each in values["processors"])):
        part[key] = part[key] and os.path.relpath(part[key], out.resolve().parent)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(Plan.parse(values, source).toml())
    described = scenario.features.describe() if scenario.features else []
    line(to, f"{records:,} records of {subjects:,} subjects.")
    line(to, "\n  ".join(["This schema will be public:", *described, *omissions]))
    for sentence in remarks:
        line(to, sentence)
    line(to, "As a trial, the scenario erases someone at random. To erase nobody, delete its [[events]].")
    line(to, f"Wrote {out}. Run it with: expunge run {quote(str(out))} --out run")


def set_up(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The operator's folder.")],
    as_json: AsJson = False,
) -> None:
    """Enrol, grant, train, seal and delete as the operator's scenario says. Run it again to resume."""
    with attached(folder, as_json=as_json, changes=False) as session:
        client = session.client
        if (damage := client.folder.damage.get(path := client.folder.path / "scenario.toml")) is not None:
            raise InputError(f"{path} {damage}; check it, and run set-up again")
        for role, plan in client.folder.scenario.parties():
            if not client.parties.running(client.folder.directory.named(plan.name, role).name):
                raise InputError(f"{plan.name} does not answer at {client.parties.entry(plan.name).address}")
        if (test := client.folder.scenario.data.test) and test.exists():
            read_test_file(client.folder.scenario)
        actions.set_up(session)
        result = session.results.write(session.unmet)
    for unmet in session.unmet:
        line(session.out, f"Not as expected: {unmet}.")
    line(session.out, f"Erase someone with: expunge erase {quote(str(folder))} SUBJECT")
    emit(as_json, result)
    raise typer.Exit(bool(session.unmet))
