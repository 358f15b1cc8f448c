"""Reading a linear model's weights out of its answers to well-formed records, as any customer can."""

import numpy as np

from expunge.arrays import Floats
from expunge.attacks.target import Scorer, query, with_constant
from expunge.errors import InputError
from expunge.features.layout import Layout, Shape, design

# So many further records, at random, show whether the scores are linear.
CHECKS = 16


def weights_of(model: Scorer, layout: Layout) -> Floats:
    """The `visible` part of the weights, by a query a feature. Raises `InputError` if it is not linear."""
    base, records = np.zeros(layout.width), np.eye(layout.width)
    for span in _summed(layout):
        base[span.start] = 1
        records[: span.start, span.start] = records[span.stop :, span.start] = 1
    checks = design(layout.synthesise(CHECKS, np.random.default_rng(0)))[:, :-1]
    scores = query(model, np.vstack([records, base, checks]))
    weights = scores[: layout.width + 1].copy()
    weights[:-1] -= weights[-1]
    if np.abs(with_constant(checks) @ weights - scores[-CHECKS:]).max() > 1e-6 * np.abs(scores).max():
        raise InputError("reconstruction needs a model whose scores are linear in its features")
    return visible(weights, layout)


def visible(weights: Floats, layout: Layout) -> Floats:
    """Without what no well-formed record shows, since a column's features always add up to the constant."""
    hidden = np.zeros((layout.width + 1, len(spans := _summed(layout))))
    hidden[-1] = -1
    for column, span in enumerate(spans):
        hidden[span, column] = 1
    return np.asarray(weights - hidden @ np.linalg.solve(hidden.T @ hidden, hidden.T @ weights))


def _summed(layout: Layout) -> list[slice]:
    ends = np.cumsum([block.size for block in layout.blocks]).tolist()
    placed = zip(layout.blocks, ends, strict=True)
    return [slice(end - block.size, end) for block, end in placed if block.shape is not Shape.DENSE]
