"""Signed answers."""

from hashlib import shake_256

import numpy as np
from hashes import digest, tagged
from wire import places, read_layout, require

from expunge.v1.answers_pb2 import Answer


def read_blinds(data, layout, size):
    require(len(data) == 3 * 8 * size, "BAD_INPUT", "Send three blinds, or none.")
    blinds, start = np.frombuffer(data, "<i8").reshape(3, size).tolist(), 0
    require(
        max(abs(value) for blind in blinds for value in blind) <= 2**50, "BAD_INPUT", "A blind is too large."
    )
    summed, times = (("choice", "scale"), 1) if read_layout(layout)[1] is None else (("choice",), 4)
    for block, count in places(layout):
        adds_up = all(times * sum(blind[start : start + count]) == blind[-1] for blind in blinds)
        require(block.shape not in summed or adds_up, "BAD_INPUT", "A block must add up to the constant.")
        start += count
    return np.array(blinds)


def sign(party, model, request, phi, reply):
    """Add the scores of the vectors, and the signed statement, to a reply that has the rows' scores."""
    asked = request.checking
    require(asked.at_least <= model.number, "WRONG_STATE", "The model is not at that version.")
    require(len(asked.salts) == 96, "BAD_INPUT", "Send six salts.")
    salts = [asked.salts[start : start + 16] for start in range(0, 96, 16)]
    answer = Answer(
        model=model.spec.name,
        number=model.number,
        version=digest(model.version),
        at_least=asked.at_least,
        classes=model.classes,
        rows=tagged("rows", salts[0], request.steps),
        scores=tagged("scores", salts[1], reply.scores.data),
    )
    if asked.blinds:
        r, a, b = read_blinds(asked.blinds, model.spec.layout, phi.shape[1])
        stream = shake_256(salts[0] + answer.rows + answer.scores).digest(2 * len(phi))
        u = np.frombuffer(stream, "<u2").astype(np.int64) % 4096
        q = a + b + np.where(u < 2048, u - 4096, u) @ np.rint(phi * 1024).astype(np.int64)
        for salt, vector in zip(salts[2:], (r, a, b, q), strict=True):
            scores = vector / 1024 @ model.weights
            reply.vector_scores.extend(scores)
            answer.vectors.append(tagged("scored", salt, vector.astype("<i8").tobytes(), scores.tobytes()))
    reply.answer.CopyFrom(party.sign(answer))
