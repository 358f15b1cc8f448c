"""What both ends of a call agree on: typed errors, and bulk messages as streams of chunks."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import cast

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.v1 import Chunk

DOMAIN = "expunge"
CHUNK_BYTES = limits.MIB
NO_TURN = "another large message is arriving; try again"

_CODES = {
    grpc.StatusCode.INVALID_ARGUMENT: (
        Reason.BAD_INPUT,
        Reason.BAD_SIGNATURE,
        Reason.BAD_ENVELOPE,
        Reason.RECORDS_MISMATCH,
    ),
    grpc.StatusCode.RESOURCE_EXHAUSTED: (Reason.TOO_LARGE, Reason.RATE_LIMITED),
    grpc.StatusCode.NOT_FOUND: (Reason.NOT_FOUND,),
    grpc.StatusCode.ALREADY_EXISTS: (Reason.ALREADY_EXISTS,),
    grpc.StatusCode.PERMISSION_DENIED: (Reason.WRONG_ROLE, Reason.NOT_AUTHORISED),
    grpc.StatusCode.UNAVAILABLE: (Reason.UNAVAILABLE,),
    grpc.StatusCode.INTERNAL: (Reason.INTERNAL,),
    grpc.StatusCode.DATA_LOSS: (Reason.DAMAGED,),
}


def code_of(reason: Reason) -> grpc.StatusCode:
    return next((code for code, rs in _CODES.items() if reason in rs), grpc.StatusCode.FAILED_PRECONDITION)


def status_of(error: ExpungeError) -> grpc.Status:
    """An error as gRPC sends it: a status code, a message, and a `google.rpc.ErrorInfo` with the reason."""
    status = status_pb2.Status(code=code_of(error.reason).value[0], message=error.message[:500])
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason.name, domain=DOMAIN))
    return rpc_status.to_status(status)


def reason_name(error: grpc.RpcError) -> str | None:
    """The reason in a failed call's details. None if they are absent, malformed, or not of our domain."""
    info = error_details_pb2.ErrorInfo()
    with suppress(DecodeError, ValueError):
        status = rpc_status.from_call(cast(grpc.Call, error))
        if status and any(detail.Unpack(info) for detail in status.details) and info.domain == DOMAIN:
            return str(info.reason)
    return None


def unpack_error(error: grpc.RpcError, party: str) -> ExpungeError:
    """A failed call to `party` as an error. Without a known reason, it goes by gRPC's status code."""
    if reason := Reason.__members__.get(reason_name(error) or ""):
        return ExpungeError(reason, (error.details() or "")[:500])
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return ExpungeError(Reason.TOO_LARGE, f"a message to or from {party} is over the size limit")
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return ExpungeError(Reason.NOT_ALLOWED, f"{party} does not offer this call")
    return ExpungeError(Reason.UNAVAILABLE, f"{party} cannot be reached")


def split(message: Message) -> Iterator[Chunk]:
    """A message of any size, as a stream of chunks."""
    data = message.SerializeToString()
    return (Chunk(data=data[start : start + CHUNK_BYTES]) for start in range(0, len(data), CHUNK_BYTES))


def gather(chunks: Iterable[Chunk], turn: "threading.Lock | None" = None) -> bytes:
    """Join a stream's chunks. Calls that share a `turn` go past `MESSAGE_BYTES` one at a time."""
    pieces: list[bytes] = []
    size = 0
    with ExitStack() as stack:
        # A refusal's traceback would keep the pieces alive until the next garbage collection.
        stack.callback(pieces.clear)
        for chunk in chunks:
            pieces.append(chunk.data)
            # An empty chunk counts too, so that a stream of them ends.
            size += max(len(pieces[-1]), 1024)
            if turn and size > limits.MESSAGE_BYTES:
                if not turn.acquire(timeout=1):
                    raise ExpungeError(Reason.RATE_LIMITED, NO_TURN)
                stack.callback(turn.release)
                turn = None
            if size > limits.STREAM_BYTES:
                message = f"a bulk message is over the limit of {limits.STREAM_BYTES // limits.MIB} MiB"
                raise ExpungeError(Reason.TOO_LARGE, message)
        return b"".join(pieces)
