"""Commands that run the parties on hosts of their own."""

import os
import sys
from pathlib import Path
from shlex import quote
from typing import Annotated, Literal

import typer

from expunge.errors import InputError
from expunge.runtime import service
from expunge.runtime.keys import check_folder
from expunge.vocabulary import Role
from expunge_sim import harness, launch
from expunge_sim.cli import authority, keys
from expunge_sim.cli.session import AsJson, attached, emit
from expunge_sim.stage import printable
from expunge_sim.summary import line

TITLE = "Deployment"
app = typer.Typer()
app.add_typer(authority.app, name="ca", rich_help_panel=TITLE)
app.add_typer(keys.app, name="keys", rich_help_panel=TITLE)


@app.command()
def serve(
    role: Literal["controller", "processor", "auditor"],
    config: Annotated[Path, typer.Option(metavar="FILE", help="The party.toml in the party's folder.")],
) -> None:
    """Run one party until SIGTERM or Ctrl-C."""
    check_folder(config, Role(role))
    server = launch.build(Role(role), config)
    party = server.party
    said = printable(f"The {role} {party.name} is serving on {party.config.listen}.")
    service.serve(server, lambda: print(said, file=sys.stderr, flush=True))
    party.close()
    # Calls that outlived their grace period are cut off, as in a crash.
    os._exit(0)


@app.command()
def set_up(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The operator's folder.")],
    as_json: AsJson = False,
) -> None:
    """Enrol, grant, train, seal and delete as the operator's scenario says. Run it again to resume."""
    with attached(folder, as_json=as_json, changes=False) as stage:
        client = stage.client
        if (damage := client.folder.damage.get(path := client.folder.path / "scenario.toml")) is not None:
            raise InputError(f"{path} {damage}; check it, and run set-up again")
        for role, plan in client.folder.scenario.parties():
            if not client.fleet.running(client.folder.directory.named(plan.name, role).name):
                raise InputError(f"{plan.name} does not answer at {client.fleet.entry(plan.name).address}")
        harness.set_up(stage)
        result = stage.results.write(stage.unmet)
    for unmet in stage.unmet:
        line(stage.out, f"Not as expected: {unmet}.")
    line(stage.out, f"Erase someone with: expunge erase {quote(str(folder))} SUBJECT")
    emit(as_json, result)
    raise typer.Exit(bool(stage.unmet))
