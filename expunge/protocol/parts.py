"""Counting a message's parts before it is parsed. An empty part takes two bytes to send and sixty to hold."""

from typing import Any

from google.protobuf.message import Message

from expunge import limits
from expunge.errors import InputError, Reason

_VARINT, _LENGTH = 0, 2
_FIXED = {1: 8, 5: 4}


def check_parts(message_type: type[Message], data: bytes) -> None:
    """Refuse bytes that would parse into far more memory than they take. Malformed ones raise LookupError."""
    if len(data) <= 2 * limits.MESSAGE_PARTS:
        return
    descriptor: Any = message_type.DESCRIPTOR
    inside, place, parts = [(descriptor, len(data))], 0, 0
    while place < len(data):
        while place >= inside[-1][1]:
            inside.pop()
        parts += 1
        if parts > limits.MESSAGE_PARTS + place // limits.BYTES_A_PART:
            raise InputError(f"a {descriptor.name} message has too many parts", Reason.TOO_LARGE)
        tag, place = _varint(data, place)
        if tag & 7 == _VARINT:
            _, place = _varint(data, place)
        elif tag & 7 != _LENGTH:
            place += _FIXED[tag & 7]
        else:
            size, place = _varint(data, place)
            field = inside[-1][0].fields_by_number.get(min(tag >> 3, 1 << 29))
            if field and field.message_type:
                inside.append((field.message_type, place + size))
            else:
                place += size


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[start + count] & 0x7F) << 7 * count
        if data[start + count] < 0x80:
            return value, start + count + 1
    raise IndexError
