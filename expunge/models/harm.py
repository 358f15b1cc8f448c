"""Q2 summed over trusted examples: what each subject's erasure would do to their loss.

The examples that the model gets most wrong have the steepest loss, so they lead. The rest keep a
subject from being blamed for mistakes that their records prevent elsewhere.
"""

from collections.abc import Callable

import numpy as np

from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.models.convex import Convex
from expunge.models.kind import Kind, Rows, State
from expunge.models.summation.exact import Exact


def rankable(kind: Kind) -> Exact | Convex:
    if not isinstance(kind, Exact | Convex):
        message = f"a {kind.name} model cannot rank its subjects; exact, ridge, ls-svm, logistic and svm can"
        raise ExpungeError(Reason.NOT_ALLOWED, message)
    return kind


def loss_change(
    kind: Exact | Convex, state: State, weights: Floats, examples: Rows
) -> Callable[[Rows], float]:
    """From a subject's records to the change, which is negative for a harmful one. It takes one solve."""

    def slopes(rows: Rows) -> Floats:
        return kind.slopes(rows.features @ weights, kind.targets(rows, state.classes))

    pull = kind.solve(state, (examples.features.T @ slopes(examples))[None])[0]
    return lambda rows: float(np.vdot(rows.features @ pull, slopes(rows)))
