import numpy as np

from expunge.models.kind import State
from expunge.protocol import wire
from expunge.protocol.raw import state_pieces
from expunge.v1 import data_pb2


def test_the_pieces_are_what_protobuf_would_write():
    shapes = [(), (0, 3), (1,), (15,), (16,), (2048,), (300, 7)]
    arrays = {f"é{shape}": np.asarray(np.random.default_rng(0).random(shape)).T for shape in shapes}
    state = State(("a", "ß"), arrays)
    assert data_pb2.State.FromString(b"".join(state_pieces(state))) == wire.pack_state(state)
