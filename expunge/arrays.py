"""Names for the array types used throughout."""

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
