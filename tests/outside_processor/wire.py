"""Refusals, bulk messages, arrays and records, as they travel."""

import math

import grpc
import numpy as np
from expansion import expand, is_crossed
from google.rpc import error_details_pb2, status_pb2

from expunge.v1.data_pb2 import Array, Chunk

DETAILS = "grpc-status-details-bin"
CHUNK_BYTES = 1 << 20
MOST_BULK_BYTES = 320 << 20
ONE = 1024  # The number of steps in a feature of 1.

CODES = {
    "BAD_INPUT": grpc.StatusCode.INVALID_ARGUMENT,
    "BAD_SIGNATURE": grpc.StatusCode.INVALID_ARGUMENT,
    "BAD_ENVELOPE": grpc.StatusCode.INVALID_ARGUMENT,
    "RECORDS_MISMATCH": grpc.StatusCode.INVALID_ARGUMENT,
    "WRONG_ROLE": grpc.StatusCode.PERMISSION_DENIED,
    "NOT_AUTHORISED": grpc.StatusCode.PERMISSION_DENIED,
    "NOT_FOUND": grpc.StatusCode.NOT_FOUND,
    "ALREADY_EXISTS": grpc.StatusCode.ALREADY_EXISTS,
    "TOO_LARGE": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "RATE_LIMITED": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "UNAVAILABLE": grpc.StatusCode.UNAVAILABLE,
    "INTERNAL": grpc.StatusCode.INTERNAL,
}


class RefusedError(Exception):
    def __init__(self, reason, message):
        super().__init__(message)
        self.reason = reason


def require(condition, reason, message):
    if not condition:
        raise RefusedError(reason, message)


def abort(context, refusal):
    code = CODES.get(refusal.reason, grpc.StatusCode.FAILED_PRECONDITION)
    status = status_pb2.Status(code=code.value[0], message=str(refusal))
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=refusal.reason, domain="expunge"))
    context.set_trailing_metadata([(DETAILS, status.SerializeToString())])
    context.abort(code, str(refusal))


def refusal_in(error):
    """Another party's refusal. A failure with no reason means that it was not reached."""
    trailer = dict(error.trailing_metadata() or ()).get(DETAILS, b"")
    info = error_details_pb2.ErrorInfo(reason="UNAVAILABLE")
    for detail in status_pb2.Status.FromString(trailer).details:
        detail.Unpack(info)
    return RefusedError(info.reason, error.details())


def to_chunks(message):
    data = message.SerializeToString()
    return (Chunk(data=data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES))


def from_chunks(chunks, message_type):
    data = bytearray()
    for chunk in chunks:
        data += chunk.data
        require(len(data) <= MOST_BULK_BYTES, "TOO_LARGE", "A bulk message is at most 320 MiB.")
    return message_type.FromString(bytes(data))


def to_array(values):
    return Array(shape=np.shape(values), data=np.asarray(values, "<f8").tobytes())


def from_array(array):
    require(len(array.data) == 8 * math.prod(array.shape), "BAD_INPUT", "An array does not fit its shape.")
    values = np.frombuffer(array.data, "<f8").reshape(array.shape)
    require(np.isfinite(values).all(), "BAD_INPUT", "An array is not finite.")
    return values


def read_layout(layout):
    """The blocks of a record, and the expansion or None."""
    *blocks, expansion = layout if layout and layout[-1].shape == "expansion" else [*layout, None]
    shapes = {block.shape for block in blocks}
    require(blocks and shapes <= {"choice", "scale", "dense"}, "BAD_INPUT", "The layout has a wrong block.")
    if expansion is not None and expansion.size:
        require(sum(map(is_crossed, blocks)) >= 2, "BAD_INPUT", "Crosses need two columns.")
    return blocks, expansion


def places(layout):
    """Each block of a record, with the number of features that it has in φ."""
    blocks, expansion = read_layout(layout)
    return [(block, block.size - (expansion is not None and block.shape == "scale")) for block in blocks]


def width(layout):
    """d, the number of features in φ before the constant."""
    expansion = read_layout(layout)[1]
    size = sum(size for _, size in places(layout)) + (0 if expansion is None else expansion.size)
    require(size <= 4096, "TOO_LARGE", "The model has too many features.")
    return size


def features(steps, layout):
    """φ, a row a record, from steps that must fit the layout."""
    phi_size, (blocks, expansion) = width(layout), read_layout(layout)
    size = sum(block.size for block in blocks)
    require(size and len(steps) % (2 * size) == 0, "BAD_INPUT", "The records are not whole rows.")
    rows = np.frombuffer(steps, "<i2").reshape(-1, size)
    require(((rows >= 0) & (rows <= ONE)).all(), "BAD_INPUT", "A feature is out of range.")
    start = 0
    for block in blocks:
        own, start = rows[:, start : start + block.size], start + block.size
        if block.shape != "dense":
            require((own.sum(axis=1) == ONE).all(), "BAD_INPUT", "A block does not add up.")
        if block.shape == "choice" and expansion is not None:
            require(not (own % 4).any(), "BAD_INPUT", "A choice is not in multiples of 4.")
    if expansion is not None:
        rows = np.reshape(
            [expand(row, blocks, expansion.size, expansion.seed) for row in rows.tolist()], (-1, phi_size)
        )
    return np.column_stack([rows / ONE, np.ones(len(rows))])


def labelled(records, layout):
    """φ and the labels of a `Records`."""
    phi, labels = features(records.steps, layout), list(records.labels)
    require(len(labels) == len(phi), "BAD_INPUT", "Each record needs one label.")
    require(all(len(label.encode()) <= 256 for label in labels), "TOO_LARGE", "A label is too long.")
    return phi, labels
