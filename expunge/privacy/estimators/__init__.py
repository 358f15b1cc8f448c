"""scikit-learn estimators for the private kinds.

Each needs its `classes` and `bounds` stated, because reading either from the data would leak outside ε.
Each draws secure noise, unless `random_state` asks for a repeatable experiment that protects nobody.
`privacy_` is then None. scikit-learn's ensembles, such as `BaggingClassifier`, always set `random_state`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, softmax

from expunge.arrays import Arrays, Floats
from expunge.features.layout import Layout
from expunge.models.estimators.base import KindClassifier, KindClusterer
from expunge.privacy.central.backbone import PrivateBackbone
from expunge.privacy.central.objective import PrivateLogistic
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.sgd import Descent, PrivateSGD
from expunge.privacy.central.starts import PrivateKMeans, PrivateNewton
from expunge.privacy.estimators.base import PrivateClassifier, PrivateEstimator, WhollyPrivateClassifier
from expunge.privacy.local.kind import LocalTree
from expunge.privacy.moments import PrivateMoments


@dataclass(kw_only=True, repr=False, eq=False)
class _DescentClassifier(PrivateClassifier):
    delta: float = Descent.delta
    rate: float = Descent.rate
    steps: int = Descent.steps
    clip: float = Descent.clip
    learning_rate: float = Descent.learning_rate


class _SoftmaxClassifier(WhollyPrivateClassifier):
    def predict_proba(self, X: ArrayLike) -> Floats:
        return softmax(self._ordered(self._scores(X)), axis=1)


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateLogisticClassifier(_SoftmaxClassifier):
    """Logistic regression by objective perturbation, with δ = 0."""

    kind = PrivateLogistic

    l2: float = PrivateLogistic.l2


@dataclass(kw_only=True, repr=False, eq=False)
class PrivateSGDClassifier(_DescentClassifier, _SoftmaxClassifier):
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

    def predict_proba(self, X: ArrayLike) -> Floats:
        return softmax(log_expit(self._ordered(self._scores(X))), axis=1)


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

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self._ordered(self._scores(X))

    def _given(self) -> Arrays:
        return LocalTree().given_for(self.layout) | {"labels": np.array(float(len(self.classes)))}
