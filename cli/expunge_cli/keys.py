"""`expunge keys`: one host's keys, which never leave it."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError, Reason
from expunge.runtime.config import CONFIG, split_address
from expunge.runtime.keys import host as host_keys
from expunge.runtime.keys.bundles import Bundle, KeyRequest, fingerprint
from expunge.runtime.keys.identity import PARTY_ROLES
from expunge.runtime.keys.issuing import TRUST, trust_file
from expunge.runtime.storage.databases import parse_url
from expunge.runtime.storage.files import write_secret
from expunge.vocabulary import Role, check_name
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.output import console, line
from expunge_operator.party_settings import party_config
from expunge_operator.plan import Plan

app = typer.Typer(help="Make, rotate and install one host's keys.", no_args_is_help=True)

HostFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder from `expunge keys create`.")]
AddressOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where the others reach a party.")
]


@app.command()
def create(
    role: Role,
    name: str,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    address: AddressOption = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Default: the address.")] = None,
    database: Annotated[str | None, typer.Option(metavar="URL", help="PostgreSQL. Default: SQLite.")] = None,
    scenario: Annotated[Path | None, typer.Option(help="The controller and the operator need it.")] = None,
) -> None:
    """Make a host's folder, with its settings, its keys and a request for the authority."""
    check_name(name)
    OperatorFolder.check_free(out)
    plan, home, config = Plan.read(scenario).for_deployment() if scenario else None, out, None
    if role in PARTY_ROLES:
        if address is None:
            raise InputError(f"the {role} needs --address, at which the others will reach it")
        split_address(address)
        if database:
            parse_url(database)
        config = party_config(role, plan, name=name, listen=listen or address, database=database)
    elif address or listen or database:
        raise InputError(f"the {role} is a client, and has no --address, --listen or --database")
    elif role is Role.OPERATOR:
        if plan is None or plan.features is None:
            raise InputError("the operator needs --scenario, with a schema; `expunge init` drafts one")
        home = OperatorFolder.lay_out(out, plan, kits=not plan.escrow).harness
        if not plan.escrow:
            line(
                console(), f"The scenario says escrow = false, so {out} will hold everyone's id and records."
            )
    request = host_keys.make_keys(home, role, name, address, new_envelope=True)
    if config:
        write_secret(home / CONFIG, config.toml().encode())
    _announce(home, request)


@app.command()
def rotate(
    folder: HostFolder,
    address: AddressOption = None,
    envelope: Annotated[
        bool,
        typer.Option("--envelope", help="Also replace the envelope key, losing all that is encrypted to it."),
    ] = False,
) -> None:
    """Make new keys and a request for them. The old keys serve until the answer is installed."""
    home = _home(folder)
    last = KeyRequest.load(home / host_keys.REQUEST)
    _announce(
        home, host_keys.make_keys(home, last.role, last.name, address or last.address, new_envelope=envelope)
    )


@app.command()
def install(folder: HostFolder, bundle: Path) -> None:
    """Take up a bundle from the authority. A running party needs no restart."""
    given = Bundle.load(bundle)
    directory = host_keys.install(_home(folder), given)
    (folder / TRUST).write_bytes(trust_file(directory))
    what = f"{'new certificates and ' * bool(given.certificates)}directory {directory.serial}"
    line(console(), f"Installed {what}, from the authority {fingerprint(given.authority)}.")


def _home(folder: Path) -> Path:
    for home in (folder, OperatorFolder(folder).harness):
        if (home / host_keys.REQUEST).is_file():
            return home
    raise InputError(f"{folder} is not a host's folder; `expunge keys create` makes one", Reason.NOT_FOUND)


def _announce(home: Path, request: KeyRequest) -> None:
    line(
        console(),
        f"Send {home / host_keys.REQUEST} to the authority. Its fingerprint is {request.fingerprint}.",
    )
