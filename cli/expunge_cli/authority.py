"""`expunge ca`: the certificate authority of a deployment."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.runtime.keys.bundles import KeyRequest, fingerprint
from expunge.runtime.keys.identity import certificate_pem
from expunge.runtime.keys.issuing import PUBLIC_BUNDLE, create_authority, open_authority
from expunge_operator.output import console, line, table

app = typer.Typer(help="Issue, rotate and revoke a deployment's certificates.", no_args_is_help=True)

Home = Annotated[Path, typer.Argument(metavar="CA", help="The authority's folder.")]
RequestFiles = Annotated[list[Path], typer.Argument(metavar="REQUEST...", help="From `expunge keys`.")]
Lifetime = Annotated[int, typer.Option(min=1, max=3_650, help="How long the TLS certificates last.")]


@app.command()
def init(home: Home) -> None:
    """Create an authority in a new folder."""
    pem = certificate_pem(create_authority(home).certificate).decode()
    line(console(), f"Created the authority in {home}. Its fingerprint is {fingerprint(pem)}.")


@app.command()
def issue(home: Home, requests: RequestFiles, days: Lifetime = 365) -> None:
    """Certify new hosts. The answer to NAME.toml is written beside it, as NAME.bundle.toml."""
    _certify(home, requests, days, rotation=False)


@app.command()
def rotate(home: Home, requests: RequestFiles, days: Lifetime = 365) -> None:
    """Certify known hosts' new keys. Their old ones stay valid until they are revoked."""
    _certify(home, requests, days, rotation=True)


def _certify(home: Path, paths: list[Path], days: int, *, rotation: bool) -> None:
    with open_authority(home) as issuer:
        issues = [issuer.issue(KeyRequest.load(path), rotation=rotation, days=days) for path in paths]
    out = console()
    for path, made in zip(paths, issues, strict=True):
        (answer := path.with_suffix(".bundle.toml")).write_text(issuer.bundle(made).toml(), encoding="utf-8")
        request = made.request
        where = f" at {request.address}" if request.address else ""
        line(out, f"Certified the {request.role} {request.name}{where}, {request.fingerprint}: {answer}")
    if any(made.request.address for made in issues):
        line(out, f"Any host that is already running needs {home / PUBLIC_BUNDLE} first.")


@app.command()
def revoke(
    home: Home,
    name: str,
    superseded: Annotated[bool, typer.Option("--superseded", help="Spare its newest keys.")] = False,
    stolen: Annotated[bool, typer.Option("--stolen", help="Also disown all that the keys signed.")] = False,
) -> None:
    """Revoke a host's TLS certificates. What it signed still verifies, unless its keys were stolen."""
    with open_authority(home) as issuer:
        count = issuer.revoke(name, superseded=superseded, stolen=stolen)
    done = f"Revoked {count} generation{'s' * (count != 1)} of the keys of {name}."
    line(console(), f"{done} It takes effect on each host that installs {home / PUBLIC_BUNDLE}.")


@app.command("list")
def show(home: Home) -> None:
    """Show every generation of every host's keys."""
    with open_authority(home) as issuer:
        rows = [
            (
                name,
                made.request.role,
                number,
                min(c.not_valid_after_utc for c in made.parsed()).date(),
                made.state,
            )
            for name in dict.fromkeys(made.request.name for made in issuer.issues)
            for number, made in enumerate(issuer.generations(name))
        ]
    table(console(), ("Name", "Role", "Generation", "Expires", "State"), rows)
