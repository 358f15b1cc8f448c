"""Any scikit-learn classifier, regressor or pipeline as a kind of model, named by its import path.

One site fits it, with one thread, on a sample of the rows that follows from the seed. Its state is the fitted
estimator's canonical archive, so whoever repeats the training with the same seed gets the same bytes.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from threadpoolctl import threadpool_limits

from expunge import limits
from expunge.arrays import Arrays, Floats, bytes_as_floats, floats_as_bytes
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.layout import Layout
from expunge.features.schema import Schema
from expunge.models.capabilities import ReadsSchema, TakesGiven, TrainsAtOneSite
from expunge.models.estimators import archives, inputs
from expunge.models.estimators.sampling import sample
from expunge.models.estimators.stored_rows import part_with_rows
from expunge.models.imported import Imported, ImportedRegression
from expunge.models.kind import Rows, State
from expunge.models.rounds import ChecksRounds, OneRound, RoundChecks, Terms
from expunge.models.seeds import SEED, seed_number, seed_of

# In the state: the archive, and which of `METHODS` gives the scores.
ESTIMATOR, METHOD = "estimator", "method"
METHODS = ("predict_proba", "decision_function", "predict")
# A smaller probability is scored as this. Its logarithm would magnify rounding past an audit's tolerance.
LEAST_PROBABILITY = 1e-6
# By package, the parameters without which two fits may differ. LightGBM chooses a method by timing both.
_REPEATABLE = {"lightgbm": {"deterministic": True, "force_col_wise": True, "verbose": -1}}
# A pipeline with one of these chooses or encodes the columns itself.
_TAKE_COLUMNS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)

# The number of BLAS threads is the whole process's.
_fitting = threading.Lock()
# By the address of its archive's array, and only for as long as that array exists.
_loaded: dict[int, tuple[Any, inputs.Inputs]] = {}


@dataclass(frozen=True, kw_only=True)
class ImportedEstimator(Imported, TrainsAtOneSite, TakesGiven, ReadsSchema, ChecksRounds):
    """A classifier. Its scores are the logarithms of its probabilities, if it has any."""

    parameters = frozenset({ESTIMATOR})
    descriptive = (inputs.COLUMNS,)
    max_rounds = 1
    audit_queries = 4_096

    data_frame: bool | None = None
    """Give it the columns by name, with categories as text. By default, if it has a step for that."""
    leave_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of subjects, drawn afresh, that each version is fitted without. It hides who was erased."""
    allow_stored_rows: bool = False
    """Train it even if the fitted estimator holds training rows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self._unfitted.get_params().items():
            if name.rpartition("__")[2] == "memory" and value is not None:
                raise InputError(f"{self.name} would cache the records on disk; leave its {name} unset")

    @property
    def may_hold_records(self) -> bool:
        return self.allow_stored_rows

    def given_for(self, layout: Layout) -> Arrays:
        return {inputs.BLOCKS: inputs.blocks_of(layout)}

    def given_by(self, schema: Schema) -> Arrays:
        return {inputs.COLUMNS: inputs.columns_of(schema)}

    def curvature_size(self, width: int, classes: int) -> int:
        return 0

    def round_checks(self, terms: Terms) -> RoundChecks:
        return OneRound(self, terms)

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        described = {name: given[name] for name in (inputs.BLOCKS, inputs.COLUMNS) if name in given}
        return described | {SEED: seed_of(given)}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        rows = sample(rows, broadcast[SEED], self.leave_out, by_class=self.takes_decision)
        used = {inputs.USED: inputs.used_by(rows.features)}
        given, targets = (
            self._input(inputs.Inputs(broadcast | used), rows.features),
            self.targets(rows, classes),
        )
        with _fitting, threadpool_limits(1), self._failing("cannot be trained"):
            estimator = self._seeded(broadcast[SEED])
            estimator.fit(given, targets.argmax(axis=1) if self.takes_decision else targets[:, 0])
            method, part = self._method(estimator, given), part_with_rows(estimator, given)
        if part and not self.allow_stored_rows:
            raise InputError(
                f"{self.name} keeps training records in its {part}. They would outlast the deletion of the "
                "records, and its holder and the auditor could read them. Choose another estimator, or "
                "accept that with the setting allow_stored_rows = true",
                Reason.NOT_ALLOWED,
            )
        return used | {ESTIMATOR: self._stored(estimator), METHOD: np.array([float(METHODS.index(method))])}

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        return State(tuple(classes), broadcast | total)

    def frozen(self, state: State) -> Arrays:
        return {name: array for name, array in state.arrays.items() if name != ESTIMATOR}

    def weights(self, state: State) -> Floats:
        return state.arrays[ESTIMATOR]

    def weight_norm(self, weights: Floats) -> float:
        return 1.0

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        with self._failing("cannot answer"):
            if (key := id(weights)) not in _loaded:
                _loaded[key] = (
                    archives.from_bytes(floats_as_bytes(weights), self._names),
                    inputs.Inputs(frozen),
                )
                weakref.finalize(weights, _loaded.pop, key, None)
            estimator, columns = _loaded[key]
            # No estimator takes an empty table, so it scores one row to tell how many columns there are.
            given = self._input(columns, features if len(features) else np.zeros((1, features.shape[1])))
            scores = self._scores(estimator, METHODS[int(frozen[METHOD][0])], given)[: len(features)]
            if not np.isfinite(scores).all():
                raise ValueError("it gives NaN or an infinity")
        return scores

    def _scores(self, estimator: Any, method: str, given: Any) -> Floats:
        answers = np.asarray(getattr(estimator, method)(given), np.float64)
        if not self.takes_decision:
            return answers.reshape(-1, 1)
        if method == "decision_function":
            return np.column_stack([-answers, answers]) / 2 if answers.ndim == 1 else answers
        if method == "predict":
            answers = answers.reshape(-1, 1) == np.arange(len(estimator.classes_))
        return np.log(np.maximum(answers, LEAST_PROBABILITY))

    def _method(self, estimator: Any, given: Any) -> str:
        """The first whose highest score is for the class that the estimator itself predicts."""
        if self.takes_decision:
            predicted = np.asarray(estimator.predict(given), np.intp).reshape(-1, 1)
            for method in (method for method in METHODS[:-1] if hasattr(estimator, method)):
                scores = self._scores(estimator, method, given)
                if scores.shape[1] == len(estimator.classes_) and np.allclose(
                    np.take_along_axis(scores, predicted, axis=1)[:, 0], scores.max(axis=1)
                ):
                    return method
        return METHODS[-1]

    def _input(self, columns: inputs.Inputs, features: Floats) -> Any:
        return columns.frame(features) if self._takes_frame else columns.matrix(features)

    def _seeded(self, seed: Floats) -> Any:
        """A new estimator, with one thread and with every `random_state` that the user has not fixed."""
        estimator = clone(self._unfitted)
        for name, part in {"": estimator, **estimator.get_params()}.items():
            if getattr(part, "random_state", 0) is None:
                part.random_state = seed_number(seed, f"random_state of {name}")
            package = type(part).__module__.partition(".")[0]
            # To scikit-learn no number of jobs means one, and to others all that the machine has.
            if hasattr(part, "n_jobs") and (part.n_jobs is not None or package != "sklearn"):
                part.n_jobs = 1
            if package in _REPEATABLE:
                part.set_params(**_REPEATABLE[package])
        return estimator

    def _stored(self, estimator: Any) -> Floats:
        with self._failing("cannot be stored without pickle"):
            _drop_timings(estimator)
            data = archives.to_bytes(estimator)
            archives.from_bytes(data, self._names)
        if len(data) > limits.ESTIMATOR_BYTES:
            sizes = (
                f"{len(data) // limits.MIB:,} MiB, and the limit is {limits.ESTIMATOR_BYTES // limits.MIB}"
            )
            raise InputError(f"{self.name} takes {sizes}; give it fewer or smaller trees", Reason.TOO_LARGE)
        return bytes_as_floats(data)

    @cached_property
    def _unfitted(self) -> Any:
        with self._failing("cannot be made"):
            estimator = clone(_made(self.target))
            self.check_options(list(estimator.get_params()))
            estimator.set_params(**dict(self.options))
        return estimator

    @cached_property
    def _names(self) -> frozenset[str]:
        return archives.names_in(self._unfitted)

    @cached_property
    def _takes_frame(self) -> bool:
        parts = self._unfitted.get_params().values()
        return (
            any(isinstance(p, _TAKE_COLUMNS) for p in parts) if self.data_frame is None else self.data_frame
        )

    @contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        """Whatever the estimator's own code raises is a refusal, which would otherwise be tried for ever."""
        try:
            yield
        except (ExpungeError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{self.name} {what}: {type(error).__name__}: {_cause(error)}") from error


class ImportedRegressor(ImportedEstimator, ImportedRegression):
    """A regressor."""


def kind_for(path: str, target: object) -> type[Imported] | None:
    """The kind for an estimator, its class, or a function that makes one. None for anything else."""
    try:
        if callable(target):
            signature(target).bind()
    except (TypeError, ValueError) as error:
        if not hasattr(target, "fit"):
            return None
        raise InputError(
            f"{path} needs arguments ({error}); name a function of yours that makes it"
        ) from None
    try:
        made = _made(target)
        if not hasattr(made, "__sklearn_tags__"):
            return None
        return ImportedEstimator if is_classifier(made) else ImportedRegressor if is_regressor(made) else None
    except Exception as error:
        raise InputError(f"{path} cannot be made: {type(error).__name__}: {_cause(error)}") from error


def _made(target: Any) -> Any:
    return target() if callable(target) else target


def _drop_timings(part: Any) -> None:
    """A search for parameters records how long each fit took, which no repeat would match."""
    if hasattr(part, "cv_results_") and isinstance(part.cv_results_, dict):
        part.cv_results_ = {name: v for name, v in part.cv_results_.items() if not name.endswith("_time")}
        vars(part).pop("refit_time_", None)
    # What a meta-estimator has fitted is in its attributes, in lists, or in scikit-learn's own small objects.
    if hasattr(part, "fit") or type(part).__module__.startswith("sklearn."):
        part = list(getattr(part, "__dict__", {}).values())
    for inner in part if isinstance(part, list | tuple) else ():
        _drop_timings(inner)


def _cause(error: Exception) -> str:
    """The first line only. Later ones may print the records that the estimator was given."""
    return str(error).strip().partition("\n")[0].partition("array(")[0][:300]
