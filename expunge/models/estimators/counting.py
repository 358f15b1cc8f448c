"""scikit-learn estimators for the kinds that only count and average: naive Bayes and k-means."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from expunge.arrays import GRID, Arrays, Floats
from expunge.errors import InputError
from expunge.models.estimators.base import KindClassifier, KindClusterer, SummedEstimator, dense
from expunge.models.kind import Kind
from expunge.models.summation.bayes import Categorical, GaussianBayes, Multinomial
from expunge.models.summation.clusters import KMeans


class BayesEstimator(KindClassifier, SummedEstimator):
    """A classifier whose scores are the logarithms of joint probabilities."""

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        return np.asarray(log_softmax(self._ordered(self._scores(X)), axis=1))


@dataclass(repr=False, eq=False)
class NaiveBayes(BayesEstimator):
    """Multinomial naive Bayes that forgets exactly. Nothing is squared, so its grid can be fine."""

    kind = Multinomial

    alpha: float = 1.0
    _: KW_ONLY
    grid: float = 2.0**-20

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = True
        return tags


@dataclass(repr=False, eq=False)
class CategoricalNaiveBayes(BayesEstimator):
    """Naive Bayes on codes from 0 to `categories` − 1, which forgets exactly.

    `categories` is one number, or one a column. It is declared because a column's largest code can be one
    person's.
    """

    categories: int | Sequence[int] = 2
    alpha: float = 1.0

    def _kind(self) -> Kind:
        return self._deciding(Categorical(alpha=self.alpha, grid=1.0))

    def _given(self) -> Arrays:
        sizes = np.asarray(self.categories, dtype=np.float64)
        if sizes.shape not in ((), (self.n_features_in_,)) or (sizes < 2).any() or (sizes % 1).any():
            raise InputError("categories must be a whole number from 2 up, or one such for each column")
        return {"sizes": np.resize(sizes, self.n_features_in_)}

    def _design(self, table: Any) -> Floats:
        codes = dense(table)
        sizes = self._given()["sizes"].astype(np.intp)
        if (wrong := (codes < 0) | (codes >= sizes) | (codes % 1 != 0)).any():
            column = int(wrong.any(axis=0).argmax())
            raise InputError(
                f"column {column} must hold codes from 0 to {sizes[column] - 1}; see `categories`"
            )
        features = np.zeros((len(codes), sizes.sum() + 1))
        np.put_along_axis(features, codes.astype(np.intp) + sizes.cumsum() - sizes, 1.0, axis=1)
        features[:, -1] = 1
        return features


@dataclass(repr=False, eq=False)
class GaussianNaiveBayes(BayesEstimator):
    """Gaussian naive Bayes that forgets exactly."""

    kind = GaussianBayes

    _: KW_ONLY
    var_smoothing: float = 1e-9
    grid: float = GRID

    def _unnoticed(self, kind: Kind, variances: Floats, count: int) -> float:
        return float(self.var_smoothing * variances.max())


@dataclass(repr=False, eq=False)
class OneStepKMeans(KindClusterer, SummedEstimator):
    """One step of k-means from `centres`, which forgets exactly. `y` is ignored.

    No erasure changes the centres, so with given ones `guarantee_` is `partial`. By default
    they are drawn from `seed`, for features in [0, 1].
    """

    n_clusters: int = 8
    _: KW_ONLY
    centres: ArrayLike | None = None
    seed: int = 0
    grid: float = GRID

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        return super().fit(X, ())

    def partial_fit(self, X: ArrayLike, y: ArrayLike | None = None, classes: ArrayLike | None = None) -> Self:
        return super().partial_fit(X, ())

    @property
    def cluster_centers_(self) -> Floats:
        return self.model_.weights[:-1].T.copy()

    def _kind(self) -> Kind:
        return KMeans(clusters=self.n_clusters, seed=self.seed, grid=self.grid)

    def _given(self) -> Arrays:
        return {} if self.centres is None else {"centres": np.asarray(self.centres, dtype=np.float64)}

    def _unnoticed(self, kind: Kind, variances: Floats, count: int) -> float:
        return float(variances.max())
