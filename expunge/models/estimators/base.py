"""The base classes that make a scikit-learn estimator of a kind.

A subclass names its `kind`, and has that kind's settings as attributes. Or it builds the kind in `_kind`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import date
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from expunge.arrays import Arrays, Floats, Labels
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.frames import LazyFeatures
from expunge.models.capabilities import Drifts, Penalised, guarantee_of, privacy_of, shows_adoption
from expunge.models.estimators.fitted import Fitted
from expunge.models.kind import Guarantee, Kind, Rows, State
from expunge.models.summation import AddsUp
from expunge.models.training import add_up, train

if TYPE_CHECKING:
    # scikit-learn has no type information, and strict checking refuses an untyped base class.
    class BaseEstimator:
        def __sklearn_tags__(self) -> Any: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...

else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

# The number of features in one batch of rows, which bounds the memory that a fit adds to its input.
BATCH_CELLS = 1 << 23
# A fit is refused if, in a sample of rows, rounding to the grid takes this share of a feature's variance.
GRID_SAMPLE, GRID_LOSS = 1_000, 0.05


class KindEstimator(BaseEstimator):
    """Fits a kind, keeps none of the rows, and forgets in place."""

    kind: ClassVar[type[Kind]]
    fit_intercept: bool = True
    n_features_in_: int
    _model: Fitted | None

    def _kind(self) -> Kind:
        """The kind with this estimator's settings."""
        names = [field.name for field in fields(self.kind) if hasattr(self, field.name)]
        return self.kind(**{name: getattr(self, name) for name in names})

    def _given(self) -> Arrays:
        """The public arrays that training starts from."""
        return {}

    def _hold(self, kind: Kind, state: State) -> Fitted:
        return Fitted(kind, state)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on these records. Raises `InputError` for bad input, and then nothing has changed."""
        with self._all_or_nothing():
            kind = self._kind()
            table, column = self._validate(X, y, reset=True)
            self._check_table(kind, table)
            labels = self._name(column, learn=True)
            classes = kind.classes_of(np.unique(labels).tolist())

            def collect(sent: Arrays) -> Arrays:
                # A private kind bounds each subject's share of one answer, so it takes all rows at once.
                spans = [slice(None)] if privacy_of(kind) else _batches(table)
                return add_up(
                    kind.summarise(Rows(self._design(table[s]), labels[s]), classes, sent) for s in spans
                )

            width = self._design(table[:1]).shape[1]
            self._keep(self._hold(kind, train(kind, width, classes, self._given(), collect)))
        return self

    def forget(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Take out records that the model was trained on, each once. A refusal changes nothing."""
        self._keep(self.model_.forget(self.rows(X, y)))
        return self

    def rows(self, X: ArrayLike, y: ArrayLike) -> Rows:
        """Records as this fitted estimator's kind sees them."""
        table, column = self._validate(X, y, reset=False)
        return Rows(self._design(table), self._name(column, learn=False))

    @property
    def model_(self) -> Fitted:
        if self.retired_ or self._model is None:
            raise RetiredError
        return self._model

    @property
    def state_(self) -> State:
        """All that the model remembers."""
        return self.model_.state

    @property
    def retired_(self) -> bool:
        if "_model" not in vars(self):
            check_is_fitted(self)
        return self._model is None

    @property
    def guarantee_(self) -> Guarantee:
        """What is true after `forget`. Given centres or a given start make an exact model `partial`."""
        kind, width = self.model_.kind, len(self.model_.weights)
        return guarantee_of(kind, adopted=shows_adoption(kind, self.state_, width))

    @property
    def drift_(self) -> float:
        """The estimated share of erased records' effect that is left, to the nearest 0.02."""
        kind = self.model_.kind
        return kind.published_drift(self.state_) if isinstance(kind, Drifts) else 0.0

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_table(self, kind: Kind, table: Any) -> None:
        """Refuse a training table that this kind would get wrong."""

    def _name(self, column: NDArray[Any], *, learn: bool, extend: bool = False) -> Labels:
        """Labels as the strings that kinds use."""
        return column.astype(np.str_)

    def _keep(self, model: Fitted | None) -> None:
        self._model = model

    def _design(self, table: Any) -> Floats:
        features = np.ones((table.shape[0], table.shape[1] + bool(self.fit_intercept)))
        features[:, : table.shape[1]] = dense(table)
        return features

    def _scores(self, X: ArrayLike) -> Floats:
        model, table = self.model_, self._table(X, reset=False)
        return np.vstack([model.scores(self._design(table[s])) for s in _batches(table)])

    def _table(self, X: ArrayLike, *, reset: bool) -> Any:
        if isinstance(X, LazyFeatures):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X
        with _as_input_error():
            return validate_data(self, X, reset=reset, accept_sparse="csr")

    def _validate(self, X: ArrayLike, y: ArrayLike, *, reset: bool) -> tuple[Any, NDArray[Any]]:
        # scikit-learn's checks would be a large part of the time that one erasure takes.
        if (
            not reset
            and type(X) is np.ndarray
            and type(y) is np.ndarray
            and not hasattr(self, "feature_names_in_")
            and X.dtype.kind == "f"
            and y.dtype.kind in "biuU"
            and X.shape == (y.size, self.n_features_in_)
            and y.shape == (len(X),)
            and np.isfinite(X).all()
            and y.size
        ):
            return X, y
        with _as_input_error():
            if isinstance(X, LazyFeatures):
                return self._table(X, reset=reset), validate_data(self, y=y, reset=False)
            table, column = validate_data(self, X, _in_own_type(y), reset=reset, accept_sparse="csr")
        return table, column

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise


