"""Models that can forget.

The estimators load on first use, so that a service can import a kind without scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from expunge.models.estimators.adopted import AdoptedLogistic, AdoptedRidge, AdoptedRidgeClassifier, adopt
    from expunge.models.estimators.counting import (
        CategoricalNaiveBayes,
        GaussianNaiveBayes,
        NaiveBayes,
        OneStepKMeans,
    )
    from expunge.models.estimators.linear import (
        ExactClassifier,
        LeastSquaresSVC,
        LogisticClassifier,
        NewtonLogisticClassifier,
        RidgeRegressor,
        SmoothHingeSVC,
    )

__all__ = [
    "AdoptedLogistic",
    "AdoptedRidge",
    "AdoptedRidgeClassifier",
    "CategoricalNaiveBayes",
    "ExactClassifier",
    "GaussianNaiveBayes",
    "LeastSquaresSVC",
    "LogisticClassifier",
    "NaiveBayes",
    "NewtonLogisticClassifier",
    "OneStepKMeans",
    "RidgeRegressor",
    "SmoothHingeSVC",
    "adopt",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in ("linear", "counting", "adopted"):
            if estimator := getattr(import_module(f"{__name__}.estimators.{home}"), name, None):
                return estimator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
