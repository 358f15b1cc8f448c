"""`expunge token`: the gateway's bearer tokens."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.runtime.clock import day_of
from expunge_cli.options import AsJson, emit
from expunge_gateway.folder import gateway_in
from expunge_gateway.tokens import Scope, Tokens
from expunge_operator.output import console, line, table

app = typer.Typer(help="Make, list and revoke the gateway's tokens.", no_args_is_help=True)

GatewayFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A gateway's folder, or a simulation's.")]


@app.command()
def create(
    folder: GatewayFolder,
    name: str,
    scopes: Annotated[list[Scope], typer.Option("--scope", help="What it may do. Repeat it for more.")],
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it. Only its hash is kept, so it cannot be shown again."""
    secret = Tokens(gateway_in(folder)).create(name, scopes)
    line(console(quiet=as_json), secret)
    emit(as_json, {"name": name, "scopes": scopes, "token": secret})


@app.command("list")
def show(folder: GatewayFolder, as_json: AsJson = False) -> None:
    """List the tokens, with those that are revoked."""
    tokens = Tokens(gateway_in(folder)).all()
    rows = [
        (t.name, ", ".join(t.scopes), day_of(t.created), day_of(t.revoked) if t.revoked else "-")
        for t in tokens
    ]
    table(console(quiet=as_json), ("Name", "Scopes", "Made", "Revoked"), rows)
    emit(as_json, [token.model_dump(exclude={"sha256"}) for token in tokens])


@app.command()
def revoke(folder: GatewayFolder, name: str, as_json: AsJson = False) -> None:
    """End a token, and the links that it made. A running gateway refuses its next call."""
    Tokens(gateway_in(folder)).revoke(name)
    line(console(quiet=as_json), f"The token {name} is revoked.")
    emit(as_json, {"revoked": name})
