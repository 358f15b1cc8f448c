"""Fitted scikit-learn models, given one last pass over their data so that they can forget.

scikit-learn leaves the intercept out of the penalty. So do the kinds here, or an adopted model would
not be the optimum of the risk that it was fitted to.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import Pipeline

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.models import kind
from expunge.models.calibration import Calibration, TotalNoise, for_unmeasured_shares
from expunge.models.capabilities import Forgets, Penalised
from expunge.models.convex.logistic import Logistic
from expunge.models.estimators.base import KindEstimator, KindRegressor, LinearClassifier, dense
from expunge.models.estimators.linear import LogisticClassifier, PenalisedEstimator
from expunge.models.estimators.objectives import RETRAIN, refuse_other_optimum, refuse_other_settings
from expunge.models.estimators.pipelines import adopt_pipeline

TARGET = ("target",)


@dataclass(frozen=True, kw_only=True)
class PolishedLogistic(Logistic):
    """Starts from a given θ, and penalises the last feature by `intercept_share` of λ."""

    intercept_share: float = 0.0

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        return given or super().start(width, classes, given)

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> kind.State | Arrays:
        theta = broadcast["theta"]
        width, columns = theta.shape
        # A shift of every class's intercept changes no probability; its penalty stays, to pin it at 0.
        centring = np.eye(columns) - (1 / columns if columns > 1 else 0)
        relief = self.l2 * (1 - self.intercept_share) * centring
        gradient, hessian = total["gradient"].copy(), total["hessian"].copy()
        gradient[-1] -= relief @ theta[-1]
        hessian[width - 1 :: width, width - 1 :: width] -= relief
        loss = total["loss"] - 0.5 * theta[-1] @ relief @ theta[-1]
        return super().advance(
            classes, broadcast, total | {"loss": loss, "gradient": gradient, "hessian": hessian}
        )


@dataclass(frozen=True, kw_only=True)
class CentredRidge(Forgets, Penalised):
    """State: `counts`, and the `mean` and `scatter` of the features and targets side by side.

    A step equals retraining up to rounding. Nothing is put on a grid, so it is not bit for bit.
    """

    name = "centred-ridge"
    counts_classes = True
    guarantee = kind.Guarantee.APPROXIMATE
    parameters = frozenset({"mean", "scatter"})
    loss = staticmethod(kind.squared_loss)

    intercept: bool = True
    classifies: bool = False

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        return super().classes_of(labels) if self.classifies else TARGET

    def summarise(self, rows: kind.Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        counts = rows.targets(classes).sum(axis=0) if self.classifies else np.full(1, float(len(rows.labels)))
        inputs = rows.features[:, :-1] if self.intercept else rows.features
        centred = np.hstack([inputs, self.targets(rows, classes)]) - broadcast.get("mean", 0.0)
        scatter = {"scatter": centred.T @ centred} if broadcast else {}
        return scatter | {"sum": centred.sum(axis=0), "counts": counts}

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> kind.State | Arrays:
        shift = total["sum"] / max(1.0, total["counts"].sum())
        if not broadcast:
            return {"mean": shift}
        left = kind.remaining_classes(classes, total["counts"])
        kept = np.concatenate([np.full(len(shift) - len(classes), True), total["counts"] > 0])
        scatter = (total["scatter"] - np.outer(total["sum"], shift))[np.ix_(kept, kept)]
        arrays = {"mean": (broadcast["mean"] + shift)[kept], "scatter": scatter}
        return kind.State(left, arrays | {"counts": total["counts"][total["counts"] > 0]})

    def weights(self, state: kind.State) -> Floats:
        mean, moments, split = state.arrays["mean"], state.arrays["scatter"], -len(state.classes)
        if not self.intercept:
            moments = moments + state.arrays["counts"].sum() * np.outer(mean, mean)
        gram, right = moments[:split, :split], moments[:split, split:]
        try:
            slopes: Floats = cho_solve(cho_factor(gram + self.l2 * np.eye(len(gram))), right)
        except LinAlgError:
            message = "the Hessian is singular: alpha is too small, or these records were not in the model"
            raise InputError(message, Reason.RECORDS_MISMATCH) from None
        return np.vstack([slopes, mean[split:] - mean[:split] @ slopes]) if self.intercept else slopes

    def calibrate(self, state: kind.State, weights: Floats, noise: TotalNoise) -> Calibration:
        """Its targets are 1 and −1."""
        return for_unmeasured_shares(len(state.classes), 0.5)

    def forget(self, state: kind.State, rows: kind.Rows) -> kind.State:
        share = self.summarise(rows, state.classes, state.arrays)
        left = {name: state.arrays.get(name, 0.0) - array for name, array in share.items()}
        after = self.advance(state.classes, state.arrays, left)
        assert isinstance(after, kind.State)
        return after

    def targets(self, rows: kind.Rows, classes: Sequence[str]) -> Floats:
        return 2 * rows.targets(classes) - 1 if self.classifies else rows.labels.astype(np.float64)[:, None]


@dataclass(repr=False, eq=False)
class AdoptedLogistic(LogisticClassifier):
    """scikit-learn's L2 logistic regression, with λ = 1 / C."""

    _: KW_ONLY
    intercept_share: float = 0.0

    def _kind(self) -> kind.Kind:
        share = self.intercept_share if self.fit_intercept else 1.0
        return self._deciding(
            PolishedLogistic(l2=self.l2, drift_budget=self.drift_budget, intercept_share=share)
        )

    def _given(self) -> Arrays:
        # The adopted weights are dropped here: beside later ones, they would give erased records away.
        start = vars(self).pop("_start", None)
        if start is None:
            return {}
        order = np.argsort(self._name(self.classes_, learn=False))
        return {"theta": start[:, order] if len(order) > 2 else start * (1 if order[0] == 0 else -1)}


