"""The only code that reads or writes protobuf's bytes by hand, in two places where the library costs too
much.

`check_parts` bounds memory: the library parses 16 MiB of empty fields into 700 MiB, and a stream may be 320
MiB. `state_pieces` stores a state without copying it. For the 10 MB of an exact model of Fashion-MNIST that
takes 7 ms against the library's 25, twice in an erasure of about 170 ms. For one array at the limit of 4,096
features it takes 0.1 s and 4 MiB, against 0.7 s and 390 MiB.
"""

from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from expunge import limits
from expunge.errors import InputError, Reason
from expunge.v1 import data_pb2

if TYPE_CHECKING:
    from expunge.models.kind import State

Pieces = list[bytes | memoryview]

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


def embed(field: int, pieces: Pieces) -> Pieces:
    """These pieces as one length-delimited field, whose number is below 16."""
    header, size = bytearray([field << 3 | _LENGTH]), sum(map(len, pieces))
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return [bytes([*header, size]), *pieces]


def state_pieces(state: "State") -> Pieces:
    """A serialised `State` message, in pieces that share the memory of the state's arrays."""
    pieces: Pieces = [data_pb2.State(classes=state.classes).SerializeToString()]
    for name, array in state.arrays.items():
        data = array.astype("<f8", order="C", copy=False).reshape(-1).view("u1").data
        shape = data_pb2.Array(shape=array.shape).SerializeToString()
        value = [shape, *embed(data_pb2.Array.DATA_FIELD_NUMBER, [data])]
        pieces += embed(data_pb2.State.ARRAYS_FIELD_NUMBER, [*embed(1, [name.encode()]), *embed(2, value)])
    return pieces
