"""`expunge keys`: one host's keys, which never leave it."""

from pathlib import Path
from typing import Annotated, Any, Literal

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
from expunge_cli import options
from expunge_cli.options import read_options
from expunge_gateway.config import GatewayConfig
from expunge_gateway.folder import CONFIG as GATEWAY_CONFIG
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.leads import lead_of
from expunge_operator.output import console, line
from expunge_operator.party_settings import lacks_schema, party_config, site_data
from expunge_operator.plan import Plan

app = typer.Typer(help="Make, rotate and install one host's keys.", no_args_is_help=True)

Host = Literal["controller", "processor", "auditor", "operator", "subject", "customer", "gateway"]
HostFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder from `expunge keys create`.")]
AddressOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where the others reach a party.")
]


@app.command()
def create(
    host: Annotated[Host, typer.Argument(metavar="ROLE")],
    name: str,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    address: AddressOption = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Default: the address.")] = None,
    database: Annotated[str | None, typer.Option(metavar="URL", help="PostgreSQL. Default: SQLite.")] = None,
    scenario: Annotated[Path | None, typer.Option(help="The controller and the operator need it.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="A processor's own file, which stays on its host.")
    ] = None,
    label: options.Label = None,
    subject: options.SubjectColumn = None,
    read: options.Read = None,
    system_of_record: Annotated[
        bool, typer.Option("--system-of-record", help="An erasure may take records from that file.")
    ] = False,
    imports: Annotated[
        list[str] | None,
        typer.Option("--allow-import", metavar="MODULE:NAME", help="Let a party run this model's code."),
    ] = None,
    operator: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A gateway needs the operator's folder.")
    ] = None,
) -> None:
    """Make a host's folder, with its settings, its keys and a request for the authority."""
    check_name(name)
    OperatorFolder.check_free(out)
    if host == "gateway":
        others = (address, database, scenario, data, label, subject, read, system_of_record, imports)
        if operator is None or any(others):
            raise InputError("a gateway takes --operator, the operator's folder, and may take --listen")
        _create_gateway(name, out, operator, listen)
        return
    if operator:
        raise InputError("--operator is for a gateway")
    role = Role(host)
    plan, home, config = Plan.read(scenario).for_deployment() if scenario else None, out, None
    chosen = {"path": data and data.resolve(), "label": label, "subject": subject, "read": read_options(read)}
    own = _own_data(role, name, plan, chosen | {"system_of_record": system_of_record})
    if role in PARTY_ROLES:
        if address is None:
            raise InputError(f"the {role} needs --address, at which the others will reach it")
        split_address(address)
        if database:
            parse_url(database)
        own["imports"] = imports or ()
        config = party_config(role, plan, name=name, listen=listen or address, database=database, **own)
        for path in (path for path in (plan.import_paths() if plan else ()) if path not in config.imports):
            advice = f"add it to imports in {out / CONFIG}, if you trust its code"
            line(console(), f"The scenario names {path}, which {name} will not run: {advice}.")
    elif address or listen or database or imports:
        raise InputError(
            f"the {role} is a client, and has no --address, --listen, --database or --allow-import"
        )
    elif role is Role.OPERATOR:
        if plan is None or plan.features is None:
            raise lacks_schema(role, plan)
        for model in plan.all_models():
            lead_of(plan, model)
        kits = not (plan.escrow or plan.custodians)
        home = OperatorFolder.lay_out(out, plan.without_site_files(), kits=kits).harness
        if kits:
            line(
                console(), f"The scenario says escrow = false, so {out} will hold everyone's id and records."
            )
    request = host_keys.make_keys(home, role, name, address, new_envelope=True)
    if config:
        write_secret(home / CONFIG, config.toml().encode())
    _announce(home, request)


def _create_gateway(name: str, out: Path, operator: Path, listen: str | None) -> None:
    """To the services it is one more operator, with its own name and keys."""
    if not OperatorFolder(operator).harness.is_dir():
        raise InputError(f"{operator} is not an operator's folder", Reason.NOT_FOUND)
    given = {"operator": operator.resolve()} | ({"listen": listen} if listen else {})
    config = GatewayConfig.parse(given, "the gateway's settings")
    request = host_keys.make_keys(out, Role.OPERATOR, name, None, new_envelope=True)
    write_secret(out / GATEWAY_CONFIG, config.toml().encode())
    _announce(out, request)


def _own_data(role: Role, name: str, plan: Plan | None, chosen: dict[str, Any]) -> dict[str, Any]:
    """A custodian's `[data]`, from the command line and else from the scenario. Nothing for other hosts."""
    given = {key: value for key, value in chosen.items() if value}
    if role is not Role.PROCESSOR:
        if given:
            raise InputError(
                f"only a processor has a file of its own, so the {role} takes no options for one"
            )
        return {}
    if not (given or (plan and name in plan.custodians)):
        return {}
    values = site_data(plan, name) | given
    for key, option in (("path", "--data, its own file"), ("label", "--label, the column to predict")):
        if key not in values:
            raise InputError(f"as a custodian, {name} needs {option}")
    if not values["path"].exists():
        raise InputError(f"{values['path']} does not exist", Reason.NOT_FOUND)
    return {"data": values}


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
