"""Printing to a terminal, on which users' text stays text, and giving a message as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from rich import box
from rich.console import Console
from rich.table import Table


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """A console on which users' text stays text."""
    return Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Without the characters that would steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def listed(subjects: Sequence[str]) -> str:
    """A few subjects by their ids, or many by their number."""
    if len(subjects) > 4:
        return f"{len(subjects):,} subjects"
    return f"subject{'s' * (len(subjects) > 1)} {', '.join(subjects)}"


def in_words(names: Sequence[str]) -> str:
    """As in "north, south and west"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def table(out: Console, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*(printable(str(cell)) for cell in row))
    out.print()
    out.print(made)


def line(out: Console, text: str = "") -> None:
    out.print(printable(text), soft_wrap=True)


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
