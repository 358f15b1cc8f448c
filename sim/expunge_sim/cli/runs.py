"""Commands that make, run, watch and stop a simulation."""

import os
from contextlib import nullcontext, suppress
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer
from rich.console import Console

from expunge import wire
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.catalogue import KINDS
from expunge.vocabulary import Audit, ModelState
from expunge_sim import harness
from expunge_sim.cli.session import AsJson, Folder, Settings, assignments, attached, emit
from expunge_sim.client import Client
from expunge_sim.damage import inspect
from expunge_sim.data.tables import read_table
from expunge_sim.fleet import pid_in, stop_parties
from expunge_sim.folder import RunFolder
from expunge_sim.population import populate
from expunge_sim.remote import RemoteFleet
from expunge_sim.report import live
from expunge_sim.report.page import NAME as REPORT
from expunge_sim.report.record import read_result
from expunge_sim.results import Json, Results, damage_in
from expunge_sim.scenario import Scenario
from expunge_sim.scenarios import built_in, resolve
from expunge_sim.stage import console
from expunge_sim.summary import line, summarise, table

TITLE = "Simulations"
app = typer.Typer()

# How long `status` and `down` wait for another command before they go on without the latest result.
WAIT_SECONDS = 10
SHOWN_DAMAGE = 20

Source = Annotated[str, typer.Argument(help="A scenario file, a built-in scenario's name, or a data file.")]
Out = Annotated[Path, typer.Option(help="A new or empty folder for the run.")]
Label = Annotated[str | None, typer.Option(help="The column to predict.")]
Subject = Annotated[
    str | None, typer.Option(help="The column that says whose a row is. Default: its number.")
]
Erase = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="A subject to erase. Repeat it for more.")
]
Seed = Annotated[int | None, typer.Option(min=0, help="Decides the hold-out, the sites and random events.")]
Model = Annotated[
    str | None, typer.Option(metavar="KIND", help=f"One of {', '.join(KINDS)}. Default: exact.")
]
Audited = Annotated[
    Audit | None, typer.Option(case_sensitive=False, help="Parameter or loss snapshots. Default: q1.")
]


Read = Annotated[
    list[str] | None,
    typer.Option(metavar="OPTION=VALUE", help="How to read an ambiguous file, such as decimal=,"),
]
Filters = Annotated[int | None, typer.Option(min=1, help="Images: random convolutional filters, not pixels.")]


def play(scenario: Scenario, out: Path, *, as_json: bool, stay: bool = False) -> None:
    to = console(quiet=as_json)
    with harness.running(scenario, out, to=to) as stage, live.serving(out) if stay else nullcontext() as keep:
        _show_view(to, out)
        result = harness.play(stage)
        summarise(to, result, out)
        line(to, f"\nOpen {out / REPORT} in a browser for the whole story.")
        line(to, f"Everything is in {out}: result.json, the certificates, and each party's folder.")
        for unmet in stage.unmet:
            line(to, f"Not as expected: {unmet}.")
        if keep:
            stage.client.fleet.detach()
            keep()
            result["live_view"] = _show_view(to, out)
            line(to, f"The parties are still running. Stop them with: expunge down {quote(str(out))}")
    emit(as_json, result)
    raise typer.Exit(1 if stage.unmet else 0)


def _show_view(to: Console, folder: Path) -> str | None:
    if address := live.address(folder):
        line(to, f"Watch it live, from this machine only: {address}")
    return address


@app.command()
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


