"""The exact model as the protocol defines it, worked out apart from the code that the services use."""

from collections.abc import Sequence

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.models.kind import State, carry_classes

_ROWS = 8_192


def features_of(encoded: Encoded) -> Floats:
    """φ: each row over 1024, and then a constant 1. If the model expands its records, give those."""
    return np.column_stack([encoded / 1024, np.ones(len(encoded))])


def exact_model(
    encoded: Encoded,
    labels: Sequence[str],
    l2: float = 1.0,
    draws: Floats | None = None,
    offsets: State | None = None,
) -> tuple[State, Floats]:
    """The sums over these records, in integers, and the weights (Σφφᵀ + λI)⁻¹Σφyᵀ, with any draws' noise.

    A model of text has `offsets`, which are added to the sums. A class that came later has none.
    """
    classes, width = tuple(sorted(set(labels))), encoded.shape[1] + 1
    y = np.array([[label == name for name in classes] for label in labels], dtype=np.int64)
    gram, moments = np.zeros((width, width), np.int64), np.zeros((width, len(classes)), np.int64)
    # Doubles are far quicker than integers, and the sums of so few rows are exact in them.
    for start in range(0, len(encoded), _ROWS):
        s = features_of(encoded[start : start + _ROWS]) * 1024
        gram += (s.T @ s).astype(np.int64)
        moments += (s.T @ y[start : start + _ROWS]).astype(np.int64)
    lower, marks = np.tril_indices(len(gram)), {}
    if offsets:
        gram[lower] += offsets.arrays["gram"].astype(np.int64)
        gram.T[lower] = gram[lower]
        moments += (offsets.arrays["moments"] @ carry_classes(offsets.classes, classes)).astype(np.int64)
        marks = {"text_noise": np.asarray(offsets.arrays["text_noise"])}
    sums = {"gram": gram[lower], "moments": moments, "counts": y.sum(axis=0)} | marks
    hessian = gram / 1024**2 + l2 * np.eye(len(gram))
    weights = np.linalg.solve(hessian, moments / 1024).astype(np.float64)
    if draws is not None and draws.size == weights.size:
        weights += noise_term(hessian, draws)
    return State(classes, {name: array.astype(np.float64) for name, array in sums.items()}), weights


def noise_term(hessian: Floats, draws: Floats) -> Floats:
    """What a release adds to the weights: L⁻ᵀZ, where H = LLᵀ and Z is the draws, row by row."""
    matrix = draws.reshape(len(hessian), -1) if draws.size else np.zeros((len(hessian), 1))
    return np.linalg.solve(np.linalg.cholesky(hessian).T, matrix).astype(np.float64)
