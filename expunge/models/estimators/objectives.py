"""Whether a scikit-learn model was fitted to the risk that an erasure assumes.

That risk gives every record the same weight, and has an L2 penalty. Settings show some other risks. Sample
weights, other records and a fit that stopped early leave no mark on a model, so they show only in how far
it is from the optimum.
"""

from typing import Any

import numpy as np

from expunge.arrays import Floats
from expunge.errors import InputError, Reason

RETRAIN = (
    "To take a person out of it, train it again without their records. Expunge does that at each erasure, "
    "and has it audited, for a model that you name by its import path: expunge run DATA --model MODULE:NAME"
)
# The root mean square by which a model's outputs may differ from the optimum's, as a share of their spread.
# Iterative solvers stop at about 1% or less, at their default tolerance. Direct ones leave only rounding.
ITERATIVE_GAP, DIRECT_GAP = 0.02, 1e-5


def refuse_other_settings(model: Any) -> None:
    """Refuse a fitted model whose settings weigh its records unevenly, or change its loss or penalty."""
    settings = model.get_params()
    penalty, classes = settings.get("penalty", "l2"), len(getattr(model, "classes_", ()))
    one_against_rest = settings.get("multi_class") == "ovr" or settings.get("solver") == "liblinear"
    faults = {
        "class weights": settings.get("class_weight") is not None,
        "positive=True": settings.get("positive"),
        "an L1 penalty": penalty == "l1" or (penalty != "l2" and settings.get("l1_ratio")),
        "one fit for each class": one_against_rest and classes > 2,
        "an alpha for each class": np.size(settings.get("alpha")) > 1,
        "records held out for early stopping": settings.get("early_stopping") and model.solver != "lbfgs",
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise InputError(f"a {type(model).__name__} with {fault} cannot be adopted. {RETRAIN}")


def refuse_other_optimum(model: Any, outputs: Floats, optimum: Floats, target_spread: Floats) -> None:
    """Refuse a model whose outputs on the records, a column each, are not those of the optimum."""
    direct = getattr(model, "solver_", None) in ("cholesky", "svd") and model.coef_.dtype == np.float64
    # A model that has learnt little has almost no spread of its own, and one of a constant target has none.
    spread = optimum.std(axis=0) + 0.1 * target_spread
    rounding = 100 * np.finfo(model.coef_.dtype).eps * np.abs(optimum).max(axis=0)
    gap = np.sqrt(np.square(outputs - optimum).mean(axis=0))
    if (gap <= (DIRECT_GAP if direct else ITERATIVE_GAP) * spread + rounding).all():
        return
    causes = "it was not fitted on these records, or was fitted with sample weights"
    if not direct:
        causes += ", or has not converged (scale the features, raise max_iter or lower tol)"
    raise InputError(
        f"the {type(model).__name__} is not the best fit to these records, so adoption would change its "
        f"predictions: {causes}",
        Reason.RECORDS_MISMATCH,
    )