class SummedEstimator(KindEstimator):
    """An estimator of a summation kind, which records can also join."""

    def forget(self, X: ArrayLike, y: ArrayLike) -> Self:
        model, (table, column) = self.model_, self._validate(X, y, reset=False)
        labels = self._name(column, learn=False)
        if len(_batches(table)) == 1:
            self._keep(model.forget(Rows(self._design(table), labels)))
        else:
            self._keep(model.changed_by(self._in_batches(table, labels)))
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add records. A class arrives with its first record, so `classes` is not needed."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        with self._all_or_nothing():
            model = self.model_
            table, column = self._validate(X, y, reset=False)
            labels = self._name(column, learn=True, extend=True)
            self._keep(model.changed_by(self._in_batches(table, labels), joining=True))
        return self

    def _in_batches(self, table: Any, labels: Labels) -> Iterator[Rows]:
        return (Rows(self._design(table[span]), labels[span]) for span in _batches(table))

    def _check_table(self, kind: Kind, table: Any) -> None:
        if not isinstance(kind, AddsUp):
            return
        sample = dense(table[:: max(1, table.shape[0] // GRID_SAMPLE)]).astype(np.float64)
        variances, lost = sample.var(axis=0), (sample - kind.encode(sample) * kind.grid).var(axis=0)
        floor = min(self._unnoticed(kind, variances, table.shape[0]), variances.max())
        if (blurred := lost > GRID_LOSS * (variances + floor) + 1e-30).any():
            raise InputError(
                f"feature {blurred.argmax()} varies too little for a grid of {kind.grid:g}: "
                "scale it up, or set grid to a smaller power of two"
            )

    def _unnoticed(self, kind: Kind, variances: Floats, count: int) -> float:
        """The variance below which a feature has little say in this model, rounded or not."""
        return (kind.l2 if isinstance(kind, Penalised) else 1.0) / count


@dataclass(init=False, repr=False, eq=False, kw_only=True)
class DecisionSettings:
    """The parameters of every classifier. They change `predict` alone, and need no new fit."""

    decision_threshold: float | None = None
    """With two classes, `classes_[1]` is predicted when its probability is above this."""
    balanced: bool = False
    """Predict as if every class were equally common."""

    def _deciding(self, kind: Kind) -> Kind:
        """The kind with these settings. Raises `InputError` if it cannot have them."""
        return replace(kind, decision_threshold=self.decision_threshold, balanced=self.balanced)


class KindClassifier(ClassifierMixin, DecisionSettings, KindEstimator):
    """Takes labels of any type. A label is dropped from `classes_` with its last record."""

    classes_: NDArray[Any]
    _contrast = 1.0
    """With two classes, the decision is this multiple of the difference between their scores."""

    def decision_function(self, X: ArrayLike) -> Floats:
        decisions = self.outputs(self._scores(X))
        return decisions[:, 0] if len(self.classes_) == 2 else decisions

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row, unless `decision_threshold` or `balanced` is set."""
        if self.decision_threshold is None and not self.balanced:
            best = self._ordered(self._scores(X)).argmax(axis=1)
            return np.asarray(self.classes_[best])
        kind, probabilities = self._deciding(self.model_.kind), self.predict_proba(X)
        counts = self._ordered(self.model_.counts[None].clip(1))[0] if kind.balanced else None
        weights = kind.decision(len(kind.decidable(self.model_.classes)), counts) or 1.0
        return np.asarray(self.classes_[(probabilities * np.array(weights)).argmax(axis=1)])

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Each row's probability of each of `classes_`. They follow from the present state alone."""
        scores = self._scores(X)
        return self._ordered(self.model_.calibration.probabilities(scores))

    def outputs(self, columns: Floats) -> Floats:
        """Columns in the kind's order, as scikit-learn has them: by `classes_`, and one for two classes."""
        ordered = self._ordered(columns)
        return np.diff(ordered, axis=1) * self._contrast if len(self.classes_) == 2 else ordered

    def _ordered(self, columns: Floats) -> Floats:
        place = {name: index for index, name in enumerate(self.model_.classes)}
        return columns[:, [place[name] for name in _names(self.classes_)]]

    def _name(self, column: NDArray[Any], *, learn: bool, extend: bool = False) -> Labels:
        if column.dtype == object and all(isinstance(label, Real) for label in column):
            column = np.array(column.tolist())
        if extend and set(column.tolist()) <= set(self.classes_.tolist()):
            learn = False
        if learn:
            # scikit-learn knows no objects, such as dates with a time zone or the intervals of `pd.cut`.
            if not all(isinstance(label, date | pd.Interval) for label in column):
                with _as_input_error():
                    check_classification_targets(column)
            if extend and isinstance(column[0], str) != isinstance(self.classes_[0], str):
                raise InputError("the labels mix text and numbers")
            self.classes_ = np.unique(np.concatenate([self.classes_, column]) if extend else column)
            if len(np.unique(_names(self.classes_))) < len(self.classes_):
                raise InputError("two labels differ only in characters that cannot be stored")
        known = dict(zip(self.classes_.tolist(), _names(self.classes_), strict=True))
        try:
            return np.array([known[label] for label in column.tolist()], dtype=np.str_)
        except KeyError:
            message = "a record's label is not a class of this model"
            raise InputError(message, Reason.RECORDS_MISMATCH) from None

    def _keep(self, model: Fitted | None) -> None:
        super()._keep(model)
        left = set(model.classes if model else ())
        if len(left) < len(self.classes_):
            kept = self.classes_[[name in left for name in _names(self.classes_)]]
            # The width of a text array would tell the length of the name that has gone.
            self.classes_ = np.array(kept.tolist(), dtype=np.str_) if kept.dtype.kind == "U" else kept


class LinearClassifier(KindClassifier):
    """A classifier whose scores are linear in its input."""

    @property
    def coef_(self) -> Floats:
        return self.outputs(self.model_.weights)[: self.n_features_in_].T

    @property
    def intercept_(self) -> Floats:
        return np.asarray(self.outputs(self.model_.weights)[self.n_features_in_ :].sum(axis=0))


class KindRegressor(RegressorMixin, KindEstimator):
    """A linear model of one number."""

    def predict(self, X: ArrayLike) -> Floats:
        return self._scores(X)[:, 0]

    def outputs(self, columns: Floats) -> Floats:
        return columns

    @property
    def coef_(self) -> Floats:
        return self.model_.weights[: self.n_features_in_, 0].copy()

    @property
    def intercept_(self) -> float:
        return float(self.model_.weights[self.n_features_in_ :].sum())

    def _name(self, column: NDArray[Any], *, learn: bool, extend: bool = False) -> Labels:
        with _as_input_error():
            return column.astype(np.float64).astype(np.str_)


class KindClusterer(KindEstimator):
    """An estimator that takes no labels. `y` is ignored."""

    def forget(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        return super().forget(X, ())

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        return np.asarray(self._scores(X).argmax(axis=1))

    def _validate(self, X: ArrayLike, y: ArrayLike, *, reset: bool) -> tuple[Any, NDArray[Any]]:
        table = self._table(X, reset=reset)
        return table, np.zeros(table.shape[0], dtype=np.bool_)


class RetiredError(ExpungeError, AttributeError):
    """The model was destroyed. It is an AttributeError so that `hasattr(model, "coef_")` is false."""

    def __init__(self, *_: object) -> None:
        cause = "its last record was forgotten, or it is past its drift budget"
        super().__init__(Reason.MODEL_RETIRED, f"this model is retired: {cause}. Fit a new one")


def dense(table: Any) -> NDArray[Any]:
    """An array or a sparse matrix, as an array."""
    return np.asarray(table if isinstance(table, np.ndarray) else table.toarray())


def _in_own_type(y: ArrayLike) -> ArrayLike:
    """pandas' labels as an array. scikit-learn would turn nullable whole numbers and booleans into floats."""
    if not isinstance(y, pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray):
        return y
    if np.asarray(y.isna()).any():
        raise InputError("a label is missing (NaN, None or NA)")
    return np.asarray(y)


def _names(classes: NDArray[Any]) -> list[str]:
    """Equal labels get equal names, whatever their types."""
    return [str(int(c) if isinstance(c, bool | float) else c) for c in classes.tolist()]


def _batches(table: Any) -> list[slice]:
    rows = max(1, BATCH_CELLS // table.shape[1])
    return [slice(start, start + rows) for start in range(0, table.shape[0], rows)]


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
