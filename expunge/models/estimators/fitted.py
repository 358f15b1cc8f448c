"""An estimator's model, held in memory and ready to predict or to forget."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.linalg import LinAlgError, blas, cholesky, lapack, solve_triangular

from expunge.arrays import Floats
from expunge.models.calibration import Calibration
from expunge.models.capabilities import changed
from expunge.models.kind import Kind, Rows, State
from expunge.models.releases import calibration_of
from expunge.models.summation import triangles
from expunge.models.summation.exact import Exact

# With more records than this share of the features, solving again is quicker.
LARGEST_BATCH = 1 / 32
# A record of leverage h can multiply the inverse's rounding error by 1/(1 − h)². When these add up to
# the limit, the inverse and the weights are worked out again from the sums.
GROWTH_LIMIT = 2_000.0


class Fitted:
    """A state with its weights. A change returns the model to use next, or raises and does nothing."""

    def __init__(self, kind: Kind, state: State) -> None:
        self.kind = kind
        self.classes = state.classes
        self.weights = kind.weights(state)
        self.frozen = kind.frozen(state)
        self._state = state

    @property
    def state(self) -> State:
        return self._state

    @property
    def counts(self) -> Floats:
        """The records of each class, for a kind that counts them."""
        return self._state.arrays["counts"]

    @cached_property
    def calibration(self) -> Calibration:
        """From the state alone, and only when it is asked for, since it solves the model again."""
        state = self.kind.prepared(self.state)
        return calibration_of(self.kind, state, self.kind.weights(state), np.zeros(0)) or Calibration()

    def scores(self, features: Floats) -> Floats:
        return self.kind.scores(self.frozen, self.weights, features)

    def forget(self, rows: Rows) -> "Fitted | None":
        """The model without these records, or None if it must be retired."""
        return self.changed_by([rows])

    def changed_by(self, batches: Iterable[Rows], *, joining: bool = False) -> "Fitted | None":
        """A new model, after each batch in turn has left or joined, or None if it must be retired."""
        state = self.state
        for rows in batches:
            state = changed(self.kind, state, rows, joining=joining)
        return None if self.kind.must_retire(state) else type(self)(self.kind, state)


class Downdated(Fitted):
    """Erases a few records from a squared-loss model in O(d²) each, in place.

    It holds its own copy of the Gram matrix, and the same triangle of the inverse Hessian, which follows
    the sums by Woodbury's identity. Every update is applied at once: a queued update or a stale inverse
    would be the erased record itself.
    """

    kind: Exact

    def __init__(self, kind: Exact, state: State) -> None:
        super().__init__(kind, state)
        self._state = State(state.classes, {name: a for name, a in state.arrays.items() if name != "gram"})
        self._gram = state.arrays["gram"].copy()
        factor = kind.factorise(self._gram)
        self._inverse = triangles.pack(lapack.dpotri(factor.T)[0].T)
        self._growth = 0.0

    def __reduce__(self) -> tuple[type["Downdated"], tuple[Exact, State]]:
        """A copy is made from the sums alone."""
        return type(self), (self.kind, self.state)

    @property
    def state(self) -> State:
        return State(self.classes, {"gram": self._gram.copy()} | self._state.arrays)

    def forget(self, rows: Rows) -> Fitted | None:
        if len(rows.labels) <= LARGEST_BATCH * len(self.weights) and self._downdate(rows):
            return self
        return super().forget(rows)

    def _downdate(self, rows: Rows) -> bool:
        """Apply an ordinary erasure. Anything else, a refusal included, is left untouched for the kind."""
        kind, width = self.kind, len(self.weights)
        encoded = kind.encode(rows.features)
        left = {
            name: self._state.arrays[name] - a
            for name, a in kind.label_sums(encoded, rows, self.classes).items()
        }
        if (left["counts"] <= 0).any() or (
            np.square(encoded).sum(axis=0) > triangles.diagonal(self._gram)
        ).any():
            return False
        features = encoded * kind.grid
        pulls = np.stack([blas.dspmv(width, 1.0, self._inverse, row) for row in features])
        try:
            root = cholesky(np.eye(len(encoded)) - pulls @ features.T, lower=True, check_finite=False)
        except LinAlgError:
            return False
        growth = self._growth + float((root.diagonal() ** -4).sum())
        if not growth < GROWTH_LIMIT:
            return False
        slopes = kind.slopes(features @ self.weights, kind.targets(rows, self.classes))
        scaled = solve_triangular(root, np.hstack([pulls, slopes]), lower=True, check_finite=False)
        for pull in scaled[:, :width]:
            self._inverse = blas.dspr(width, 1.0, pull, self._inverse, overwrite_ap=1)
        for row in encoded:
            self._gram = blas.dspr(width, -1.0, row, self._gram, overwrite_ap=1)
        self.weights = self.weights + scaled[:, :width].T @ scaled[:, width:]
        self._state, self._growth = State(self.classes, left), growth
        vars(self).pop("calibration", None)
        return True
