"""Turning a model's expanded features back into those of the encoded record."""

import numpy as np

from expunge.arrays import UNIT, Encoded, Floats
from expunge.features.blocks import Shape, placed
from expunge.features.layout import Layout


def decoded(layout: Layout, features: Floats) -> Floats:
    """The record and its constant, from each row of φ. It is linear, so it decodes sums and multiples too."""
    if not layout.expansion:
        return features
    constant, parts = features[:, -1:], list[Floats]()
    for block, (expanded, start) in zip(layout.blocks, placed(layout.design_blocks), strict=False):
        own = features[:, start : start + expanded.size] * (
            1 if block.shape is Shape.DENSE else layout.shrink
        )
        if block.shape is Shape.SCALE:
            present = constant - own[:, -1:]
            beyond = np.hstack([present, own[:, :-1] + present / 2, np.zeros_like(present)])
            parts += [beyond[:, :-1] - beyond[:, 1:], own[:, -1:]]
        else:
            parts.append(own)
    return np.hstack([*parts, constant])


def decoded_pairs(layout: Layout, pairs: Floats) -> Floats:
    """Σ w·φφᵀ for the records and their constant, from that for the expanded features."""
    return decoded(layout, decoded(layout, pairs).T) if layout.expansion else pairs


def as_decoded(layout: Layout, encoded: Encoded) -> Encoded:
    """These records as a perfect attack gets them back. A ramp keeps a number to a 256th of its bin."""
    return np.rint(decoded(layout, layout.design(encoded))[:, :-1] * UNIT).astype(np.int16)
