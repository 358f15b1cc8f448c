"""The default model as one estimator, which takes a data frame as it comes."""

from collections.abc import Collection, Hashable, Mapping
from copy import copy
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from expunge import limits
from expunge.arrays import Floats
from expunge.errors import InputError, Reason
from expunge.features.cells import fold
from expunge.features.columns import numbers
from expunge.features.drafting.quantities import is_quantity
from expunge.features.frame_drafts import drafted_rows, owners_of
from expunge.features.frames import (
    LazyFeatures,
    as_frame,
    is_name,
    names_of,
    naming_rows,
    plain_texts,
    position_of,
    values_for,
)
from expunge.features.schema import Schema
from expunge.features.transformers import TableEncoder
from expunge.models.estimators.linear import ExactClassifier, RidgeRegressor
from expunge.models.kind import State

Task = Literal["auto", "classification", "regression"]


class TableModel(BaseEstimator):  # type: ignore[misc]
    """Predicts a label from a table, keeps none of the rows, and forgets any of them exactly.

    `fit` drafts a schema unless one is given; `skip`, `types` and `random_state` are `TableEncoder`'s. With
    the `task` "auto", a label that is a quantity gets a regression, and any other gets classes. `l2` is λ.
    `decision_threshold` and `balanced` change a classifier's `predict` alone, and need no new fit.

    Bad input raises `InputError`, and then nothing has changed.
    """

    def __init__(
        self,
        task: Task = "auto",
        *,
        schema: Schema | None = None,
        skip: Collection[Hashable] = (),
        types: Mapping[Hashable, str] | None = None,
        l2: float = 1.0,
        decision_threshold: float | None = None,
        balanced: bool = False,
        random_state: int | None = None,
    ) -> None:
        self.task, self.schema, self.skip, self.types, self.l2 = task, schema, skip, types, l2
        self.decision_threshold, self.balanced, self.random_state = decision_threshold, balanced, random_state

    def fit(self, X: Any, y: Any, subjects: Any = None) -> Self:
        """Train on these rows. `y` and `subjects` are each a column's name, or a value for each row.

        Pass `subjects` if one person has several rows, so that the draft counts people and not rows.
        """
        if self.task not in ("auto", "classification", "regression"):
            raise InputError(f'task must be "auto", "classification" or "regression", not {self.task!r}')
        frame = as_frame(X)
        labels = _labels(frame, y)
        label, table = _without_label(frame, y, labels)
        encoder = TableEncoder(self.schema, self.random_state, skip=self.skip, types=self.types, expand=True)
        task = self.task
        if task == "auto":
            with encoder.randomness():
                task = _task_for(labels, owners_of(table, subjects), label or "")
        estimator = self._estimator(task, labels)
        features = encoder.fit(table, subjects=subjects).transform_lazily(table)
        self.estimator_ = estimator.fit(features, _targets(frame, labels, task))
        self.encoder_, self.task_, self.label_ = encoder, task, label
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add rows, under the schema that there is. A class arrives with its first row."""
        if not hasattr(self, "estimator_"):
            return self.fit(X, y)
        self.estimator_.partial_fit(*self._records(X, y))
        return self

    def forget(self, X: Any, y: Any = None) -> Self:
        """Take out rows that were trained on, each once. Without `y`, they have the label's column.

        The state is then, bit for bit, that of a fit on the other rows with the same schema.
        """
        features, targets = self._records(X, y)
        self.estimator_.forget(features, targets)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """A number for each row, or a class in the labels' own type."""
        features, estimator = self._features(X), copy(self.estimator_)
        if isinstance(estimator, ExactClassifier):
            estimator.decision_threshold, estimator.balanced = self.decision_threshold, self.balanced
        return estimator.predict(features)

    @available_if(lambda model: not model._regresses)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Each row's calibrated probability of each of `classes_`."""
        features = self._features(X)
        return self._classifier.predict_proba(features)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, or for a regression R²."""
        frame, given = as_frame(X), self._label_or(y)
        labels = _labels(frame, given)
        predictions = self.predict(_without_label(frame, given, labels)[1] if is_name(given) else X)
        truth = _targets(frame, labels, self.task_)
        if self._regresses:
            return float(r2_score(truth, predictions, sample_weight=sample_weight))
        return float(np.average(truth == predictions, weights=sample_weight))

    @property
    def classes_(self) -> NDArray[Any]:
        """A classifier's labels, in the order of `predict_proba`. One goes with its last row."""
        return self._classifier.classes_

    @property
    def schema_(self) -> Schema:
        """How rows become features. No erasure changes it."""
        return self.encoder_.schema_

    @property
    def left_out_(self) -> dict[str, str]:
        """Why each column that the draft does not use was left out."""
        return self.encoder_.left_out_

    @property
    def state_(self) -> State:
        """The sums, which with the schema are all that the model remembers."""
        return self.estimator_.state_

    @property
    def n_features_in_(self) -> int:
        """How many columns `fit` saw, without the label's."""
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """Their names, if all are text."""
        return self.encoder_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        encoder = TableEncoder(self.schema, self.random_state).__sklearn_tags__()
        tags.input_tags, tags.non_deterministic = encoder.input_tags, encoder.non_deterministic
        tags.target_tags.required = True
        if self._regresses:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def _regresses(self) -> bool:
        """Before a fit, "auto" counts as a classifier, so that scikit-learn gives every fold every class."""
        return bool(getattr(self, "task_", self.task) == "regression")

    @property
    def _classifier(self) -> ExactClassifier:
        if not isinstance(self.estimator_, ExactClassifier):
            raise AttributeError("a regression has no classes")
        return self.estimator_

    def _estimator(self, task: Task, labels: "pd.Series[Any]") -> ExactClassifier | RidgeRegressor:
        if task == "classification":
            if (count := labels.nunique()) > limits.CLASSES:
                message = f"the label has {count:,} classes, and the limit is {limits.CLASSES}"
                raise InputError(f'{message}; for a quantity, set task="regression"', Reason.TOO_LARGE)
            return ExactClassifier(
                self.l2, decision_threshold=self.decision_threshold, balanced=self.balanced
            )
        if self.balanced or self.decision_threshold is not None:
            raise InputError(
                "the label gets a regression, which takes neither balanced nor decision_threshold; "
                'if its numbers are classes, set task="classification"'
            )
        return RidgeRegressor(self.l2, free_intercept=True)

    def _features(self, X: Any) -> LazyFeatures:
        check_is_fitted(self)
        return self.encoder_.transform_lazily(X, [self.label_] if self.label_ else [])

    def _records(self, X: Any, y: Any) -> tuple[LazyFeatures, NDArray[Any]]:
        frame, given = as_frame(X), self._label_or(y)
        labels = _labels(frame, given)
        table = _without_label(frame, given, labels)[1] if is_name(given) else X
        return self._features(table), _targets(frame, labels, self.task_)

    def _label_or(self, y: Any) -> Any:
        check_is_fitted(self)
        return self.label_ if y is None else y


