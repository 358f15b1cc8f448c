"""The sizes of the backbones' layers, which a party can work out without torch."""

import math

# The filters of each convolution, and the side that its activations are pooled to for the head.
FILTERS = (24, 48)
POOLED = (5, 4)
HIDDEN = 128


def pooled_shapes(rows: int, columns: int) -> list[tuple[int, int]]:
    """Each convolution halves the image, and pooling never makes it larger again."""
    return [
        (min(side, math.ceil(rows / shrink)), min(side, math.ceil(columns / shrink)))
        for side, shrink in zip(POOLED, (2, 4), strict=True)
    ]
