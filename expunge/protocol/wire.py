"""Between protocol messages and arrays. Whatever is unpacked came from someone else, and is checked."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from expunge import limits
from expunge.arrays import Arrays, Encoded, Floats
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.models.catalogue import KINDS, kind_named
from expunge.models.cohort import SubjectRecords
from expunge.models.imported import described
from expunge.models.imports import KindUnavailable, is_import_path
from expunge.models.kind import Kind, Rows, State
from expunge.models.settings import Setting
from expunge.protocol.messages import M as M
from expunge.protocol.messages import decode as decode
from expunge.protocol.messages import pack_time as pack_time
from expunge.protocol.messages import unpack_time as unpack_time
from expunge.v1 import data_pb2, statements_pb2
from expunge.vocabulary import parse

# The shape of a last block that is no column, and says how a model expands the others.
_EXPANSION = "expansion"


def pack_array(array: Floats) -> data_pb2.Array:
    return data_pb2.Array(shape=array.shape, data=array.astype("<f8", copy=False).tobytes())


def unpack_array(message: data_pb2.Array) -> Floats:
    shape, data = tuple(message.shape), message.data
    if len(shape) > limits.ARRAY_DIMENSIONS or max(shape, default=0) * 8 > limits.STREAM_BYTES:
        raise InputError("an array has too many dimensions, or one that is too long", Reason.TOO_LARGE)
    if math.prod(shape) * 8 != len(data) or math.prod(filter(None, shape)) * 8 > limits.STREAM_BYTES:
        raise InputError("an array's shape does not fit its data")
    array = np.frombuffer(data, dtype="<f8").reshape(shape)
    if not np.isfinite(array).all():
        raise InputError("an array holds NaN or an infinity")
    return array


def unpack_draws(message: data_pb2.Array) -> Floats:
    """A release's draws. An array that is not set means that there are none."""
    return unpack_array(message).ravel() if message.shape else np.zeros(0)


def pack_arrays(arrays: Arrays) -> dict[str, data_pb2.Array]:
    return {name: pack_array(array) for name, array in arrays.items()}


def unpack_arrays(messages: Mapping[str, data_pb2.Array]) -> Arrays:
    return {name: unpack_array(message) for name, message in messages.items()}


def pack_state(state: State, into: data_pb2.State | None = None) -> data_pb2.State:
    """Filling a field of another message in place saves copying what may be a large state."""
    message = data_pb2.State() if into is None else into
    message.classes.extend(state.classes)
    for name, array in state.arrays.items():
        message.arrays[name].shape.extend(array.shape)
        message.arrays[name].data = array.astype("<f8", copy=False).tobytes()
    return message


def unpack_state(message: data_pb2.State) -> State:
    return State(tuple(message.classes), unpack_arrays(message.arrays))


def pack_layout(layout: Layout) -> list[data_pb2.Block]:
    blocks = [data_pb2.Block(shape=block.shape, size=block.size) for block in layout.blocks]
    if expansion := layout.expansion:
        blocks.append(data_pb2.Block(shape=_EXPANSION, size=expansion.crosses, seed=expansion.seed))
    return blocks


def unpack_layout(blocks: Iterable[data_pb2.Block]) -> Layout:
    return _layout(tuple((block.shape, block.size, block.seed) for block in blocks))


@lru_cache(16)
def _layout(blocks: tuple[tuple[str, int, int], ...]) -> Layout:
    """Each version of a model has the same layout, which keeps what it has worked out."""
    listed, expansion = list(blocks), None
    if listed and listed[-1][0] == _EXPANSION:
        expansion = Expansion(*listed.pop()[1:])
    return Layout(tuple(Block(parse(Shape, shape), size) for shape, size, _ in listed), expansion)


def pack_encoded(encoded: Encoded) -> bytes:
    return encoded.astype("<i2", copy=False).tobytes()


def unpack_encoded(data: bytes, layout: Layout) -> Encoded:
    if len(data) % (2 * layout.width):
        raise InputError(f"a record must have {layout.width} features")
    encoded = np.frombuffer(data, dtype="<i2").reshape(-1, layout.width)
    layout.check(encoded)
    return encoded


def join_records(parts: Sequence[data_pb2.Records]) -> data_pb2.Records:
    labels = [label for part in parts for label in part.labels]
    return data_pb2.Records(steps=b"".join(part.steps for part in parts), labels=labels)


def unpack_rows(records: data_pb2.Records, layout: Layout) -> Rows:
    encoded = unpack_encoded(records.steps, layout)
    if len(encoded) != len(records.labels):
        raise InputError("each record must have one label")
    return Rows(layout.design(encoded), np.array(records.labels, dtype=np.str_))


def unpack_subjects(subjects: Sequence[data_pb2.Records], layout: Layout) -> SubjectRecords:
    """Whole subjects' records, given each one's."""
    records, owned = join_records(subjects), np.array([len(each.labels) for each in subjects], np.int64)
    return SubjectRecords(unpack_encoded(records.steps, layout), np.array(records.labels, np.str_), owned)


def pack_settings(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """A kind's settings as the fields of a `ModelSpec`. Raises `InputError` for a number that would round."""
    numbers = {name: value for name, value in settings.items() if not isinstance(value, bool | str)}
    for name, value in numbers.items():
        if abs(value) > sys.float_info.max or float(value) != value:
            raise InputError(f"{name} must be a finite number that a double holds exactly")
    texts = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in settings.items()}
    return {"settings": numbers, "text_settings": {name: texts[name] for name in texts.keys() - numbers}}


def requested_kind(spec: statements_pb2.ModelSpec) -> Kind:
    """The kind of a model that is being asked for. Raises `InputError` for a bad name or setting."""
    if not all(map(math.isfinite, spec.settings.values())):
        raise InputError("a model's setting is NaN or an infinity")
    kind = kind_named(spec.kind, {**spec.settings, **spec.text_settings}, spec.classes)
    for name in sorted(spec.text_settings):
        if name in spec.settings or (
            not is_import_path(spec.kind) and type(getattr(kind, name)) in (int, float)
        ):
            raise InputError(f"the setting {name} must be given once, and as text only if it is no number")
    return kind


def unpack_kind(spec: statements_pb2.ModelSpec) -> Kind:
    """The kind of a model that the controller has accepted.

    A missing or different package is no fault of the holder's or a subject's. It raises `UNAVAILABLE`,
    so that callers wait, and no audit passes or fails.
    """
    try:
        return _built_in_kind(spec.SerializeToString()) if spec.kind in KINDS else requested_kind(spec)
    except InputError as error:
        if spec.kind in KINDS and not isinstance(error, KindUnavailable):
            raise
        needs = "installed and allowed" if is_import_path(spec.kind) else "installed"
        message = f"a party needs the package of {spec.name}'s kind {needs}, and a restart: {error}"
        raise ExpungeError(Reason.UNAVAILABLE, message) from None


@lru_cache(256)
def _built_in_kind(spec: bytes) -> Kind:
    return requested_kind(statements_pb2.ModelSpec.FromString(spec))


def described_kind(spec: statements_pb2.ModelSpec) -> Kind:
    """The same for a client, which reads a model's answers and imports no code that a message names."""
    return described(spec.kind, regresses=spec.regresses) if is_import_path(spec.kind) else unpack_kind(spec)
