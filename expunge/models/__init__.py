"""Models that can forget.

The estimators load on first use, so that a service can import a kind without scikit-learn.
"""

# ruff: noqa: F403, F405
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from expunge.models.estimators.adopted import *
    from expunge.models.estimators.counting import *
    from expunge.models.estimators.linear import *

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
