"""What leaving records out would do to a fitted estimator. Nothing here changes the model.

These are Q1 and Q2 of "Making Machine Learning Forget", section 4.1. The paper's risk is a mean over n
records, so it writes Q1 = H⁻¹g / n. The risk here is a sum, Σℓ + (λ/2)‖θ‖² with λ fixed. Its Hessian is
n times the mean's, and the same quantity is Q1 = H⁻¹g.

A change in the weights is shaped like `numpy.column_stack([coef_, intercept_])`, without the last
column if the model has no intercept, and with one row for two classes or for regression.
"""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.models.capabilities import Rankable

if TYPE_CHECKING:
    from expunge.models.estimators.base import KindClassifier, KindRegressor

Estimator: TypeAlias = "KindClassifier | KindRegressor"


def q1(model: Estimator, X: ArrayLike, y: ArrayLike) -> Floats:
    """The paper's change in the weights when these training records leave together: H⁻¹g_S."""
    features, slopes = _gradients(model, X, y)
    return model.outputs(_smooth(model).solve(model.state_, (features.T @ slopes)[None])[0]).T


def corrected_q1(model: Estimator, X: ArrayLike, y: ArrayLike) -> Floats:
    """The change that `forget` makes, (H − H_S)⁻¹g_S. Under squared loss it equals retraining."""
    kind, rows, state = _smooth(model), model.rows(X, y), model.state_
    expected = kind.expect(state, [rows], kind.as_trained(rows.features) @ model.model_.weights)
    if expected.state.classes != state.classes:
        raise InputError("without these records the model loses a class or is retired, so there is no step")
    return model.outputs(expected.moves(model.model_.weights)).T


def q2(model: Estimator, X: ArrayLike, y: ArrayLike, X_test: ArrayLike, y_test: ArrayLike) -> Floats:
    """The paper's change in each test record's loss when one training record leaves: ∇ℓ(x′)ᵀH⁻¹g.

    The result has a row a test record and a column a training record. Columns add up for a group.
    """
    leaving, tested = _gradients(model, X, y), _gradients(model, X_test, y_test)
    # H⁻¹ is symmetric, so it is applied to whichever side has fewer records.
    flipped = len(leaving[0]) < len(tested[0])
    (few, few_slopes), (many, many_slopes) = (leaving, tested) if flipped else (tested, leaving)
    pulls = _smooth(model).solve(model.state_, few[:, :, None] * few_slopes[:, None, :])
    changes = np.stack([(many @ pull * many_slopes).sum(axis=1) for pull in pulls])
    return changes.T if flipped else changes


def _smooth(model: Estimator) -> Rankable:
    kind = model.model_.kind
    if not isinstance(kind, Rankable):
        raise InputError(f"a {kind.name} model has no Hessian of a risk, so it has no Q1 or Q2")
    return kind


def _gradients(model: Estimator, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """Each record's φ and ∂ℓ/∂scores, whose outer product is its gradient."""
    kind, rows = _smooth(model), model.rows(X, y)
    features = kind.as_trained(rows.features)
    return features, kind.slopes(features @ model.model_.weights, kind.targets(rows, model.model_.classes))
