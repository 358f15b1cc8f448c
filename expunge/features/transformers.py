"""The encoders as scikit-learn transformers. By default, each gives features from 0 to 1, on the grid."""

import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from expunge import noise
from expunge.arrays import GRID, Floats
from expunge.errors import InputError
from expunge.features.drafting import Draft
from expunge.features.feature_names import feature_names
from expunge.features.frame_drafts import draft_frame
from expunge.features.frames import LazyFeatures, as_frame, cell_text, names_of, position_of
from expunge.features.images import ImageColumn
from expunge.features.layout import Layout
from expunge.features.names import distinct_names
from expunge.features.new_data import refuse_unrecognised, unknown_columns
from expunge.features.schema import Schema
from expunge.features.text import TextColumn

if TYPE_CHECKING:
    import torch

_BATCH_ROWS = 4_096


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A data frame, array, sparse matrix or list of dicts, by the given schema or by one drafted in `fit`.

    A draft leaves out the columns in `skip`, and takes those in `types` as "category", "number", "text" or
    "date". It has secure noise, so two fits differ. A `random_state` makes them repeatable, and lets anyone
    who guesses it take the noise away.

    With `expand`, the features are those that the default model is trained on, and some can be negative.
    """

    def __init__(
        self,
        schema: Schema | None = None,
        random_state: int | None = None,
        *,
        skip: Collection[Hashable] = (),
        types: Mapping[Hashable, str] | None = None,
        expand: bool = False,
    ) -> None:
        self.schema, self.random_state = schema, random_state
        self.skip, self.types, self.expand = skip, types, expand

    def fit(self, X: Any, y: Any = None, subjects: Any = None) -> Self:
        """Sets `schema_` and `left_out_`. If one person has several rows, pass `subjects`.

        That is a column's name, or an id for each row. With a schema, `X` may be None.
        """
        if self.schema is not None and (X is None or (isinstance(X, list) and not X)):
            X = [{column.name: "" for column in self.schema.columns}]
        frame = as_frame(X)
        names = names_of(frame)
        if self.schema is None:
            with self.randomness():
                draft = draft_frame(frame, subjects, self.skip, self.types or {})
        else:
            draft = Draft(self.schema, {})
        self.schema_, self.left_out_ = draft.schema, draft.left_out
        self.n_features_in_, self._names = len(names), names
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def transform(self, X: Any) -> Floats:
        """The features. Columns are found by name, and an array's by position.

        It warns of a column that `fit` did not see, and of one in which no category is recognised.
        """
        lazy = self.transform_lazily(X)
        features = np.empty(lazy.shape)
        for start in range(0, len(features), _BATCH_ROWS):
            features[start : start + _BATCH_ROWS] = lazy[start : start + _BATCH_ROWS].toarray()
        return features

    def transform_lazily(self, X: Any, known: Collection[str] = ()) -> LazyFeatures:
        """The same, worked out only as rows are asked for. There is no warning of a `known` column."""
        check_is_fitted(self)
        frame = as_frame(X)
        names = self._names_in(frame, labelled=isinstance(X, pd.DataFrame))
        used = frame.iloc[:, [position_of(column.name, names) for column in self.schema_.columns]]
        features = LazyFeatures(used, self.schema_, self._layout)
        if unknown := unknown_columns(self.schema_, names, [*self._names, *known]):
            warnings.warn(f"ignored, since fit saw no such column: {', '.join(unknown)}", stacklevel=3)
        try:
            refuse_unrecognised(self.schema_, features[:: 1 + len(used) // _BATCH_ROWS].categories())
        except InputError as doubt:
            # No error, since whether a row is transformed must not depend on the others.
            warnings.warn(doubt.message, stacklevel=3)
        return features

    def _names_in(self, frame: pd.DataFrame, *, labelled: bool) -> list[str]:
        """The frame's own names, or those that `fit` saw if either table was an array."""
        names, wanted = names_of(frame), {column.name for column in self.schema_.columns}
        numbered = not hasattr(self, "feature_names_in_") and wanted <= set(map(str, range(len(self._names))))
        if (labelled or not isinstance(frame.columns, pd.RangeIndex)) and not (
            numbered and wanted.isdisjoint(names)
        ):
            return names
        if len(names) != self.n_features_in_:
            raise InputError(
                f"X has {len(names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return self._names

    @property
    def _layout(self) -> Layout:
        return self.schema_.layout if self.expand else Layout(self.schema_.layout.blocks)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[np.object_]:
        """A name for each feature, such as `job=clerk` or `age=40`."""
        check_is_fitted(self)
        named = hasattr(self, "feature_names_in_")
        names = self._names if named else [f"x{position}" for position in range(self.n_features_in_)]
        if input_features is not None:
            if named and not np.array_equal(input_features, self.feature_names_in_):
                raise InputError("input_features is not equal to feature_names_in_")
            if len(input_features) != len(names):
                raise InputError(f"input_features should have length equal to {len(names)}, the columns'")
            names = distinct_names([str(name) for name in input_features])
        renamed = dict(zip(self._names, names, strict=True))
        return np.array(feature_names(self.schema_, self._layout, renamed), dtype=object)

    def randomness(self) -> AbstractContextManager[None]:
        """A block in which noise is secure, or follows from `random_state` if there is one."""
        return noise.drawing_from(
            noise.source() if self.random_state is None else noise.Seeded(self.random_state)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.sparse = accepted.string = accepted.allow_nan = True
        tags.non_deterministic = self.schema is None and self.random_state is None
        return tags


class _Fixed(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An encoder that learns nothing."""

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True


class TextEncoder(_Fixed):
    """Texts as hashed word counts; see `TextColumn`."""

    def __init__(self, buckets: int = 2048, cap: Literal[1, 2, 4, 8, 16] = 1) -> None:
        self.buckets, self.cap = buckets, cap

    def transform(self, X: Iterable[str | None]) -> Floats:
        if isinstance(X, str) or getattr(X, "ndim", 1) != 1:
            raise InputError("give a list or a single column of texts")
        column = TextColumn(name="text", buckets=self.buckets, cap=self.cap)
        return np.asarray(column.encode([cell_text(text) for text in X]) * GRID)


class ImageEncoder(_Fixed):
    """A uint8 array of shape (images, height, width), as pixels or filter responses; see `ImageColumn`."""

    def __init__(self, shrink: int = 1, filters: int | None = None, pool: int = 4, seed: int = 0) -> None:
        self.shrink, self.filters, self.pool, self.seed = shrink, filters, pool, seed

    def transform(self, X: Any) -> Floats:
        images = np.asarray(X)
        if images.ndim != 3:
            raise InputError(f"give an array of shape (images, height, width), not {images.shape}")
        column = ImageColumn(name="image", height=images.shape[1], width=images.shape[2], **self.get_params())
        return np.asarray(column.encode_pixels(images) * GRID)


class ModuleEncoder(_Fixed):
    """Texts or tensors, through a frozen copy of a torch module; see `FrozenModule`."""

    def __init__(self, module: "torch.nn.Module", low: float = -1.0, high: float = 1.0) -> None:
        self.module, self.low, self.high = module, low, high

    def transform(self, X: Iterable[Any]) -> Floats:
        from expunge.features.frozen import FrozenModule

        inputs = X.to_numpy() if isinstance(X, pd.DataFrame) else X
        return np.asarray(FrozenModule(self.module, low=self.low, high=self.high).encode(inputs) * GRID)
