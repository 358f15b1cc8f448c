"""The answer to a seal's challenge, from a state that was rebuilt without its holder."""

import numpy as np

from expunge.arrays import Floats
from expunge.evidence.commitments import commit_state
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.v1 import Array, SealAnswer, SealChallenge


def answer_challenge(challenge: SealChallenge, shown: State, scores: Floats) -> SealAnswer:
    """`shown` is the part of the rebuilt state that a holder shows, and `scores` are those of the probes."""
    answer = SealAnswer(
        classes=shown.classes,
        scores=wire.pack_array(scores),
        commitment=commit_state(challenge.salt, shown) if challenge.salt else b"",
        shapes={name: Array(shape=array.shape) for name, array in shown.arrays.items()},
    )
    for name, direction in wire.unpack_arrays(challenge.directions).items():
        matrix = np.atleast_2d(shown.arrays.get(name, np.zeros(0)))
        if name in shown.arrays and direction.shape[:1] == matrix.shape[-1:]:
            answer.products[name].CopyFrom(wire.pack_array(matrix @ direction))
    return answer
