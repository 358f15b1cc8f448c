"""Clearing the parts of a network's curvature that no remaining record uses; see `expunge.models.users`.

This concerns the linear layers that are applied to the record itself. A convolution shares its weights among
the features, and has none that one feature alone reaches.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Arrays, Floats
from expunge.models.users import USERS, count_users, unused_pairs

if TYPE_CHECKING:
    from expunge.networks.function import Function


def counted(function: "Function", features: Floats, *, full_hessian: bool) -> Arrays:
    """The users of each pair of features for a full Hessian, and of each feature for Kronecker factors.

    The factor of the features does not depend on θ, so a subtraction leaves only rounding in it.
    """
    if not function.input_layers:
        return {}
    return {USERS: count_users(features) if full_hessian else (features != 0).sum(axis=0, dtype=np.float64)}


def cleared(function: "Function", sums: Arrays) -> tuple[Arrays, NDArray[np.bool_]]:
    """The sums without their unused entries, and which weights multiply an unused feature."""
    if USERS not in sums:
        return sums, np.zeros(function.size, dtype=bool)
    if "hessian" in sums:
        pairs = unused_pairs(sums[USERS])[np.ix_(function.multiplied, function.multiplied)]
        return sums | {"hessian": np.where(pairs, 0.0, sums["hessian"])}, pairs.diagonal()
    unused, kept = sums[USERS] == 0, dict(sums)
    for name in (f"inputs_{place}" for place in function.input_layers):
        # A layer with no bias has no row for the constant.
        rows = unused[: len(sums[name])]
        kept[name] = np.where(rows[:, None] | rows, 0.0, sums[name])
    return kept, unused[function.multiplied]
