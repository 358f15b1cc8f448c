"""Fitting synthetic records to a stored Gram matrix, by gradient descent, until they are the true ones.

Each synthetic record holds a chance for each value of each column. A term of a cross has no column twice, so
the record's mean φ follows from those chances, and the fit pushes them toward one value each.
"""

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from expunge.arrays import UNIT, Encoded, Floats
from expunge.attacks.decoding import decoded
from expunge.attacks.guesses import CLOSE
from expunge.attacks.stored import pair_matrices
from expunge.errors import InputError
from expunge.features.blocks import Block, Shape, placed
from expunge.features.expansion import CROSS_SHIFT, is_crossed, plan_for
from expunge.features.layout import Layout
from expunge.models.cross_noise import CROSS_NOISE
from expunge.models.kind import Kind, State

Singles = NDArray[np.float32]
# A number is a mixture of values that are this many equal steps apart along its knots.
_STEPS = 32
_RATE, _LEAST_LOGIT = 0.3, -9


def is_fittable(layout: Layout) -> bool:
    """Whether a model of this layout has crosses, and only numbers and categories."""
    return bool(layout.crosses) and all(map(is_crossed, layout.blocks))


def fit_records(kind: Kind, state: State, layout: Layout, rounds: int = 300) -> Floats:
    """As many guesses as the state has records, each as its `places`. A round costs records × features²."""
    if not is_fittable(layout) or not (found := pair_matrices(kind, state, layout.design_width - 1)):
        raise InputError("fitting needs the Gram matrix of a table of numbers and categories, with crosses")
    count, rng = int(state.arrays["counts"].sum()), np.random.default_rng(0)
    # The constant's own entry shows how far the offsets have raised the diagonal.
    pairs = found[0] - (found[0][-1, -1] - count) * np.eye(layout.design_width)
    misfit, mixtures = _Misfit(pairs, float(state.arrays.get(CROSS_NOISE, 0))), _Mixtures(layout)
    logits = mixtures.drawn(decoded(layout, pairs[-1:])[0], count, rng)
    moves, sizes = [np.zeros_like(each) for each in logits], np.zeros((len(logits), count), np.float32)
    for done in range(1, rounds + 1):
        chances = [softmax(each, axis=0) for each in logits]
        slopes = mixtures.slopes(chances, misfit)
        # As Adam, with one size of step for a record's column. A value that is nearly out can come back.
        for own, chance, slope, move, size in zip(logits, chances, slopes, moves, sizes, strict=True):
            pull = (slope - (slope * chance).sum(axis=0)) * (chance + 0.02)
            move += 0.2 * (pull - move)
            size += 0.05 * (np.square(pull).mean(axis=0) - size)
            own -= _RATE * move / (np.sqrt(size / (1 - 0.95**done)) + 1e-12)
            np.maximum(own - own.max(axis=0), _LEAST_LOGIT, out=own)
    return np.column_stack([_guess(*each) for each in zip(layout.blocks, logits, strict=True)])


def places(layout: Layout, encoded: Encoded) -> Floats:
    """For each column, a category's slot, or where a number is along its knots, from 0 to 1."""
    return np.column_stack(
        [
            encoded[:, start : start + block.size] @ np.arange(block.size) / (UNIT * _length(block))
            for block, start in placed(layout.blocks)
        ]
    )


def matched(guesses: Floats, records: Floats) -> NDArray[np.bool_]:
    """For each record's `places`, whether one guess has all its categories and is close in its numbers."""
    return np.asarray(scipy.spatial.KDTree(guesses).query(records, p=np.inf)[0] <= CLOSE)


class _Misfit:
    """The weighted squares of the gap to the stored pairs, in the directions of their eigenvectors."""

    def __init__(self, pairs: Floats, noise: float) -> None:
        values, vectors = np.linalg.eigh(pairs)
        values = np.abs(values) + 0.05
        whitening = (vectors / np.sqrt(values)).T
        self._whitening, self._pairs = whitening.astype(np.float32), pairs.astype(np.float32)
        self._weights = (1 / (1 + 3 * noise**2 * pairs[-1, -1] / np.outer(values, values))).astype(np.float32)

    def slope(self, features: Singles) -> Singles:
        """In each feature (the row) of each record (the column), up to a factor."""
        gap = self._whitening @ (features @ features.T - self._pairs) @ self._whitening.T
        return np.asarray(self._whitening.T @ (gap * self._weights) @ self._whitening @ features)


