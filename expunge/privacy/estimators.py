"""scikit-learn estimators for the private kinds.

Each needs its `classes` and `bounds` stated, because reading either from the data would leak outside ε.
Each draws secure noise, unless `random_state` asks for a repeatable experiment that protects nobody.
`privacy_` is then None. scikit-learn's ensembles, such as `BaggingClassifier`, always set `random_state`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.models.capabilities import privacy_of
from expunge.models.estimators.base import KindClassifier, KindClusterer, KindEstimator
from expunge.models.estimators.fitted import Fitted
from expunge.models.kind import Kind, Rows, State
from expunge.models.training import train
from expunge.privacy import noise
from expunge.privacy.bounds import Bounds, edges, scaled, subject_numbers
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.objective import PrivateLogistic
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.sgd import Descent, PrivateSGD
from expunge.privacy.central.starts import PrivateKMeans, PrivateNewton
from expunge.privacy.kind import CentrallyPrivate
from expunge.privacy.local.kind import LocalTree
from expunge.privacy.moments import PrivateMoments


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateEstimator(KindEstimator):
    """Values outside the bounds are clipped to them, in training, erasure and prediction alike."""

    bounds: Bounds
    epsilon: float = CentrallyPrivate.epsilon
    random_state: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, subjects: ArrayLike | None = None) -> Self:
        """`subjects` names each row's subject. Without it, each row is one."""
        source = noise.source() if self.random_state is None else noise.Seeded(self.random_state)
        with self._all_or_nothing(), noise.drawing_from(source):
            kind = self._kind()
            self._secure = source.secure
            table, column = self._validate(X, y, reset=True)
            self._edges = edges(self.bounds, table.shape[1])
            classes = kind.classes_of(self._public_labels())
            kind = replace(kind, declared=classes)
            numbers = None if subjects is None else subject_numbers(subjects, len(column))
            rows = Rows(self._design(table), self._name(column, learn=False), numbers)
            width, given = rows.features.shape[1], self._given()
            state = train(kind, width, classes, given, lambda sent: kind.summarise(rows, classes, sent))
            self._keep(self._hold(kind, state))
        return self

    @property
    def privacy_(self) -> tuple[float, float] | None:
        """The (ε, δ) that fitting spent, or None if the noise was seeded and so protects nobody."""
        return privacy_of(self.model_.kind) if self._secure else None

    def _public_labels(self) -> list[str]:
        return []

    def _design(self, table: Any) -> Floats:
        features = super()._design(table)
        features[:, :-1] = scaled(features[:, :-1], *self._edges)
        return features


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateClassifier(PrivateEstimator, KindClassifier):
    """`classes` is the public list of labels."""

    classes: ArrayLike

    def _public_labels(self) -> list[str]:
        if np.ndim(self.classes) != 1 or np.unique(self.classes).size < 2:
            raise InputError("classes must list every label that a record may have, and at least two")
        return [str(name) for name in self._name(np.asarray(self.classes), learn=True)]


class WhollyPrivateClassifier(PrivateClassifier):
    """Holds nothing but noisy weights, so the fitted estimator can be published."""

    def forget(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Changes nothing: all that the model holds of anyone is already within (ε, δ)."""
        self.rows(X, y)
        return self

    def _hold(self, kind: Kind, state: State) -> Fitted:
        # With public classes, the exact counts have no use and would be the one thing outside ε.
        return Fitted(kind, State(state.classes, {k: a for k, a in state.arrays.items() if k != "counts"}))


@dataclass(kw_only=True, repr=False, eq=False)
class _DescentClassifier(PrivateClassifier):
    delta: float = Descent.delta
    rate: float = Descent.rate
    steps: int = Descent.steps
    clip: float = Descent.clip
    learning_rate: float = Descent.learning_rate


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateLogisticClassifier(WhollyPrivateClassifier):
    """Logistic regression by objective perturbation, with δ = 0."""

    kind = PrivateLogistic

    l2: float = PrivateLogistic.l2


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateSGDClassifier(_DescentClassifier, WhollyPrivateClassifier):
    """Softmax regression by DP-SGD."""

    kind = PrivateSGD


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateMomentsClassifier(WhollyPrivateClassifier):
    """Least squares from noisy second moments."""

    kind = PrivateMoments

    delta: float = PrivateMoments.delta
    l2: float = PrivateMoments.l2


@dataclass(kw_only=True, repr=False, eq=False)
class PateClassifier(WhollyPrivateClassifier):
    """A student of the `public` records, which teachers label by noisy vote."""

    kind = Pate

    public: ArrayLike
    epsilon: float = Pate.epsilon
    delta: float = Pate.delta
    teachers: int = Pate.teachers
    queries: int = Pate.queries
    answers: int = Pate.answers
    threshold: float = Pate.threshold
    l2: float = Pate.l2

    def _given(self) -> Arrays:
        return {"public": self._design(self._table(self.public, reset=False))}


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateBackboneClassifier(_DescentClassifier):
    """A DP-SGD backbone under an exact head. `forget` takes records out of the head."""

    kind = PrivateBackbone

    epsilon: float = PrivateBackbone.epsilon
    learning_rate: float = PrivateBackbone.learning_rate
    height: int = PrivateBackbone.height
    channels: int = PrivateBackbone.channels
    l2: float = PrivateBackbone.l2


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateNewtonClassifier(_DescentClassifier):
    """One exact logistic Newton step from a DP-SGD start. `forget` takes records out of the step."""

    kind = PrivateNewton

    l2: float = PrivateNewton.l2


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateOneStepKMeans(KindClusterer, PrivateEstimator):
    """One exact step of k-means from private centres. `y` is ignored."""

    kind = PrivateKMeans

    clusters: int = PrivateKMeans.clusters
    delta: float = PrivateKMeans.delta
    iterations: int = PrivateKMeans.iterations
    spread: float = PrivateKMeans.spread

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, subjects: ArrayLike | None = None) -> Self:
        return super().fit(X, (), subjects)

    @property
    def cluster_centers_(self) -> Floats:
        """In the data's own units."""
        low, high = self._edges
        return low + self.model_.weights[:-1].T * (high - low)


@dataclass(kw_only=True, repr=False, eq=False)
class LocalTreeClassifier(KindClassifier):
    """Fits and forgets the reports of `randomise`, and predicts for records. X is encoded rows × GRID."""

    kind = LocalTree

    layout: Layout
    classes: Sequence[str]
    epsilon: float
    depth: int = LocalTree.depth

    def _given(self) -> Arrays:
        return LocalTree().given_for(self.layout) | {"labels": np.array(float(len(self.classes)))}
