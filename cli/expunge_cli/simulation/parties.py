"""Commands that stop and start a simulation's parties, and move their clock."""

from contextlib import suppress
from typing import Annotated

import typer

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.clock import day_of
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.queries import WAIT_SECONDS, show_status
from expunge_cli.session import attached
from expunge_operator.output import console, line
from expunge_sim.client import Client
from expunge_sim.events.operations import AdvanceEvent
from expunge_sim.fleets import gateway
from expunge_sim.fleets.processes import pid_in, stop_parties
from expunge_sim.folder import RunFolder
from expunge_sim.report import live
from expunge_sim.session import RunResults, RunSession

PartyNames = Annotated[
    list[str] | None, typer.Argument(metavar="[PARTY]...", help="Default: all of them, and the gateway.")
]


def _chosen(given: list[str] | None, parties: list[str]) -> tuple[list[str], bool]:
    """The parties that are meant, and whether the gateway is. A party that has its name comes first."""
    if not given:
        return parties, True
    named = [name for name in given if name != gateway.NAME or name in parties]
    return named, named != given


def start(
    folder: Folder,
    parties: PartyNames = None,
    honest: Annotated[
        bool, typer.Option("--honest", help="Repair them: restart them without their cheats.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    session = RunSession.open(folder, console(quiet=as_json))
    with session.client as client:
        fleet = client.fleet
        parties, with_gateway = _chosen(parties, fleet.names)
        try:
            for name in parties if honest else ():
                fleet.repair(name)
            if parties:
                fleet.start(*parties)
        finally:
            fleet.detach()
        if with_gateway:
            gateway.start(folder)
        with live.serving(folder) as keep:
            keep()
        if fleet.pid(client.folder.directory.controller.name):
            client.settle()
        show_status(session, as_json)


def down(folder: Folder, parties: PartyNames = None, as_json: AsJson = False) -> None:
    """Stop the parties, and with the last of them the live view and the gateway. Their folders stay."""
    run = RunFolder.open(folder)
    run.require_simulation()
    # Only the parties' own folders are needed, so that no damage elsewhere can keep them running.
    names = {home: home.name for home in run.homes()}
    with suppress(ExpungeError, OSError):
        names = {run.party(entry.name): entry.name for entry in run.directory.parties}
    named, with_gateway = _chosen(parties, list(names.values()))
    for name in named if parties else ():
        if run.party(name) not in names:
            message = f"there is no party called {name!r}; there are {', '.join(names.values())}"
            raise InputError(message, Reason.NOT_FOUND)
    homes = [home for home in map(run.party, named) if home.is_dir()] if parties else run.homes()
    running = [name for home, name in names.items() if home in homes and pid_in(home) is not None]
    ended = []
    try:
        # It goes first, so that the result has every request that it has passed on.
        ended += [gateway.NAME] * (with_gateway and gateway.stop(folder))
        run.subjects.wait_seconds = WAIT_SECONDS
        with Client(run) as client:
            if run.directory.controller.name in running:
                RunResults(client).write()
    except (ExpungeError, OSError) as error:
        line(console(stderr=True), f"The result could not be brought up to date: {error}.")
    finally:
        stop_parties(homes)
        if not any(map(pid_in, run.homes())):
            live.stop(folder)
            ended += [gateway.NAME] * gateway.stop(folder)
    stopped = ", ".join(running + ended)
    line(console(quiet=as_json), f"Stopped {stopped}." if stopped else "Nothing was running.")
    emit(as_json, {"stopped": running})


def advance(
    folder: Folder, days: Annotated[int, typer.Option(min=0, max=36_500)], as_json: AsJson = False
) -> None:
    with attached(folder, as_json=as_json) as session:
        if not isinstance(session, RunSession):
            raise InputError("a deployment runs on the real time", Reason.NOT_ALLOWED)
        AdvanceEvent(do="advance", days=days).act(session)
        emit(as_json, {"date": day_of(session.client.now())})
