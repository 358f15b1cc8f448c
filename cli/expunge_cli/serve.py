"""`expunge serve`: one party of a deployment, or its gateway."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Literal

import typer

from expunge.errors import InputError, Reason
from expunge.runtime.keys.host import check_folder
from expunge.runtime.party_folder import lock_folder
from expunge.runtime.server import Server
from expunge.runtime.server import serve as serve_until_stopped
from expunge.vocabulary import Role
from expunge_gateway.config import GatewayConfig
from expunge_gateway.folder import CONFIG
from expunge_gateway.listening import listen
from expunge_operator.output import printable


def serve(
    role: Literal["controller", "processor", "auditor", "gateway"],
    config: Annotated[Path, typer.Option(metavar="FILE", help="The folder's party.toml or gateway.toml.")],
) -> None:
    if role == "gateway":
        _serve_gateway(config)
        return
    check_folder(config, Role(role))
    party = resolve_name(f"expunge_{role}.service:open_party")(config)
    server = Server(party, resolve_name(f"expunge_{role}.service:{role.title()}")(party))
    said = printable(f"The {role} {party.name} is serving on {party.config.listen}.")
    serve_until_stopped(server, lambda: print(said, file=sys.stderr, flush=True))
    party.close()
    # Calls that outlived their grace period are cut off, as in a crash.
    os._exit(0)


def _serve_gateway(config: Path) -> None:
    if not config.is_file():
        raise InputError(f"{config} is not a file; give the {CONFIG} in a gateway's folder", Reason.NOT_FOUND)
    settings = GatewayConfig.load(config)
    said = printable(f"The gateway is serving at {settings.base_url}.")
    with lock_folder(config.parent), listen(settings) as listener:
        # FastAPI is slow to load, and no party needs it.
        serve_gateway = resolve_name("expunge_gateway.server:serve")
        serve_gateway(config, listener, lambda: print(said, file=sys.stderr, flush=True))