@app.command()
def scenarios(as_json: AsJson = False) -> None:
    """List the built-in scenarios."""
    titles = {name: Scenario.read(path).title for name, path in built_in().items()}
    table(console(quiet=as_json), ("Name", "What it shows"), titles.items())
    emit(
        as_json,
        [{"name": name, "title": title, "path": str(built_in()[name])} for name, title in titles.items()],
    )


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A table, or a set of images.")],
    label: Label = None,
    subject: Subject = None,
    out: Annotated[Path, typer.Option(help="The scenario file to write.")] = Path("scenario.toml"),
    model: Model = None,
    audit: Audited = None,
    read: Read = None,
    filters: Filters = None,
) -> None:
    """Draft a scenario, with a public schema, from a data file."""
    if out.exists():
        raise InputError(
            f"{out} exists, and is never overwritten; choose another --out", Reason.ALREADY_EXISTS
        )
    if out.suffix.lower() != ".toml" or data.suffix.lower() == ".toml":
        raise InputError("init reads a data file, and writes a scenario whose name ends in .toml")
    chosen = {"label": label, "subject": subject, "read": assignments(read) or None, "filters": filters}
    scenario = resolve(str(data.absolute()), chosen, kind=model, audit=audit)
    population, to, values = populate(scenario), console(), scenario.model_dump(by_alias=True)
    values |= {"schema": population.schema, "events": [{"do": "erase", "random": 1}]}
    values["data"]["path"] = os.path.relpath(data.resolve(), out.resolve().parent)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(Scenario.parse(values, str(data)).toml())
    line(to, f"{len(population.table.records):,} records of {len(population.rows):,} subjects.")
    line(
        to,
        "\n  ".join(["This schema will be public:", *population.schema.describe(), *population.omissions()]),
    )
    line(to, f"Wrote {out}. Run it with: expunge run {quote(str(out))} --out run")


def run(
    context: typer.Context,
    source: Source,
    out: Out,
    label: Label = None,
    subject: Subject = None,
    erase: Erase = None,
    seed: Seed = None,
    model: Model = None,
    audit: Audited = None,
    settings: Settings = None,
    test: Annotated[
        Path | None, typer.Option(help="Measure accuracy on this file. Default: on 20% held out.")
    ] = None,
    read: Read = None,
    filters: Filters = None,
    as_json: AsJson = False,
) -> None:
    data: dict[str, object] = {
        "label": label,
        "subject": subject,
        "read": assignments(read) or None,
        "filters": filters,
    }
    data["test"] = test and test.resolve()
    scenario = resolve(
        source, data, erase=erase or (), seed=seed, kind=model, audit=audit, settings=assignments(settings)
    )
    play(scenario, out, as_json=as_json, stay=context.info_name == "up")


