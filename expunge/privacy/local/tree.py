"""A decision tree learnt from reconstructed distributions (Agrawal and Srikant, 2000).

As in their ByClass method, each column's distribution is reconstructed within each class, by iterating
Bayes' rule. A report tells of one column, so the tree takes columns to be independent given the class.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import Floats
from expunge.features.layout import Shape
from expunge.privacy.reports import Columns

Mask = NDArray[np.bool_]

ITERATIONS = 200
# A split must lower the Gini impurity of the whole population by this much.
LEAST_GAIN = 3e-4


@dataclass(frozen=True)
class Leaf:
    """A node of the tree that is not split."""

    allowed: Mask
    """Which values of each column lead here."""
    mass: Floats
    """The share of the population that is here and in each class."""


def reconstruct(table: Columns, tallies: Floats, truth: Floats, answers: Floats) -> tuple[Floats, Floats]:
    """P(class) and P(value | class), from the number of reports of each value and class.

    `truth` and `answers` are each column's p and K.
    """

    def by_column(array: Floats) -> Floats:
        return np.repeat(np.add.reduceat(array, table.starts), table.sizes, axis=0)

    p, k = (np.repeat(array, table.sizes)[:, None] for array in (truth, answers))
    # A trace of a report in every cell keeps each division defined.
    tallies = tallies + 1e-6
    joint = np.ones_like(tallies) / k
    for _ in range(ITERATIONS):
        ratio = tallies / (p * joint + (1 - p) / k)
        joint *= p * ratio + (1 - p) / k * by_column(ratio.sum(axis=1, keepdims=True))
        joint /= by_column(joint.sum(axis=1, keepdims=True))
    # What nobody reported shrinks at each iteration, and must not underflow to zero.
    joint = np.maximum(joint, np.finfo(np.float64).tiny)
    prior = (joint * p**2 * by_column(tallies.sum(axis=1, keepdims=True))).sum(axis=0)
    return prior / prior.sum(), joint / by_column(joint)


def grow(table: Columns, conditional: Floats, node: Leaf, depth: int) -> list[Leaf]:
    """The leaves under a node, split greedily by Gini impurity."""
    best, children = LEAST_GAIN, []
    for column in range(len(table.sizes) if depth else 0):
        span = table.span(column)
        values = span.start + np.flatnonzero(node.allowed[span])
        if len(values) < 2:
            continue
        masses = node.mass * conditional[values] / conditional[values].sum(axis=0)
        for order in _orders(masses, table.shapes[column]):
            left, right = masses[order].cumsum(axis=0)[:-1], masses[order[::-1]].cumsum(axis=0)[-2::-1]
            gains = _purity(left) + _purity(right) - _purity(node.mass)
            cut = int(gains.argmax())
            # Rounding must not choose between equal splits: every party has to grow the same tree.
            if gains[cut] > best * (1 + 1e-9):
                best, (low, high) = gains[cut], np.split(values[order], [cut + 1])
                children = [_without(node, high, left[cut]), _without(node, low, right[cut])]
    return [leaf for child in children for leaf in grow(table, conditional, child, depth - 1)] or [node]


def probabilities(table: Columns, leaves: list[Leaf], membership: Floats) -> Floats:
    """P(class) for each record. A number between two knots goes partly down both sides of a cut there."""
    total = np.zeros((len(membership), len(leaves[0].mass)))
    for leaf in leaves:
        spans = [table.span(c) for c in np.flatnonzero(~np.logical_and.reduceat(leaf.allowed, table.starts))]
        reach = np.prod([np.ones(len(total)), *(membership[:, s] @ leaf.allowed[s] for s in spans)], axis=0)
        total += np.outer(reach, leaf.mass / leaf.mass.sum())
    return total


def _orders(masses: Floats, shape: Shape) -> Iterator[NDArray[np.int64]]:
    """The orders of a column's values whose cuts are tried: a scale's own, or by each class's share."""
    if shape is Shape.CHOICE:
        yield from np.argsort(masses / masses.sum(axis=1, keepdims=True), axis=0, kind="stable").T
    else:
        yield np.arange(len(masses))


def _purity(masses: Floats) -> Floats:
    return np.asarray(np.square(masses).sum(axis=-1) / masses.sum(axis=-1))


def _without(node: Leaf, values: NDArray[np.int64], mass: Floats) -> Leaf:
    allowed = node.allowed.copy()
    allowed[values] = False
    return Leaf(allowed, mass)
