"""Carrying a Hessian's Cholesky factor from one erasure to the next, in O(d²) a record.

The factor is a function of the sums but for its rounding, which depends on the records that were taken out.
Whoever could repeat that rounding could test a guess at such a record. So the factor starts from a matrix
whose last bits are disturbed, each downdate rounds differently, and the randomness of both is thrown away.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from expunge import noise
from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.models.releases import KeptFactor
from expunge.models.summation import triangles

# A narrower Hessian is factorised about as quickly as its factor is downdated and checked.
LEAST_WIDTH = 256
# So is one that loses more than a record for each so many of its columns.
COLUMNS_A_RECORD = 128
# A factor is replaced after so many erasures.
MOST_ERASURES = 64
# A new factor costs more than a plain one. If it did not last one erasure, so many pass without another.
PAUSE = 8
# A record with a larger φᵀH⁻¹φ costs precision, and its rounding would stand out of the disturbance.
LARGEST_LEVERAGE = 0.25
# Entry (i, j) of the matrix is disturbed by up to this share of √(HᵢᵢHⱼⱼ).
DISTURBANCE = 2.0**-50
# The error that a factor may be expected to cause, as a share of the audit's resolution.
ERROR_SHARE = 1 / 8
# The random vectors with which a new factor's error is measured.
_PROBES = 16


@dataclass(frozen=True)
class Hessian:
    """One state's H, as the functions that a kind gives for it."""

    gram: Floats
    """The packed sums."""
    penalty: Floats
    """What H has on its diagonal beside those sums, in their units."""
    factorise: Callable[[Floats], Floats]
    """From such sums to the L for which H = LLᵀ."""
    times: Callable[[Floats], Floats]
    """From a vector v to Hv."""
    right: Floats
    """H times the weights."""


def after_erasure(hessian: Hessian, rows: Floats, earlier: KeptFactor, resolution: float) -> KeptFactor:
    """The factor of a Hessian that has just lost these rows of φ. The earlier factor is used up.

    It has no `lower` where only a plain factorisation will do. Two parties get the same bits from that,
    however badly H is conditioned, whereas kept factors agree only within the `resolution`.
    """
    lower, earlier.lower, width = earlier.lower, None, rows.shape[1]
    if width < LEAST_WIDTH or len(rows) * COLUMNS_A_RECORD > width:
        return KeptFactor()
    if (left := earlier.erasures_left - 1) < 0:
        return _renewed(hessian, resolution)
    if lower is None:
        return KeptFactor(None, np.inf, left) if earlier.error == np.inf else _renewed(hessian, resolution)
    error, probe = earlier.error * downdate(lower, rows), np.random.default_rng().standard_normal((1, width))
    # One probe is a rough measure, but it shows that these rows are all that the Hessian has lost.
    if error <= ERROR_SHARE * resolution and _error(hessian, lower, probe) <= resolution / 2:
        return KeptFactor(lower, error, left)
    return KeptFactor(None, np.inf, PAUSE) if left == MOST_ERASURES - 1 else _renewed(hessian, resolution)


def downdate(lower: Floats, rows: Floats) -> float:
    """Turn L, which is in Fortran's order, into the factor of LLᵀ − Σφφᵀ. This is LINPACK's `dchdd`.

    Returns the most by which the inverse can have grown. If that is infinite, L is left half done.
    """
    width, growth = len(lower), 1.0
    entries = lower.reshape(-1, order="F", copy=False)
    for row, scale in zip(rows, 1 + noise.source().uniform(len(rows)), strict=True):
        pulled = blas.dtrsv(lower, row, lower=True)[::-1]
        if not (leverage := float(pulled @ pulled)) <= LARGEST_LEVERAGE:
            return np.inf
        growth /= 1 - leverage
        # The scale changes nothing but the rounding.
        lengths = np.sqrt(np.cumsum(np.append((1 - leverage) * scale**2, np.square(pulled * scale))))
        cosines, sines = (lengths[:-1] / lengths[1:]).tolist(), (pulled * scale / lengths[1:]).tolist()
        taken = np.zeros(width)
        for at, cosine, sine in zip(reversed(range(width)), cosines, sines, strict=True):
            blas.drot(taken, entries, cosine, sine, width - at, at, 1, at * (width + 1), 1, True, True)
    return growth


def disturbed_factor(hessian: Hessian) -> Floats:
    """L, in Fortran's order, with rounding that nobody can repeat. Raises as `factorise` does.

    Random numbers in the last bits of the sums cover what a downdate leaves where a sum becomes zero. They
    hardly change how the factorisation rounds, so each feature is also scaled at random, and then back.
    """
    source, sums, width = noise.source(), hessian.gram.copy(), len(hessian.penalty)
    diagonal, scales = triangles.diagonal_places(width), 1 + source.uniform(width)
    sums[diagonal] += hessian.penalty
    roots, random = np.sqrt(sums[diagonal].clip(0)), np.frombuffer(source.random_bytes(sums.size), np.int8)
    for at, end in enumerate((diagonal + 1).tolist()):
        row = slice(end - at - 1, end)
        sums[row] += random[row] * roots[: at + 1] * (roots[at] * DISTURBANCE / 128)
        sums[row] *= scales[: at + 1] * scales[at]
    sums[diagonal] -= hessian.penalty
    return np.divide(hessian.factorise(sums), scales[:, None], order="F")


def _renewed(hessian: Hessian, resolution: float) -> KeptFactor:
    try:
        lower = disturbed_factor(hessian)
    except InputError:
        return KeptFactor(None, np.inf, MOST_ERASURES)
    # Weights that lie on features with large sums have larger errors, so the probes are shaped like these.
    squares = np.square(triangles.solve_factorised(lower, hessian.right)).mean(axis=1)
    sizes = np.sqrt(squares + (squares.mean() or 1.0))
    normals = np.random.default_rng().standard_normal((_PROBES, len(lower)))
    error = max(_error(hessian, lower, sizes * normals), _noise_error(lower, normals.T))
    if error <= ERROR_SHARE * resolution:
        return KeptFactor(lower, error, MOST_ERASURES)
    return KeptFactor(None, np.inf, MOST_ERASURES)


def _noise_error(lower: Floats, normals: Floats) -> float:
    """The relative error to expect in the noise L⁻ᵀZ, from the size of H⁻¹ times a disturbance of H.

    The noise may lie on just a few features, such as two equal ones, so its largest entries count. A measured
    error could then be small by luck, although the other party's factor had a large one.
    """
    roots, term = np.linalg.norm(lower, axis=1)[:, None], triangles.colour(lower, normals)
    pushed = DISTURBANCE * np.linalg.norm(roots * term, axis=0).mean() * roots * normals
    largest = [np.abs(each).max(axis=0).mean() for each in (triangles.solve_factorised(lower, pushed), term)]
    return float(largest[0] / largest[1])


def _error(hessian: Hessian, lower: Floats, probes: Floats) -> float:
    """‖(LLᵀ)⁻¹Hv − v‖ / ‖v‖ over the rows v, which is the relative error of weights solved with L."""
    errors = [
        blas.dtrsv(lower, blas.dtrsv(lower, hessian.times(probe), lower=True), lower=True, trans=1) - probe
        for probe in probes
    ]
    return float(np.linalg.norm(errors) / np.linalg.norm(probes))