class AdoptedRidge(KindRegressor, PenalisedEstimator):
    """scikit-learn's ridge regression, with λ = alpha."""

    def _kind(self) -> kind.Kind:
        return CentredRidge(l2=self.l2, intercept=self.fit_intercept)


@dataclass(repr=False, eq=False)
class AdoptedRidgeClassifier(LinearClassifier, PenalisedEstimator):
    """scikit-learn's ridge classifier, with λ = alpha."""

    _contrast = 0.5

    def _kind(self) -> kind.Kind:
        return self._deciding(CentredRidge(l2=self.l2, intercept=self.fit_intercept, classifies=True))


def adopt(model: Any, X: ArrayLike, y: ArrayLike, *, drift_budget: float = 0.1) -> Any:
    """A model like this one that can forget, from the records it was fitted on. `model` is not changed.

    It is a `LogisticRegression`, `Ridge` or `RidgeClassifier`, or a `Pipeline` in which only such a last step
    learns. The result is a `KindEstimator` or an `AdoptedPipeline`. Raises `InputError` for any other model,
    and for one that is not the unweighted optimum on `X` and `y`.
    """
    if type(model) is Pipeline:
        return adopt_pipeline(model, X, lambda last, features: _adopt(last, features, y, drift_budget))
    return _adopt(model, X, y, drift_budget)


def _adopt(model: Any, X: ArrayLike, y: ArrayLike, drift_budget: float) -> KindEstimator:
    _refuse_unsupported(model)
    adopted: KindEstimator
    if isinstance(model, LogisticRegression):
        # liblinear alone penalises the intercept, as the weight of a constant feature.
        share = model.intercept_scaling**-2.0 if model.solver == "liblinear" else 0.0
        adopted = AdoptedLogistic(
            1 / model.C, model.fit_intercept, drift_budget=drift_budget, intercept_share=share
        )
        rows = [dense(model.coef_).T, model.intercept_] if model.fit_intercept else [dense(model.coef_).T]
        vars(adopted)["_start"] = np.vstack(rows).astype(np.float64)
        method = "predict_proba"
    else:
        classifies = isinstance(model, RidgeClassifier)
        estimator = AdoptedRidgeClassifier if classifies else AdoptedRidge
        adopted = estimator(float(np.squeeze(model.alpha)), model.fit_intercept)
        method = "decision_function" if classifies else "predict"
    try:
        before = getattr(model, method)(X)
    except (TypeError, ValueError) as error:
        raise InputError(f"these are not the model's records: {error}") from None
    if hasattr(model, "classes_") and set(np.ravel(y).tolist()) != set(model.classes_.tolist()):
        raise InputError("these labels are not the model's classes", Reason.RECORDS_MISMATCH)
    try:
        after = getattr(adopted.fit(X, y), method)(X)
    except MemoryError:
        message = f"the curvature of {model.n_features_in_:,} features does not fit in memory. {RETRAIN}"
        raise InputError(message, Reason.TOO_LARGE) from None
    before, after = (np.reshape(outputs, (len(outputs), -1)) for outputs in (before, after))
    refuse_other_optimum(model, before, after, _target_spread(model, y, after))
    return adopted


def _target_spread(model: Any, y: ArrayLike, outputs: Floats) -> Floats:
    """The standard deviation of what each column of a model's outputs is fitted to."""
    if type(model) is Ridge:
        return np.array([np.asarray(y, dtype=np.float64).std()])
    shares = np.unique(np.ravel(y), return_counts=True)[1][: outputs.shape[1]] / len(outputs)
    return np.asarray(np.sqrt(shares * (1 - shares)) * (2 if type(model) is RidgeClassifier else 1))


def _refuse_unsupported(model: Any) -> None:
    name = type(model).__name__
    if type(model) not in (LogisticRegression, Ridge, RidgeClassifier):
        raise InputError(
            f"a {name} cannot be adopted; a LogisticRegression, Ridge or RidgeClassifier can. {RETRAIN}"
        )
    if not hasattr(model, "coef_"):
        raise InputError(f"the {name} is not fitted")
    refuse_other_settings(model)
    if getattr(model, "penalty", "l2") is None or getattr(model, "C", None) == math.inf:
        raise InputError(f"a {name} with no penalty (λ = 0) cannot be adopted. {RETRAIN}")
    if type(model) is Ridge and model.coef_.size > model.n_features_in_:
        raise InputError(f"a {name} with several targets cannot be adopted. {RETRAIN}")
