"""The `expunge` command.

Exit codes: 0 all as expected, 1 a check failed, 2 bad usage or input, 3 a certificate could not be checked
for revocation.
"""

import atexit
import gc
import io
import os
import sys
from pkgutil import resolve_name
from typing import Annotated, Any

# gRPC's own log lines would only confuse, and it reads this when it is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import typer
from typer.core import TyperGroup

from expunge.errors import ExpungeError, InputError, Reason

# By the heading under which `--help` lists them: where each command's code is, and what it does.
# A command's own `--help` gives its docstring, if it has more to say.
COMMANDS = {
    "Simulations": {
        "demo": ("simulation.runs:demo", "Three hospitals forget patients. One cheats, and is caught."),
        "scenarios": ("simulation.runs:scenarios", "List the built-in scenarios."),
        "run": ("simulation.runs:run", "Train, delete the data, erase, audit and certify, then stop."),
        "up": ("simulation.runs:run", "The same, but leave the parties running, with a gateway."),
        "start": ("simulation.parties:start", "Start stopped parties again. They resume where they were."),
        "down": ("simulation.parties:down", "Stop the parties."),
        "advance": ("simulation.parties:advance", "Move every party's clock forward."),
    },
    "Subjects' rights": {
        "erase": ("rights:erase", "Erase subjects from every model, and fetch their certificates."),
        "withdraw": ("rights:withdraw", "Withdraw consent."),
        "rectify": (
            "rectify:rectify",
            "Art. 16: replace a subject's records in every model, or add to them.",
        ),
        "consent": ("consent:consent", "Enrol subjects, new or returning, or everyone in a file."),
        "kit": ("kits:kit", "Write a subject's kit, for them to use on their own device."),
        "access": ("rights:access", "Art. 15: a subject's purposes, recipients, models and versions."),
        "export": ("exports:export", "Art. 20: a subject's consents and records, as JSON and CSV."),
        "restrict": ("rights:restrict", "Art. 18: keep a subject out of new training."),
        "hold": ("rights:hold", "Art. 17(3): refuse a subject's erasure for as long as an exemption holds."),
        "lift": ("rights:lift", "End a hold. An erasure that it refused resumes."),
        "extend": ("rights:extend", "Art. 12(3): extend a request's deadline."),
    },
    "Grants and models": {
        "status": ("queries:status", "Show the parties, models and requests, and name each damaged file."),
        "grant": ("operations:grant", "Art. 28: let a processor use the data."),
        "revoke": ("operations:revoke", "End a grant and all below it."),
        "train": ("operations:train", "Train and seal another model."),
        "retrain": ("operations:retrain", "Train a model again, from everyone who still has a basis."),
        "derive": ("operations:derive", "Make a replica, a distilled model, or another copy of a model."),
        "join": ("operations:change", "Add everyone who has consented since to a model, without retraining."),
        "retire": ("operations:change", "Destroy a model and all that derives from it."),
        "reaudit": ("operations:change", "After a repair, send a failed order again and audit it."),
        "recheck": ("operations:recheck", "Have the auditor check every served model."),
        "delete-records": ("operations:delete_records", "Have the controller destroy the raw records."),
        "records": ("operations:records", "Art. 30: show the record of processing."),
        "purge": ("operations:purge", "Find the subjects who harm a model, and erase them."),
    },
    "Customers": {
        "predict": ("answers:predict", "Ask a served model about each record of a file, and check it."),
        "dispute": ("answers:dispute", "Hand a false answer to the auditor, who revokes."),
    },
    "Evidence": {
        "verify": ("verify:verify", "Check certificates, with no service running."),
        "report": ("report:report", "Write the report, and the register of requests as CSV."),
        "log": ("queries:log", "Print the auditor's log, and have each party check it."),
    },
    "Measurement": {
        "compare": (
            "simulation.compare:compare",
            "Compare kinds of model, and their erasures, on your data.",
        ),
        "attack": ("simulation.attacks:attack", "Attack a model before and after an erasure."),
        "conformance": ("simulation.conformance:conformance", "Check a party against the protocol."),
        "bench": ("simulation.bench:app", "Measure accuracy, the audits' power, or speed."),
    },
    "Deployment": {
        "init": ("set_up:init", "Draft a scenario, with a public schema, from data files."),
        "draft": ("drafts:draft", "At a site: draft from its own file, for a schema that all sites share."),
        "merge": ("drafts:merge", "Merge the sites' drafts into one schema."),
        "keys": ("keys:app", "Make, rotate and install one host's keys."),
        "ca": ("authority:app", "Issue, rotate and revoke a deployment's certificates."),
        "serve": ("serve:serve", "Run one party, or the gateway, until SIGTERM or Ctrl-C."),
        "token": ("tokens:app", "Make, list and revoke the gateway's tokens."),
        "set-up": ("set_up:set_up", "Enrol, grant, train, seal and delete, as the scenario says."),
        "drop-kits": ("kits:drop_kits", "Delete every record and id from an operator's folder."),
    },
}
# For these, another process loads the parties' code while this one loads the command's.
_START_PARTIES = ("demo", "run", "up", "start")


class _LazyGroup(TyperGroup):
    """Lists the commands from the table, and imports the code of the one that is called."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _START_PARTIES and "--help" not in args:
            resolve_name("expunge_sim.fleets.forks:load_parties")()
        for place, summary in (panel[args[0]] for panel in COMMANDS.values() if args[0] in panel):
            code, holder = resolve_name(f"{__name__}.{place}"), typer.Typer()
            if isinstance(code, typer.Typer):
                holder.add_typer(code, name=args[0])
            else:
                holder.command(args[0], help=code.__doc__ or summary)(code)
            self.commands.update(typer.main.get_group(holder).commands)
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup,
    help="Erase a person from trained models after the raw data is gone, and have an auditor check it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _panel, _commands in COMMANDS.items():
    for _name, (_, _summary) in _commands.items():
        app.command(_name, help=_summary, rich_help_panel=_panel)(lambda: None)

_USAGE = (Reason.BAD_INPUT, Reason.TOO_LARGE, Reason.NOT_FOUND, Reason.ALREADY_EXISTS)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"expunge {version('expunge')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    # The command's code has been imported by now. It stays to the end, so no collection need look at it.
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _complain(message: str) -> None:
    # Imported at the top, this would hold up `--help`, and the process that loads the parties.
    from expunge_operator.output import printable

    print(printable(message), file=sys.stderr)


def main() -> None:
    """Run the command line, and turn an error into a message and an exit code."""
    # A terminal that cannot show a character gets its escape, and no traceback.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and no garbage, and collections would add a fifth to their time.
    gc.disable()
    try:
        app()
    except ExpungeError as error:
        bad_input = isinstance(error, InputError) or error.reason in _USAGE
        _complain(f"{'error' if bad_input or error.transient else 'refused'}: {error}")
        sys.exit(2 if bad_input else 1)
    except OSError as error:
        _complain(f"error: {error.filename or 'a file'}: {error.strerror or error}")
        sys.exit(2)
    finally:
        # Whoever called this may go on. If not, Python's last collection would only hold up the exit.
        gc.unfreeze()
        gc.enable()
        atexit.register(gc.freeze)