app.command("run", help="Train, seal, delete the data, erase, audit and certify, then stop.")(run)
app.command("up", help="The same as run, but leave the parties running, and serve the report live.")(run)


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show the parties, models and requests, and name each damaged file."""
    with Client(folder) as client:
        _show_status(client, as_json)


def _current_result(client: Client, to: Console) -> Json:
    """If it cannot be brought up to date, the last one, with the reason."""
    folder, why = client.folder, "The controller is not running"
    folder.subjects.patience = WAIT_SECONDS
    try:
        inspect(folder)
        if client.fleet.running(folder.directory.controller.name):
            return Results(client).write(inspect=True)
    except (ExpungeError, OSError) as error:
        why = f"The result could not be brought up to date: {error}"
    if not (result := read_result(folder.path)):
        path = folder.path / "result.json"
        found = [f"{path} is damaged"] * path.exists() + [f"{p} {text}" for p, text in folder.damage.items()]
        raise InputError("; ".join([f"{why[0].lower()}{why[1:]}, and there is no result to show", *found]))
    line(to, f"{why}. This is how things last stood.")
    return result | {"damage": damage_in(folder), "stale": why}


def _trouble(trouble: Json) -> str:
    waiting = "A model is waiting on this." if trouble["blocking"] else "Nothing waits on it now."
    return f"{trouble['party']}, {trouble['noticed']}: {trouble['text'].rstrip('.')}. {waiting}"


def _show_status(client: Client, as_json: bool) -> None:
    to, folder = console(quiet=as_json), client.folder.path
    pids = {name: client.fleet.pid(name) for name in client.fleet.names}
    running = {name: client.fleet.running(name) for name in pids}
    result = _current_result(client, to)
    result["parties"] = [party | {"running": running[party["name"]]} for party in result["parties"]]
    words = {True: "running", False: "no answer" if client.folder.deployed else "stopped"}
    table(
        to,
        ("Party", "Role", "Process"),
        ((p["name"], p["role"], pids[p["name"]] or words[p["running"]]) for p in result["parties"]),
    )
    summarise(to, result, folder)
    if troubles := result.get("troubles"):
        line(to, "\n  ".join(["\nDamage and restores at the parties:", *map(_trouble, troubles)]))
    if found := [f"{folder / each['path']} {each['text']}." for each in result["damage"]]:
        more = [f"And {len(found) - SHOWN_DAMAGE:,} more, which --json lists."] * (len(found) > SHOWN_DAMAGE)
        line(to, "\n  ".join(["\nDamaged files:", *found[:SHOWN_DAMAGE], *more]))
    result["live_view"] = _show_view(to, folder)
    emit(as_json, result)


@app.command()
def predict(
    folder: Folder,
    data: Annotated[Path, typer.Argument(help="Records with the columns that the model was trained on.")],
    model: Annotated[str | None, typer.Option(help="Default: the first that is serving.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask a served model about each record of a file, as a customer would. Prints one answer a line."""
    with attached(folder, as_json=as_json, changes=False) as stage:
        client = stage.client
        serving = [m.spec.name for m in client.register().models if m.state == ModelState.SERVING]
        if not (name := model or next(iter(serving), None)):
            raise InputError("no model is being served")
        records = read_table(data, label=None, options=client.folder.scenario.data.read)
        classes, scores = client.predict(name, records.encode(client.folder.schema))
        answers = wire.unpack_kind(client.model(name).spec).predictions(classes, scores)
    line(stage.out, "\n".join(answers))
    emit(as_json, {"model": name, "classes": classes, "predictions": answers, "scores": scores.tolist()})


Parties = Annotated[list[str] | None, typer.Argument(metavar="[PARTY]...", help="Default: all of them.")]


@app.command()
def start(
    folder: Folder,
    parties: Parties = None,
    honest: Annotated[
        bool, typer.Option("--honest", help="Repair them: restart them without their cheats.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Start stopped parties again. They resume where they were."""
    with Client(folder) as client:
        try:
            for name in (parties or client.fleet.names) if honest else ():
                client.fleet.repair(name)
            client.fleet.start(*parties or ())
        finally:
            client.fleet.detach()
        with live.serving(folder) as keep:
            keep()
        if client.fleet.pid(client.folder.directory.controller.name):
            client.settle()
        _show_status(client, as_json)


@app.command()
def down(folder: Folder, parties: Parties = None, as_json: AsJson = False) -> None:
    """Stop the parties, and with the last of them the live view. Their folders stay."""
    run = RunFolder.open(folder)
    if run.deployed:
        RemoteFleet(run).stop()
    # Only the parties' own folders are needed, so that no damage elsewhere can keep them running.
    names = {home: home.name for home in run.homes()}
    with suppress(ExpungeError, OSError):
        names = {run.party(entry.name): entry.name for entry in run.directory.parties}
    for name in parties or ():
        if run.party(name) not in names:
            message = f"there is no party called {name!r}; there are {', '.join(names.values())}"
            raise InputError(message, Reason.NOT_FOUND)
    homes = [home for home in map(run.party, parties) if home.is_dir()] if parties else run.homes()
    running = [name for home, name in names.items() if home in homes and pid_in(home) is not None]
    try:
        run.subjects.patience = WAIT_SECONDS
        with Client(run) as client:
            if run.directory.controller.name in running:
                Results(client).write()
    except (ExpungeError, OSError) as error:
        line(console(stderr=True), f"The result could not be brought up to date: {error}.")
    finally:
        stop_parties(homes)
        if not any(map(pid_in, run.homes())):
            live.stop(folder)
    line(console(quiet=as_json), f"Stopped {', '.join(running)}." if running else "Nothing was running.")
    emit(as_json, {"stopped": running})
