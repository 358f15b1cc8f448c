"""scikit-learn estimators for the kinds that minimise a risk."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from expunge.arrays import GRID, Arrays
from expunge.errors import InputError
from expunge.models.convex.hinge import Hinge
from expunge.models.convex.logistic import Logistic
from expunge.models.estimators.base import KindEstimator, KindRegressor, LinearClassifier, SummedEstimator
from expunge.models.estimators.fitted import Downdated, Fitted
from expunge.models.kind import Kind, State
from expunge.models.summation.exact import Exact
from expunge.models.summation.least_squares import LeastSquaresSvm, Ridge
from expunge.models.summation.newton import NewtonStep


@dataclass(repr=False, eq=False)
class PenalisedEstimator(KindEstimator):
    """A linear model whose risk has the penalty (λ/2)‖θ‖², where λ is `l2`."""

    l2: float = 1.0
    fit_intercept: bool = True


@dataclass(repr=False, eq=False)
class SquaredLossEstimator(PenalisedEstimator, SummedEstimator):
    """An estimator of a kind that is built on the Gram matrix, which it keeps ready for quick erasures."""

    _: KW_ONLY
    grid: float = GRID

    def _hold(self, kind: Kind, state: State) -> Fitted:
        return Downdated(kind, state) if isinstance(kind, Exact) else Fitted(kind, state)


@dataclass(repr=False, eq=False)
class ExactClassifier(LinearClassifier, SquaredLossEstimator):
    """Squared loss on one-hot labels. After `forget` it is the model that never saw those records.

    Features are rounded to multiples of `grid`, and the intercept is regularised like any other weight.
    """

    kind = Exact


@dataclass(repr=False, eq=False)
class LeastSquaresSVC(LinearClassifier, SquaredLossEstimator):
    """A linear least-squares SVM, each class against the rest. It forgets exactly."""

    kind = LeastSquaresSvm
    _contrast = 0.5


@dataclass(repr=False, eq=False)
class RidgeRegressor(KindRegressor, SquaredLossEstimator):
    """Ridge regression that forgets exactly. With `free_intercept`, the intercept is not penalised."""

    kind = Ridge

    _: KW_ONLY
    free_intercept: bool = False

    def _kind(self) -> Kind:
        if self.free_intercept and not self.fit_intercept:
            raise InputError("free_intercept needs fit_intercept")
        return super()._kind()


@dataclass(repr=False, eq=False)
class NewtonLogisticClassifier(LinearClassifier, PenalisedEstimator, SummedEstimator):
    """Logistic regression by one Newton step from `start`, which forgets exactly.

    `start` has a row a class, or one row for two classes, and the intercept last. It is zero by default.
    No erasure changes it, so with a given one `guarantee_` is `partial`.
    """

    kind = NewtonStep
    _contrast = 0.5

    _: KW_ONLY
    start: ArrayLike | None = None
    grid: float = GRID

    def _given(self) -> Arrays:
        if self.start is None:
            return {}
        start = np.atleast_2d(np.asarray(self.start, dtype=np.float64)).T
        if len(self.classes_) == 2 and start.shape[1] == 1:
            start = np.hstack([-start, start])
        if start.shape[1] != len(self.classes_):
            raise InputError(f"start has {start.shape[1]} rows, and there are {len(self.classes_)} classes")
        return {"start": start[:, np.argsort(self._name(self.classes_, learn=False))]}


@dataclass(repr=False, eq=False)
class LogisticClassifier(LinearClassifier, PenalisedEstimator):
    """Logistic regression that forgets approximately, and is retired when its drift passes the budget."""

    kind = Logistic

    _: KW_ONLY
    drift_budget: float = 0.1


@dataclass(repr=False, eq=False)
class SmoothHingeSVC(LinearClassifier, PenalisedEstimator):
    """A linear SVM that forgets approximately, and is retired when its drift passes the budget."""

    kind = Hinge
    _contrast = 0.5

    _: KW_ONLY
    smoothing: float = 0.5
    drift_budget: float = 0.1
