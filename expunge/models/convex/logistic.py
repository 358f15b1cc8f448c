"""Logistic loss. Two classes share one column of θ; more have a column each, under a softmax."""

import numpy as np
from scipy.special import softmax

from expunge.arrays import Floats
from expunge.models.convex import Convex


class Logistic(Convex):
    """Logistic regression, which forgets approximately."""

    name = "logistic"

    def slopes(self, scores: Floats, targets: Floats) -> Floats:
        # For the true class, p − 1 is minus the other classes' probabilities, which keeps small values.
        others = softmax(scores, axis=1) * (1 - targets)
        return np.asarray(others - targets * others.sum(axis=1, keepdims=True))

    def _curvature(
        self, features: Floats, scores: Floats, targets: Floats, columns: int
    ) -> tuple[Floats, Floats]:
        p, width = softmax(scores, axis=1), features.shape[1]
        own = p * (p @ (1 - np.eye(p.shape[1])))
        hessian = np.empty((columns, width, columns, width))
        for a in range(columns):
            for b in range(a, columns):
                scaled = features * np.sqrt(own[:, a] if a == b else p[:, a] * p[:, b])[:, None]
                hessian[a, :, b] = hessian[b, :, a] = scaled.T @ scaled * (1 if a == b else -1)
        return hessian.reshape(columns * width, -1), np.asarray(own[:, :columns].sum())

    def _columns(self, classes: int) -> int:
        return 1 if classes == 2 else classes

    def _mixing(self, classes: int) -> Floats:
        """The columns add up to zero, so unless the rest are centred, their sum is the one that has gone."""
        return np.eye(classes) - 1 / classes
