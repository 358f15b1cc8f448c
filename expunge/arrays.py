"""Names for the array types used throughout, and carrying bytes in the one that a state is made of."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Features as whole numbers of grid steps: the form in which they travel and are committed to.
Encoded = NDArray[np.int16]
Labels = NDArray[np.str_]
Arrays = dict[str, Floats]

# One grid step. Sums of products of features on this grid are whole numbers of GRID² steps.
GRID = 2.0**-10
# The number of steps in a feature of 1.
UNIT = round(1 / GRID)
# So many bytes fit exactly in one float.
_PACKED = 6


def bytes_as_floats(data: bytes) -> Floats:
    """Whole numbers: the length, and then six bytes in each."""
    words = np.zeros((-(-len(data) // _PACKED), 8), np.uint8)
    words[:, :_PACKED] = np.frombuffer(data + bytes(-len(data) % _PACKED), np.uint8).reshape(-1, _PACKED)
    return np.append(float(len(data)), words.view("<u8").ravel())


def floats_as_bytes(floats: Floats) -> bytes:
    """The reverse of `bytes_as_floats`."""
    words = floats[1:].astype("<u8").view(np.uint8).reshape(-1, 8)
    return words[:, :_PACKED].tobytes()[: int(floats[0])]
