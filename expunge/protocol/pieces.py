"""A serialised State as pieces that share its arrays' memory.

Protobuf copies a large array several times over, which would take a third of an erasure's time.
"""

import numpy as np

from expunge.models.kind import State
from expunge.v1 import data_pb2

Pieces = list[bytes | memoryview]


def embed(field: int, pieces: Pieces) -> Pieces:
    """These pieces as one length-delimited field, whose number is below 16."""
    header, size = bytearray([field << 3 | 2]), sum(map(len, pieces))
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return [bytes([*header, size]), *pieces]


def state_pieces(state: State) -> Pieces:
    pieces: Pieces = [data_pb2.State(classes=state.classes).SerializeToString()]
    for name, array in state.arrays.items():
        data = np.ascontiguousarray(array, dtype="<f8").reshape(-1).view(np.uint8).data
        shape = data_pb2.Array(shape=array.shape).SerializeToString()
        value = [shape, *embed(data_pb2.Array.DATA_FIELD_NUMBER, [data])]
        pieces += embed(data_pb2.State.ARRAYS_FIELD_NUMBER, [*embed(1, [name.encode()]), *embed(2, value)])
    return pieces
