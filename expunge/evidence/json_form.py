"""A message in protobuf's JSON form, which the library reads and writes slowly, in Python.

Most of a certificate is its findings and keys, and certificates that are made together have the same ones.
So each message in a list is converted by itself, and the latest are remembered.
"""

import json
from functools import lru_cache
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.json_format import MessageToDict, Parse, ParseDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from expunge.protocol.messages import M

_LISTS = ("findings", "parties")
_REMEMBERED = 256


def to_dict(message: Message) -> dict[str, Any]:
    """As `MessageToDict`. The caller must not change what is in its lists."""
    rest, lists = type(message)(), {name: getattr(message, name) for name in _LISTS}
    rest.CopyFrom(message)
    for name in _LISTS:
        rest.ClearField(name)
    converted = MessageToDict(rest) | {
        name: [_as_dict(each.DESCRIPTOR, each.SerializeToString()) for each in own]
        for name, own in lists.items()
    }
    return {field.json_name: converted[field.json_name] for field, _ in message.ListFields()}


def from_dict(fields: dict[str, Any], message_type: type[M]) -> M:
    """As `ParseDict`. Raises `ParseError`."""
    lists = {name: own for name in _LISTS if _lists_objects(own := fields.get(name))}
    message = ParseDict({name: value for name, value in fields.items() if name not in lists}, message_type())
    for name, own in lists.items():
        for each in own or ():
            item = getattr(message, name).add()
            item.MergeFromString(_as_bytes(item.DESCRIPTOR, json.dumps(each)))
    return message


def _lists_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


@lru_cache(_REMEMBERED)
def _as_dict(descriptor: Descriptor, data: bytes) -> dict[str, Any]:
    return MessageToDict(GetMessageClass(descriptor).FromString(data))


@lru_cache(_REMEMBERED)
def _as_bytes(descriptor: Descriptor, text: str) -> bytes:
    return Parse(text, GetMessageClass(descriptor)()).SerializeToString()
