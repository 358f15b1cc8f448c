"""Reading records out of one stored state, with no queries and no knowledge of anyone in it.

A matrix of pairs of features is Σ w·φφᵀ. Where one record alone uses a feature, that feature's row is a
multiple of the record. Each attack returns its guesses as encoded records, most of which may be wrong.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from expunge.arrays import GRID, UNIT, Encoded, Floats
from expunge.attacks.decoding import decoded, decoded_pairs
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.models.capabilities import Rankable
from expunge.models.kind import Kind, State
from expunge.models.summation import triangles

# A guess with fewer features than this could be right by chance, as "ok" is a whole message.
LEAST_FEATURES = 6
# The share of features that a guess and a record must have in common, of those that either has.
MOST = 0.75

# How many times a guess at a record under noise is improved.
_REFINEMENTS = 12


@dataclass(frozen=True)
class Recovery:
    """How many of some records are among an attack's guesses."""

    records: int
    whole: int
    """Every feature is right."""
    most: int
    """The features in use are right, but for a quarter. This includes the whole ones."""


def read_stored(kind: Kind, state: State, layout: Layout) -> Encoded:
    """The distinct guesses of all the attacks below. Compare them with records `as_decoded`."""
    guesses = [from_small_classes(state, layout)]
    for stored in pair_matrices(kind, state, layout.design_width - 1):
        pairs = decoded_pairs(layout, stored)
        guesses += [from_rows(pairs), peel(pairs), from_noisy_rows(pairs)]
    return np.unique(np.vstack(guesses), axis=0)


def recovery(guesses: Encoded, records: Encoded) -> Recovery:
    """Compare guesses with the true records, of members or of people who were erased."""
    if guesses.ndim != 2 or records.ndim != 2 or guesses.shape[1] != records.shape[1]:
        raise InputError("guesses are compared with records of the same width")
    known = {guess.tobytes() for guess in guesses.astype(np.int16)}
    whole = np.array([record.tobytes() in known for record in records.astype(np.int16)], dtype=bool)
    guessed, used = ((rows != 0).astype(np.float32) for rows in (guesses, records))
    shared = guessed @ used.T
    near = shared >= MOST * (guessed.sum(axis=1)[:, None] + used.sum(axis=1) - shared)
    most = near.any(axis=0) & (used.sum(axis=1) >= LEAST_FEATURES)
    return Recovery(len(records), int(whole.sum()), int((whole | most).sum()))


def pair_matrices(kind: Kind, state: State, width: int) -> list[Floats]:
    """Each matrix Σ w·φφᵀ that the state holds, without its penalty. The last row is the constant's."""
    arrays, side = state.arrays, width + 1
    if "gram" in arrays:
        found = [triangles.unpack(arrays["gram"]) * GRID**2]
    elif "hessian" in arrays:
        penalty = kind.l2 * np.eye(side) if isinstance(kind, Rankable) else 0.0
        # A class's block, or that of a unit in a network's first layer. The first two are enough.
        starts = range(0, min(2 * side, len(arrays["hessian"]) - width), side)
        return [arrays["hessian"][start : start + side, start : start + side] - penalty for start in starts]
    else:
        found = [arrays["inputs_0"]] if "inputs_0" in arrays else []
    return [matrix for matrix in found if len(matrix) == side]


def from_rows(pairs: Floats) -> Encoded:
    """Each row over its entry for the constant. That is the record of a sole user, present or erased."""
    rows = pairs[:-1][pairs[:-1, -1] != 0]
    steps = np.rint(rows[:, :-1] / rows[:, -1:] * UNIT)
    return np.asarray(steps[((steps >= 0) & (steps <= UNIT)).all(axis=1)], dtype=np.int16)


def peel(pairs: Floats) -> Encoded:
    """Read a sole user's record, subtract it so that others come to stand alone, and repeat."""
    left, found = pairs.copy(), list[Floats]()
    waiting = set(range(len(left) - 1))
    while waiting:
        row = left[feature := waiting.pop()]
        if not (row[-1] > 1e-9 and row[feature] > 0):
            continue
        steps, weight = row / row[-1] * UNIT, row[-1] ** 2 / row[feature]
        whole = np.rint(steps)
        # The mean of several records can lie on the grid too, but its weight is above 1.
        if weight > 1 + 1e-9 or np.abs(steps - whole).max() > 1e-4 or whole.min() < 0 or whole.max() > UNIT:
            continue
        used = np.flatnonzero(whole)
        left[np.ix_(used, used)] -= weight * np.outer(whole[used], whole[used]) * GRID**2
        found.append(whole[:-1])
        waiting.update(used[:-1].tolist())
    return np.array(found, dtype=np.int16).reshape(len(found), len(left) - 1)


def from_noisy_rows(pairs: Floats) -> Encoded:
    """For features that are 0 or 1, such as words, under noise.

    A record adds 1 to every pair of its words, so averaging the rows of a guess's words lowers the noise
    and improves the guess. Guesses start from rare words' rows, and from the leading eigenvectors.
    """
    records, inner = max(1.0, float(pairs[-1, -1])), pairs[:-1, :-1].copy()
    # Only noise makes a sum of products negative.
    negative = inner[inner < 0]
    noise = float(np.square(negative).mean()) if negative.size else 0.0
    counts = inner.diagonal() - (np.quantile(inner.diagonal(), 0.1) if noise else 0)
    counts = ((counts + pairs[-1, :-1]) / 2).clip(0.5, records)
    expected = np.outer(counts, counts) / records
    variance = noise + expected + 0.05
    excess, evidence = (inner - expected) / np.sqrt(variance), (inner - expected - 0.5) / variance
    np.fill_diagonal(excess, 0)
    np.fill_diagonal(evidence, 0)
    prior, rare = np.log(counts / records), np.argsort(counts)[: 3 * len(counts) // 4 : 3]
    leading = np.linalg.eigh(excess)[1][:, -16:].T
    starts = np.vstack([leading, -leading])
    clusters = [_densest(starts, excess, size) for size in (24, 48, 96) if size < len(counts)]
    beliefs = np.vstack([expit(prior + evidence[rare]), *clusters])
    for _ in range(_REFINEMENTS):
        beliefs[np.arange(len(rare)), rare] = 1
        beliefs = (beliefs + expit(prior + beliefs @ evidence)) / 2
    chosen = beliefs > 0.5
    return np.asarray(chosen[chosen.sum(axis=1) >= LEAST_FEATURES] * UNIT, dtype=np.int16)


def from_small_classes(state: State, layout: Layout) -> Encoded:
    """The sums of a class or cluster that has one member, which are that member's record."""
    sums, counts = state.arrays.get("moments", state.arrays.get("sums")), state.arrays["counts"]
    width = layout.width
    if sums is None or sums.ndim != 2 or len(sums) < layout.design_width - 1:
        return np.zeros((0, width), np.int16)
    sums = decoded(layout, sums.T).T
    # Sums of squares, where there are any, come first.
    own = sums[width : 2 * width] if len(sums) == 2 * width else sums[:width]
    return np.asarray(own[:, counts == 1].T.clip(0, UNIT), dtype=np.int16)


def _densest(starts: Floats, excess: Floats, size: int) -> Floats:
    """From each start, the features that are most often paired with each other: so many, marked by 1."""
    scores = starts
    for _ in range(8):
        chosen = (scores >= np.partition(scores, -size, axis=1)[:, [-size]]).astype(np.float64)
        scores = chosen @ excess
    return np.asarray(chosen)
