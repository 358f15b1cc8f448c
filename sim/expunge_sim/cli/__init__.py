"""The `expunge` command.

Exit codes: 0 all as expected, 1 a check failed, 2 bad usage or input, 3 a certificate could not be checked
for revocation.
"""

import os
import sys
from importlib.metadata import version
from typing import Annotated

# gRPC's own log lines would only confuse, and it reads this when it is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import typer

from expunge.errors import ExpungeError, InputError, Reason
from expunge_sim.cli import (
    attacks,
    bench,
    conformance,
    deployment,
    evidence,
    operations,
    poison,
    rights,
    runs,
)
from expunge_sim.stage import printable

app = typer.Typer(
    help="Erase a person from trained models after the raw data is gone, and have an auditor check it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (runs, rights, operations, poison, evidence, attacks, conformance, bench, deployment):
    for command in module.app.registered_commands:
        command.rich_help_panel = module.TITLE
    app.add_typer(module.app)

_USAGE = (Reason.BAD_INPUT, Reason.TOO_LARGE, Reason.NOT_FOUND, Reason.ALREADY_EXISTS)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"expunge {version('expunge')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except ExpungeError as error:
        bad_input = isinstance(error, InputError) or error.reason in _USAGE
        print(
            printable(f"{'error' if bad_input or error.transient else 'refused'}: {error}"), file=sys.stderr
        )
        sys.exit(2 if bad_input else 1)
    except OSError as error:
        print(printable(f"error: {error.filename or 'a file'}: {error.strerror or error}"), file=sys.stderr)
        sys.exit(2)
