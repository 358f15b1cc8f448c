"""What the commands on a running simulation share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from expunge.errors import ExpungeError, InputError, Reason
from expunge_sim.client import Client
from expunge_sim.folder import RunFolder
from expunge_sim.results import Results
from expunge_sim.stage import Stage, console
from expunge_sim.summary import line

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a simulation that is up.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
Purposes = Annotated[
    list[str] | None, typer.Option("--purpose", help="Only this purpose. Repeat it for more.")
]


Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A model setting, such as l2=0.5.")
]


def assignments(given: list[str] | None) -> dict[str, Any]:
    """NAME=VALUE options. The two options that are lists take their items between commas."""
    if not all("=" in text for text in given or ()):
        raise InputError("--set and --read take NAME=VALUE")
    pairs = (text.split("=", 1) for text in given or ())
    return {name: value.split(",") if name in ("columns", "missing") else value for name, value in pairs}


@contextmanager
def attached(folder: Path, *, as_json: bool, changes: bool = True) -> Iterator[Stage]:
    """A running simulation. After a command that changes it, its files are brought up to date."""
    with Client(folder) as client, _naming_damage(client.folder):
        if not client.fleet.running((controller := client.folder.directory.controller).name):
            if client.folder.deployed:
                raise ExpungeError(
                    Reason.UNAVAILABLE, f"{controller.name} does not answer at {controller.address}"
                )
            raise InputError(
                f"the controller of {folder} is not running; `expunge start {quote(str(folder))}` starts it"
            )
        stage = Stage(client, Results(client), console(quiet=as_json))
        yield stage
        if changes:
            client.settle()
            stage.results.write()


@contextmanager
def _naming_damage(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    finally:
        for path, text in sorted(folder.damage.items()):
            line(console(stderr=True), f"{path} {text}.")


def as_dict(message: Message) -> dict[str, Any]:
    """The protocol's JSON form, with every field present and counts as numbers."""
    values = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    for field in message.DESCRIPTOR.fields:
        if field.name in values and field.type == field.TYPE_UINT64:
            values[field.name] = getattr(message, field.name)
        elif field.is_repeated and isinstance(values[field.name], list) and field.message_type:
            values[field.name] = [as_dict(item) for item in getattr(message, field.name)]
    return values


def emit(as_json: bool, answer: Message | dict[str, Any] | list[Any]) -> None:
    if as_json:
        print(json.dumps(as_dict(answer) if isinstance(answer, Message) else answer, indent=2))
