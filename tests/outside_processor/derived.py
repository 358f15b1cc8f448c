"""How a derived model gets its weights from its source: by copying, or by distilling."""

from hashlib import shake_256

import numpy as np
from model import Model
from wire import ONE, features, from_array, read_layout, require, width

from expunge.v1.data_pb2 import State
from expunge.v1.processor_pb2 import PredictRequest


def copied(party, spec, signed_order):
    source = party.call_bulk(spec.source_holder, "Copy", signed_order, State)
    name = "head.student" if "head.student" in source.arrays else "head.weights"
    weights = from_array(source.arrays[name])
    fits = weights.shape == (width(spec.layout) + 1, len(source.classes))
    require(fits, "BAD_INPUT", "The source's weights have the wrong shape.")
    return Model(spec, "serving", list(source.classes), weights, name)


def distilled(party, spec):
    rows = transfer_set(spec.layout)
    batches = (rows[at : at + 1024].tobytes() for at in range(0, len(rows), 1024))
    answers = [
        party.call(spec.source_holder, "Predict", PredictRequest(model=spec.source, steps=steps))
        for steps in batches
    ]
    scores = np.vstack([from_array(answer.scores) for answer in answers])
    phi = features(rows.tobytes(), spec.layout)
    penalty = 0.1 * np.eye(phi.shape[1])
    if read_layout(spec.layout)[1] is not None:
        penalty[-1, -1] = 0
    weights = np.linalg.solve(phi.T @ phi + penalty, phi.T @ scores)
    return Model(spec, "serving", list(answers[0].classes), weights, "head.student")


def transfer_set(layout):
    count, (blocks, _) = 4 * width(layout) + 64, read_layout(layout)
    size = sum(block.size for block in blocks)
    stream = shake_256(b"expunge/v1/transfer").digest(4 * size * count)
    numbers = np.frombuffer(stream, "<u4").reshape(-1, size)
    parts = np.split(numbers, np.cumsum([block.size for block in blocks])[:-1], axis=1)
    return np.hstack([block_steps(*pair) for pair in zip(blocks, parts, strict=True)]).astype("<i2")


def block_steps(block, numbers):
    if block.shape == "dense":
        return numbers % (ONE + 1)
    steps = np.zeros(numbers.shape, int)
    for row, drawn in zip(steps, numbers.tolist(), strict=True):
        place = drawn[0] % block.size
        row[place] = ONE
        if block.shape == "scale" and place < block.size - 2:
            moved = drawn[1] % ONE
            row[place : place + 2] = ONE - moved, moved
    return steps
