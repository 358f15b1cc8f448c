"""The options that several commands share, and printing an answer as JSON."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from google.protobuf.message import Message

from expunge.errors import InputError
from expunge.features.choices import ColumnType, column_type
from expunge.vocabulary import Audit
from expunge_operator.output import as_dict

Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="A simulation that is up, or an operator's folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
Purposes = Annotated[
    list[str] | None, typer.Option("--purpose", help="Only this purpose. Repeat it for more.")
]
SettingsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A model setting, such as l2=0.5.")
]
Label = Annotated[str | None, typer.Option(help="The column to predict.")]
SubjectColumn = Annotated[
    str | None, typer.Option(help="The column that says whose a row is. Default: its number.")
]
AuditOption = Annotated[
    Audit | None, typer.Option(case_sensitive=False, help="Parameter or loss snapshots. Default: q1.")
]
Read = Annotated[
    list[str] | None,
    typer.Option(metavar="OPTION=VALUE", help="How to read an ambiguous file, such as decimal=,"),
]
Skip = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave this column out. Repeat it for more.")
]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type", metavar="COLUMN=TYPE", help=f"One of {', '.join(ColumnType)}. Repeat it for more."
    ),
]
Filters = Annotated[int | None, typer.Option(min=1, help="Images: random convolutional filters, not pixels.")]


def assignments(given: list[str] | None) -> dict[str, Any]:
    """The values of a repeated NAME=VALUE option, by name."""
    if not all("=" in text for text in given or ()):
        raise InputError("--set and --read take NAME=VALUE")
    return dict(text.split("=", 1) for text in given or ())


def read_options(given: list[str] | None) -> dict[str, object] | None:
    """The values of --read. The two that are lists take their items between commas."""
    pairs = assignments(given).items()
    return {name: text.split(",") if name in ("columns", "missing") else text for name, text in pairs} or None


def column_types(given: list[str] | None) -> dict[str, ColumnType] | None:
    """The values of --type, by column. A column's name may have = in it."""
    pairs = [text.rpartition("=") for text in given or ()]
    if not all(name for name, _, _ in pairs):
        raise InputError(f"--type takes COLUMN=TYPE, with one of {', '.join(ColumnType)}")
    return {name.strip(): column_type(name, chosen) for name, _, chosen in pairs} or None


def emit(as_json: bool, answer: Message | dict[str, Any] | list[Any]) -> None:
    if as_json:
        print(json.dumps(as_dict(answer) if isinstance(answer, Message) else answer, indent=2))
