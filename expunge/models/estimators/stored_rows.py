"""Finding training rows in a fitted estimator, such as k-NN's neighbours or an SVM's support vectors.

Each part of the estimator is searched for a matrix whose rows are mostly rows that this part was given,
after whatever the steps before it made of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

# Fewer could be a coincidence: a class's mean, or a row of quantiles, may be some record's too.
FEWEST = 3


def part_with_rows(estimator: Any, given: Any) -> str | None:
    """The name of the first part of a fitted estimator that holds rows of what it was given, if any does."""
    return next(_search(estimator, given, type(estimator).__name__, set()), None)


def _search(part: Any, given: Any, owner: str, seen: set[int]) -> Iterator[str]:
    if (
        sparse.issparse(part)
        or hasattr(part, "iloc")
        or (isinstance(part, np.ndarray) and part.dtype != object)
    ):
        if _has_rows(part, given):
            yield owner
    elif id(part) not in seen:
        seen.add(id(part))
        for inner, rows in _parts(part, given):
            yield from _search(inner, rows, type(part).__name__ if hasattr(part, "fit") else owner, seen)


def _parts(part: Any, given: Any) -> Iterator[tuple[Any, Any]]:
    """Whatever this holds, each with the rows that it was fitted on."""
    if isinstance(part, Pipeline):
        steps = [step for _, step in part.steps if step not in (None, "passthrough")]
        for step in steps:
            yield step, given
            # A meta-estimator keeps the unfitted pipeline beside the fitted ones.
            if step is not steps[-1] and hasattr(part, "n_features_in_") and hasattr(step, "transform"):
                given = step.transform(given)
    elif isinstance(part, ColumnTransformer):
        for _, step, columns in getattr(part, "transformers_", ()):
            yield step, _safe_indexing(given, columns, axis=1)
    elif hasattr(part, "estimators_features_"):
        for member, columns in zip(part.estimators_, part.estimators_features_, strict=True):
            yield member, _safe_indexing(given, columns, axis=1)
    elif isinstance(part, list | tuple | dict | np.ndarray):
        yield from ((inner, given) for inner in (part.values() if isinstance(part, dict) else part))
    elif not callable(part):
        yield from ((inner, given) for inner in getattr(part, "__dict__", {}).values())


def _has_rows(held: Any, given: Any) -> bool:
    if len(held.shape) != 2 or held.shape[0] < FEWEST or held.shape[1:] != np.shape(given)[1:]:
        return False
    rows = _rows(held)
    return len(rows & _rows(given)) >= max(FEWEST, len(rows) / 2)


def _rows(matrix: Any) -> set[bytes | str]:
    values: NDArray[Any] = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
    if values.dtype.kind not in "biuf":
        return {str(row) for row in values.tolist()}
    return {row.tobytes() for row in values.astype(np.float32) + np.float32(0)}
