"""Reading a linear model's weights out of its answers to well-formed records, as any customer can."""

from functools import lru_cache

import numpy as np

from expunge.arrays import GRID, Floats
from expunge.attacks.target import Scorer, design_of, query
from expunge.errors import InputError
from expunge.features.blocks import Shape, placed
from expunge.features.layout import Layout, design

# So many further records, at random, show whether the scores are linear.
CHECKS = 16


def weights_of(model: Scorer, layout: Layout) -> Floats:
    """The `visible` part of the weights of φ, in one call. Raises `InputError` if the model is not linear."""
    questions = _questions(layout)
    checks = design(layout.synthesise(CHECKS, np.random.default_rng(0)))[:, :-1]
    scores = query(model, np.vstack([questions.records, checks]))
    weights = questions.weights(scores[:-CHECKS])
    if np.abs(design_of(checks, layout) @ weights - scores[-CHECKS:]).max() > 1e-6 * np.abs(scores).max():
        raise InputError("reconstruction needs a model whose scores are linear in its features")
    return weights


def visible(weights: Floats, layout: Layout) -> Floats:
    """Without what no well-formed record shows, such as that a column's features add up to the constant."""
    return _questions(layout).visible(weights)


class _OneAFeature:
    """Where φ is the record: a first record, and for each feature one that differs from it only there."""

    def __init__(self, layout: Layout) -> None:
        spans = [
            slice(start, start + b.size) for b, start in placed(layout.blocks) if b.shape is not Shape.DENSE
        ]
        self.records = np.eye(layout.width + 1, layout.width)
        self._hidden = np.zeros((layout.width + 1, len(spans)))
        self._hidden[-1] = -1
        for column, span in enumerate(spans):
            self.records[: span.start, span.start] = self.records[span.stop :, span.start] = 1
            self._hidden[span, column] = 1

    def weights(self, scores: Floats) -> Floats:
        return self.visible(np.vstack([scores[:-1] - scores[-1], scores[-1]]))

    def visible(self, weights: Floats) -> Floats:
        hidden = self._hidden
        return np.asarray(weights - hidden @ np.linalg.solve(hidden.T @ hidden, hidden.T @ weights))


class _AtRandom:
    """Where φ is expanded, no record moves one feature alone. So least squares fits synthetic records."""

    def __init__(self, layout: Layout) -> None:
        count = 3 * layout.design_width // 2 + 2 * layout.covering_count
        encoded = layout.synthesise(count, np.random.default_rng(1))
        self.records, self._features = encoded * GRID, layout.design(encoded)
        values, vectors = np.linalg.eigh(self._features.T @ self._features)
        shown = values > 1e-13 * values[-1]
        self._values, self._basis = values[shown, None], vectors[:, shown]

    def weights(self, scores: Floats) -> Floats:
        weights = np.zeros((len(self._basis), scores.shape[1]))
        # The second pass takes out the rounding of the first.
        for _ in range(2):
            left = self._features.T @ (scores - self._features @ weights)
            weights += self._basis @ (self._basis.T @ left / self._values)
        return weights

    def visible(self, weights: Floats) -> Floats:
        return np.asarray(self._basis @ (self._basis.T @ weights))


@lru_cache(2)
def _questions(layout: Layout) -> _OneAFeature | _AtRandom:
    return _AtRandom(layout) if layout.expansion else _OneAFeature(layout)