def _labels(frame: pd.DataFrame, y: Any) -> "pd.Series[Any]":
    if y is None:
        raise InputError("TableModel requires y to be passed, but the target y is None")
    return values_for(frame, y, "label").infer_objects()


def _without_label(frame: pd.DataFrame, y: Any, labels: "pd.Series[Any]") -> tuple[str | None, pd.DataFrame]:
    """The label's name if it has one, and the frame without its column, which must not become a feature."""
    names = names_of(frame)
    if is_name(y):
        name = names[position_of(y, names)]
    elif isinstance(labels.name, str):
        name = labels.name
    else:
        return None, frame
    copies = {
        position: bool(values.notna().all()) and values.tolist() == labels.tolist()
        for position, (own, values) in enumerate(frame.items())
        if fold(str(own)) == fold(str(labels.name))
    }
    if not any(copies.values()):
        return name, frame
    if not all(copies.values()):
        raise InputError(f"{len(copies)} columns are called {name!r}, and they differ; rename all but one")
    return name, frame.iloc[:, [position for position in range(len(names)) if position not in copies]]


def _task_for(labels: "pd.Series[Any]", owners: NDArray[np.intp], name: str) -> Task:
    if isinstance(labels.dtype, pd.CategoricalDtype) or labels.dtype.kind in "bMm":
        return "classification"
    if labels.dtype.kind == "f" and (np.asarray(labels, dtype=np.float64) % 1).any():
        return "regression"
    rows = drafted_rows(owners)
    quantity = is_quantity(plain_texts(labels.iloc[rows]), owners[rows].astype(str).tolist(), name)
    return "regression" if quantity else "classification"


def _targets(frame: pd.DataFrame, labels: "pd.Series[Any]", task: Task) -> NDArray[Any]:
    """The labels as the estimator takes them. For a regression, text such as "$1,200" is read as a number."""
    if task == "classification" or labels.dtype.kind in "biuf":
        return np.asarray(labels)
    with naming_rows(frame):
        return numbers(str(labels.name or "y"), plain_texts(labels))
