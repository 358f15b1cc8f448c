"""Decoding a message, and its times. It imports no arrays, so that a certificate is quick to check."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.timestamp_pb2 import Timestamp

from expunge.errors import InputError
from expunge.protocol.raw import check_parts

M = TypeVar("M", bound=Message)

_YEAR_9000 = 221_845_392_000


def decode(message_type: type[M], data: bytes) -> M:
    """Raises `InputError` unless the bytes are such a message, within the limits."""
    try:
        check_parts(message_type, data)
        return message_type.FromString(data)
    except (DecodeError, LookupError):
        raise InputError(f"these bytes are not a {message_type.__name__} message") from None


def pack_time(seconds: int | None) -> Timestamp | None:
    """From seconds since 1970. None leaves a field unset."""
    return None if seconds is None else Timestamp(seconds=seconds)


def unpack_time(time: Timestamp) -> int | None:
    """Seconds since 1970, or None for a time that is not set."""
    if not 0 <= time.seconds < _YEAR_9000:
        raise InputError("a time must lie between the years 1970 and 9000")
    return time.seconds or None
