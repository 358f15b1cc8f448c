"""The exact model as the protocol defines it, worked out apart from the code that the services use."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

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

    Any `offsets`, of text or of crosses, are added to the sums. A class that came later has none.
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
        marks = {name: np.asarray(a) for name, a in offsets.arrays.items() if name.endswith("_noise")}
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


def exact_calibration(state: State, draws: Floats, l2: float = 1.0, sigma: float = 0.35) -> list[float]:
    """The five numbers of an exact model with two classes or more and no text, served with these draws."""
    moments, counts = state.arrays["moments"], state.arrays["counts"]
    (width, k), sigma = moments.shape, sigma if draws.size else 0.0
    gram = np.zeros((width, width))
    gram[np.tril_indices(width)] = state.arrays["gram"] / 1024**2
    gram += np.tril(gram, -1).T
    inverse = np.linalg.inv(gram + l2 * np.eye(width))
    centred = inverse @ (moments - moments.mean(axis=1, keepdims=True)) / 1024
    odd = np.frombuffer(hashlib.shake_256(b"expunge/v1/freedom").digest(16 * width), np.uint8) % 2
    signs = (-1.0) ** odd.reshape(width, 16)
    trace, size = np.trace(signs.T @ inverse @ signs) / 16, float(state.arrays.get("cross_noise", 0))
    raised = l2 + max(0, size * (2 * width**0.5 + 6) - l2 / 2)
    penalty = (l2 + raised - 2 * size**2 * trace) * (centred**2).sum()
    residual = counts.sum() * (1 - 1 / k) - np.trace(centred.T @ gram @ centred) - penalty
    totals = np.array([*counts, residual, width - (raised - size**2 * trace) * trace])
    stream = hashlib.shake_256(b"expunge/v1/calibration" + draws.tobytes() + (1).to_bytes(8))
    uniform = (np.frombuffer(stream.digest(8 * (k + 2)), "<u8") // 2**12 + 0.5) / 2**52
    totals += 15 * sigma * np.sqrt(1 + totals.clip(0) / 100) * ndtri(uniform)
    n = (counts := totals[:k].clip(max(1, 15 * sigma))).sum()
    leverage, impurity = min(max(totals[-1], 1) / n, 0.8), 1 - ((counts / n) ** 2).sum()
    error = (max(totals[-2], 0) + 1 + 7.5 * sigma) / n / (1 - leverage) ** 2
    r2, softness = np.clip(1 - error / impurity, 0, 0.99), np.sqrt(leverage * (error / (k - 1) + sigma**2))
    power = 1 + r2**2 * (1.5 + 3 * softness / (1 - r2) + 8 * impurity**5)
    power += max(0, 1 - 2 * impurity) ** 2 * (1 - r2) * (r2 * (1 - r2) + 8 * softness)
    return [3.0, 1.0, softness, power, max(1 / (n + 2), 1e-4 if sigma else 0)]
