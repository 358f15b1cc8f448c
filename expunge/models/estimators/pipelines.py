"""scikit-learn pipelines that can forget, because only their last step has learnt from the records."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import kernel_approximation, preprocessing, random_projection
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import FeatureHasher, text
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import check_is_fitted

from expunge.errors import InputError
from expunge.models.estimators.base import dense
from expunge.models.estimators.objectives import RETRAIN
from expunge.models.kind import Guarantee

if TYPE_CHECKING:
    # scikit-learn has no type information, and strict checking refuses an untyped base class.
    class Pipeline:
        steps: list[tuple[str, Any]]

        def __init__(self, steps: list[tuple[str, Any]]) -> None: ...

else:
    from sklearn.pipeline import Pipeline

# The records are transformed again in this many parts, to see that no record's features depend on others.
PARTS = 32


def _has_given_categories(step: Any) -> bool:
    return not isinstance(step.categories, str) and step.min_frequency is None and step.max_categories is None


def _fills_with_a_constant(step: Any) -> bool:
    """An indicator, or a column that was dropped for being empty, says where the records had gaps."""
    kept = len(step.get_feature_names_out()) == step.n_features_in_
    return step.strategy == "constant" and not step.add_indicator and kept


# Whether a step of exactly this type has learnt nothing but the names and number of its columns.
LEARNS_NOTHING: dict[type, Callable[[Any], bool]] = {
    **dict.fromkeys(
        (
            preprocessing.Binarizer,
            preprocessing.FunctionTransformer,
            preprocessing.Normalizer,
            preprocessing.PolynomialFeatures,
            FeatureHasher,
            text.HashingVectorizer,
            kernel_approximation.AdditiveChi2Sampler,
            kernel_approximation.PolynomialCountSketch,
            kernel_approximation.SkewedChi2Sampler,
        ),
        lambda step: True,
    ),
    preprocessing.OneHotEncoder: _has_given_categories,
    preprocessing.OrdinalEncoder: _has_given_categories,
    preprocessing.SplineTransformer: lambda step: not isinstance(step.knots, str),
    SimpleImputer: _fills_with_a_constant,
    text.CountVectorizer: lambda step: step.vocabulary is not None,
    text.TfidfVectorizer: lambda step: step.vocabulary is not None and not step.use_idf,
    text.TfidfTransformer: lambda step: not step.use_idf,
    kernel_approximation.RBFSampler: lambda step: step.gamma != "scale",
    random_projection.GaussianRandomProjection: lambda step: step.n_components != "auto",
    random_projection.SparseRandomProjection: lambda step: step.n_components != "auto",
}


class AdoptedPipeline(Pipeline):
    """Steps that learn nothing, and then an estimator that can forget. `pipeline[-1]` is that estimator."""

    def forget(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Take out records, as the first step takes them, each once. A refusal changes nothing."""
        self.steps[-1][1].forget(transformed(self.steps[:-1], X), y)
        return self

    @property
    def retired_(self) -> bool:
        return bool(self.steps[-1][1].retired_)

    @property
    def guarantee_(self) -> Guarantee:
        return Guarantee(self.steps[-1][1].guarantee_)

    @property
    def drift_(self) -> float:
        return float(self.steps[-1][1].drift_)


def adopt_pipeline(pipeline: Any, X: ArrayLike, adopt_last: Callable[[Any, Any], Any]) -> AdoptedPipeline:
    """A copy of the pipeline, whose last step is what `adopt_last` makes of that step and its features."""
    *steps, (name, last) = _unnested(pipeline)
    try:
        check_is_fitted(last)
    except (NotFittedError, TypeError):
        raise InputError("the pipeline does not end in a fitted model") from None
    for step_name, step in steps:
        if fault := next(_faults(step_name, step), None):
            raise InputError(f"the pipeline cannot be adopted: {fault}. {RETRAIN}")
    steps = copy.deepcopy(steps)
    features = transformed(steps, X)
    adopted = AdoptedPipeline([*steps, (name, adopt_last(last, features))])
    _refuse_mixed_records(steps, X, features)
    return adopted


def transformed(steps: Sequence[tuple[str, Any]], X: ArrayLike) -> Any:
    """What the steps make of the records. They get a copy, since a step may work in place."""
    features = copy.deepcopy(X)
    for name, step in steps:
        try:
            features = features if step in (None, "passthrough") else step.transform(features)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the step '{name}' cannot transform these records: {error}") from None
    return features


def _unnested(pipeline: Any) -> list[tuple[str, Any]]:
    """The steps, with those of a pipeline that is the last step in its place."""
    *steps, (name, last) = pipeline.steps
    if type(last) is not Pipeline:
        return [*steps, (name, last)]
    return [*steps, *((f"{name}-{inner}", step) for inner, step in _unnested(last))]


def _faults(name: str, step: Any) -> Iterator[str]:
    """Why this step, or one inside it, may hold something of the records."""
    if type(step) in (Pipeline, FeatureUnion):
        for inner in step.steps if type(step) is Pipeline else step.transformer_list:
            yield from _faults(*inner)
    elif type(step) is ColumnTransformer:
        for inner_name, _, columns in step.transformers:
            if callable(columns) and type(columns) is not make_column_selector:
                yield f"the columns of its step '{inner_name}' were chosen by a function of the records"
        for inner_name, inner, _ in step.transformers_:
            yield from _faults(inner_name, inner)
    elif step in (None, "passthrough", "drop"):
        return
    elif type(step) not in LEARNS_NOTHING or not LEARNS_NOTHING[type(step)](step):
        yield f"its step '{name}' ({type(step).__name__}) may have learnt from the records, and cannot forget"


def _refuse_mixed_records(steps: Sequence[tuple[str, Any]], X: ArrayLike, features: Any) -> None:
    """A function such as `X - X.mean(0)` stores nothing, but puts every record into the others' features."""
    table = check_array(features, accept_sparse="csr")
    records = X.tocsr() if hasattr(X, "tocsr") else X
    for rows in [np.arange(1), *np.array_split(np.arange(table.shape[0]), min(PARTS, table.shape[0]))]:
        alone = dense(check_array(transformed(steps, _safe_indexing(records, rows)), accept_sparse="csr"))
        together = dense(table[rows]).astype(np.float64)
        if alone.shape != together.shape or not np.allclose(
            alone, together, 1e-4, 1e-5 * abs(together).max()
        ):
            raise InputError(
                "the pipeline cannot be adopted: a record's features are random, "
                f"or depend on the other records that are transformed with it. {RETRAIN}"
            )
