"""Commands that run a scenario."""

from contextlib import nullcontext, suppress
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from expunge_cli import options
from expunge_cli.kind_option import KindOption
from expunge_cli.options import AsJson, assignments, emit, read_options
from expunge_cli.queries import show_gateway, show_view
from expunge_operator.output import console, line, table
from expunge_operator.report.page import NAME as REPORT
from expunge_operator.results.summary import summarise
from expunge_sim import harness
from expunge_sim.fleets import gateway
from expunge_sim.report import live
from expunge_sim.scenario import Scenario, built_in, resolve

Source = Annotated[str, typer.Argument(help="A scenario file, a built-in scenario's name, or a data file.")]
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="A scenario file, a built-in scenario's name, a data file, or a data file for each site.",
    ),
]
Out = Annotated[Path, typer.Option(help="A new or empty folder for the run.")]
EraseIds = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="A subject to erase. Repeat it for more.")
]
Seed = Annotated[int | None, typer.Option(min=0, help="Decides the hold-out, the sites and random events.")]


def play(scenario: Scenario, out: Path, *, as_json: bool, stay: bool = False) -> None:
    """Run a scenario, print its summary and exit. With `stay`, the parties are left running."""
    to = console(quiet=as_json)
    with (
        harness.running(scenario, out, to=to) as session,
        live.serving(out) if stay else nullcontext() as keep,
    ):
        gateway.create(session.client.folder)
        show_view(session)
        result = harness.play(session)
        summarise(to, result, out)
        line(to, f"\nOpen {out / REPORT} in a browser for the whole story.")
        line(to, f"Everything is in {out}: result.json, the certificates, and each party's folder.")
        for unmet in session.unmet:
            line(to, f"Not as expected: {unmet}.")
        if keep:
            gateway.start(out)
            session.client.fleet.detach()
            keep()
            result["live_view"], result["gateway"] = show_view(session), show_gateway(session)
            line(to, f"The parties are still running. Stop them with: expunge down {quote(str(out))}")
    emit(as_json, result)
    raise typer.Exit(1 if session.unmet else 0)


def demo(
    out: Annotated[
        Path | None, typer.Option(help="A new folder. Default: expunge-demo, then -2 and so on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Three hospitals train, delete their data and forget patients. One cheats, and is caught."""
    play(Scenario.read(built_in()["demo"]), out or _new_folder("expunge-demo"), as_json=as_json)


def _new_folder(name: str) -> Path:
    number = 1
    while True:
        with suppress(FileExistsError):
            (path := Path(name + f"-{number}" * (number > 1))).mkdir()
            return path
        number += 1


def scenarios(as_json: AsJson = False) -> None:
    titles = {name: Scenario.read(path).title for name, path in built_in().items()}
    table(console(quiet=as_json), ("Name", "What it shows"), titles.items())
    emit(as_json, [{"name": n, "title": titles[n], "path": str(path)} for n, path in built_in().items()])


def run(
    context: typer.Context,
    sources: Sources,
    out: Out,
    label: options.Label = None,
    subject: options.SubjectColumn = None,
    erase: EraseIds = None,
    seed: Seed = None,
    model: KindOption = None,
    audit: options.AuditOption = None,
    settings: options.SettingsOption = None,
    test: Annotated[
        Path | None, typer.Option(help="Measure accuracy on this file. Default: on 20% held out.")
    ] = None,
    skip: options.Skip = None,
    types: options.Types = None,
    read: options.Read = None,
    filters: options.Filters = None,
    escrow: Annotated[
        bool, typer.Option("--escrow", help="Keep the records encrypted, so that a model can be retrained.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train, seal, delete the data, erase, audit and certify.

    `run` then stops the parties. `up` leaves them running, serves the report live, and starts a gateway.
    """
    data: dict[str, object] = {
        "label": label,
        "subject": subject,
        "skip": skip,
        "types": options.column_types(types),
        "read": read_options(read),
        "filters": filters,
    }
    data["test"] = test and test.resolve()
    scenario = resolve(
        sources, data, erase=erase or (), seed=seed, kind=model, audit=audit, settings=assignments(settings)
    )
    scenario = scenario.model_copy(update={"escrow": True}) if escrow else scenario
    play(scenario, out, as_json=as_json, stay=context.info_name == "up")
