"""The encoders as scikit-learn transformers. Each gives float64 features from 0 to 1, on the grid."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from expunge import noise
from expunge.arrays import GRID, Floats
from expunge.errors import InputError
from expunge.features.cells import Record, text_of
from expunge.features.drafting import draft_schema
from expunge.features.images import ImageColumn
from expunge.features.schema import Schema
from expunge.features.text import TextColumn

if TYPE_CHECKING:
    import torch


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A data frame, array or list of dicts, by the given schema or else by one drafted in `fit`.

    A draft has secure noise, so two fits differ. A `random_state` makes them repeatable, and lets anyone who
    guesses it take the noise away.
    """

    def __init__(self, schema: Schema | None = None, random_state: int | None = None) -> None:
        self.schema, self.random_state = schema, random_state

    def fit(self, X: Any, y: Any = None, subjects: Sequence[Any] | None = None) -> Self:
        """Sets `schema_` and `left_out_`. Pass `subjects` if one person has several rows."""
        if self.schema is not None:
            self.schema_, self.left_out_ = self.schema, dict[str, str]()
            return self
        records = _records(X)
        owners = [str(owner) for owner in (range(len(records)) if subjects is None else subjects)]
        with noise.drawing_from(
            noise.source() if self.random_state is None else noise.Seeded(self.random_state)
        ):
            draft = draft_schema(records, owners, list(records[0]) if records else [])
        self.schema_, self.left_out_ = draft.schema, draft.left_out
        return self

    def transform(self, X: Any) -> Floats:
        check_is_fitted(self)
        return np.asarray(self.schema_.encode(_records(X)) * GRID)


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
        return np.asarray(column.encode([_cell(text) for text in X]) * GRID)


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


def _records(table: Any) -> list[Record]:
    rows = pd.DataFrame(table).to_dict("records")
    return [{str(name): _cell(value) for name, value in row.items()} for row in rows]


def _cell(value: Any) -> str:
    return "" if pd.isna(value) else text_of(value)
