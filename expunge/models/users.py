"""Counting who uses each pair of features, so that an approximate model can clear what nobody uses.

An erasure subtracts a record's curvature at a later θ than it was recorded at, which leaves a small multiple
of the record. Where other records' curvature lies on top, that is hidden. Where none does, it is cleared.
"""

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.features.layout import Layout, Shape
from expunge.models.kind import OFFSET
from expunge.models.summation import triangles

# The arrays' names. A state that was stored without them is erased without clearing.
USERS, BLOCKS = "users", "blocks"


def count_users(features: Floats) -> Floats:
    """For each pair of features, the records in which neither is 0: the lower triangle, row by row."""
    used = (features != 0).astype(np.float64)
    return triangles.pack(used.T @ used)


def users_left(users: Floats, leaving: Floats) -> Floats:
    """The difference of two counts. Raises `InputError` if more records leave than there were."""
    if (leaving > users).any():
        raise InputError("these records were not all in the model", Reason.RECORDS_MISMATCH)
    return users - leaving


def unused_pairs(users: Floats) -> NDArray[np.bool_]:
    """A square matrix, whose diagonal says which features are unused."""
    return np.asarray(triangles.unpack(users) == 0)


def given_blocks(layout: Layout) -> Arrays:
    """Makes training store `BLOCKS`: for each feature of φ, 0 or the number of a block that adds up to 1."""
    numbers = [0 if block.shape is Shape.DENSE else place for place, block in enumerate(layout.blocks, 1)]
    return {OFFSET + BLOCKS: np.repeat([*numbers, 0.0], [*(block.size for block in layout.blocks), 1])}


def project(weights: Floats, unused: NDArray[np.bool_], blocks: Floats) -> Floats:
    """The shortest weights that give the same scores to every well-formed record with no unused feature.

    An unused feature's weight becomes 0. Setting just that to 0 would do as well, but scores cannot tell a
    block's weights from the constant's, so a Q2 audit could not work out the result.
    """
    kept = np.where(unused[:, None], 0.0, weights)
    # Each row is a change of weights that moves no such score: a block up, and the constant down.
    idle = ((blocks == np.unique(blocks[blocks > 0])[:, None]) & ~unused).astype(np.float64)
    idle[:, -1] = -1
    return np.asarray(kept - idle.T @ np.linalg.solve(idle @ idle.T, idle @ kept))
