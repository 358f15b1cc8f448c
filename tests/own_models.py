"""A user's own module of models, which tests name by import paths such as `own_models:by_column_names`."""

import os

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier


def by_column_names():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, ["age"]), (OneHotEncoder(), ["town"]))
    return make_pipeline(columns, LogisticRegression())


def stacked():
    members = [
        ("free", RandomForestClassifier(3, n_jobs=-1)),
        ("fixed", DecisionTreeClassifier(random_state=7)),
    ]
    return StackingClassifier(members, cv=KFold(2, shuffle=True))


def searched():
    return GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=2, scoring="roc_auc")


def cautious():
    return FixedThresholdClassifier(LogisticRegression(), threshold=0.8)


def ranked():
    return make_pipeline(QuantileTransformer(n_quantiles=20), LogisticRegression())


def scaled_neighbours():
    return make_pipeline(StandardScaler(), KNeighborsClassifier())


def calibrated_svm():
    return CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC()), cv=2)


def bagged_neighbours():
    return BaggingClassifier(KNeighborsClassifier(), n_estimators=2, max_features=3)


def imputed_by_neighbours():
    return make_pipeline(make_column_transformer((KNNImputer(), ["age", "income"])), LogisticRegression())


def landmarks():
    return make_pipeline(StandardScaler(), Nystroem(n_components=10), LogisticRegression())


def kernel_components():
    return make_pipeline(KernelPCA(2), LogisticRegression())


def with_a_lambda():
    return make_pipeline(FunctionTransformer(lambda rows: rows), DecisionTreeClassifier())


def broken():
    raise RuntimeError("no licence")


class Unseeded(LogisticRegression):
    """Draws from the operating system, whatever its `random_state` says."""

    def fit(self, X, y):
        weights = np.frombuffer(os.urandom(len(y)), np.uint8) + 1.0
        return super().fit(X, y, sample_weight=weights)