class _Mixtures:
    """Each column's values, and the features and splits that each value gives."""

    def __init__(self, layout: Layout) -> None:
        self._layout, plan = layout, plan_for(layout.blocks, layout.expansion)
        self._own, self._splits = list[Singles](), list[Singles]()
        base = layout.synthesise(1, np.random.default_rng(0))
        for place, (block, start) in enumerate(placed(layout.blocks)):
            records = base.repeat(len(options := _options(block)), axis=0)
            records[:, start : start + block.size] = np.rint(options * UNIT)
            expanded, first = placed(layout.design_blocks)[place]
            self._own.append(layout.design(records)[:, first : first + expanded.size].T.astype(np.float32))
            splits = plan.splits(records)
            self._splits.append(np.split(splits[:-1], len(layout.blocks))[place].astype(np.float32))
        self._constant, self._factors = np.float32(splits[-1, 0]), plan.factors % len(splits)
        self._signs = (plan.signs / (UNIT << CROSS_SHIFT)).astype(np.float32)
        each_split = sparse.identity(len(splits), np.float32, "csc")
        self._adders = [[each_split[:, factor].tocsr() for factor in term] for term in self._factors]

    def drawn(self, sums: Floats, count: int, rng: np.random.Generator) -> list[Singles]:
        """Logits to start from, whose columns are independent and have about these sums of the record."""
        logits = []
        for block, start in placed(self._layout.blocks):
            options = _options(block)
            shares = np.log(options / options.sum(axis=0) @ sums[start : start + block.size].clip(0) + 0.01)
            scores = shares[:, None] + rng.gumbel(size=(len(options), count))
            logits.append(
                (shares[:, None] + 3 * (scores == scores.max(axis=0)) + 0.1 * scores).astype(np.float32)
            )
        return logits

    def slopes(self, chances: list[Singles], misfit: _Misfit) -> list[Singles]:
        """Of the misfit in each chance."""
        ones = np.ones((1, chances[0].shape[1]), np.float32)
        splits = np.vstack([*map(np.matmul, self._splits, chances), self._constant * ones])
        terms = splits[self._factors]
        crosses = (terms.prod(axis=1) * self._signs).sum(axis=0)
        slope = misfit.slope(np.vstack([*map(np.matmul, self._own, chances), crosses, ones]))
        *own, crossed = np.split(slope[:-1], np.cumsum([len(each) for each in self._own]))
        in_splits = np.zeros_like(splits)
        for term, signs, adders in zip(terms, self._signs, self._adders, strict=True):
            signed = crossed * signs
            for place, adder in enumerate(adders):
                in_splits += adder @ (signed * term[place - 1] * term[place - 2])
        parts = zip(self._own, own, self._splits, np.split(in_splits[:-1], len(chances)), strict=True)
        return [features.T @ first + split.T @ second for features, first, split, second in parts]


def _length(block: Block) -> int:
    return block.size - 2 if block.shape is Shape.SCALE else 1


def _values(block: Block) -> Floats:
    """The `places` of the values that are tried. A number's last is the missing one."""
    if block.shape is Shape.CHOICE:
        return np.arange(block.size, dtype=np.float64)
    return np.append(np.linspace(0, 1, _STEPS + 1), (block.size - 1) / _length(block))


def _options(block: Block) -> Floats:
    return (1 - np.abs(_values(block)[:, None] * _length(block) - np.arange(block.size))).clip(0, 1)


def _guess(block: Block, logits: Singles) -> Floats:
    """The likeliest value, or for a number that is present, its mean."""
    values, best = _values(block), logits.argmax(axis=0)
    if block.shape is Shape.CHOICE:
        return np.asarray(values[best])
    return np.where(best == len(values) - 1, values[-1], values[:-1] @ softmax(logits[:-1], axis=0))
