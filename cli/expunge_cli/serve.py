"""`expunge serve`: one party of a deployment."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Literal

import typer

from expunge.runtime.keys.host import check_folder
from expunge.runtime.server import Server
from expunge.runtime.server import serve as serve_until_stopped
from expunge.vocabulary import Role
from expunge_operator.output import printable


def serve(
    role: Literal["controller", "processor", "auditor"],
    config: Annotated[Path, typer.Option(metavar="FILE", help="The party.toml in the party's folder.")],
) -> None:
    check_folder(config, Role(role))
    party = resolve_name(f"expunge_{role}.service:open_party")(config)
    server = Server(party, resolve_name(f"expunge_{role}.service:{role.title()}")(party))
    said = printable(f"The {role} {party.name} is serving on {party.config.listen}.")
    serve_until_stopped(server, lambda: print(said, file=sys.stderr, flush=True))
    party.close()
    # Calls that outlived their grace period are cut off, as in a crash.
    os._exit(0)
