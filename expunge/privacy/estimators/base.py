"""What the private estimators share: public classes and bounds, subjects, and the source of noise."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.models.capabilities import privacy_of
from expunge.models.estimators.base import KindClassifier, KindEstimator
from expunge.models.fitted import Fitted
from expunge.models.kind import Kind, Rows, State
from expunge.models.training import train
from expunge.privacy import noise
from expunge.privacy.bounds import Bounds, edges, scaled
from expunge.privacy.kind import CentrallyPrivate
from expunge.privacy.subjects import subject_numbers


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
            self._settle(self._hold(kind, state))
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
