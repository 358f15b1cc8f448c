"""Symmetric matrices kept as their lower triangle, row by row, which LAPACK calls packed upper storage."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, blas, lapack

from expunge.arrays import Floats
from expunge.errors import InputError

_BLOCK = 64


def pack(matrix: Floats) -> Floats:
    """The lower triangle of a square matrix, as a vector."""
    return np.asarray(lapack.dtrttp(matrix.T)[0], dtype=np.float64)


def unpack(triangle: Floats) -> Floats:
    """The whole symmetric matrix."""
    upper = np.triu(lapack.dtpttr(side(triangle), triangle)[0])
    return np.asarray(upper + np.triu(upper, 1).T, dtype=np.float64)


def side(triangle: Floats) -> int:
    """The side of the packed matrix. Raises `InputError` if no matrix packs to this shape."""
    width = math.isqrt(2 * triangle.size)
    if not width or triangle.shape != (width * (width + 1) // 2,):
        raise InputError("an array that should be the lower triangle of a matrix has another shape")
    return width


def diagonal(triangle: Floats) -> Floats:
    return triangle[diagonal_places(side(triangle))]


def diagonal_places(width: int) -> NDArray[np.int64]:
    """Where the diagonal of a matrix of this side is in its triangle."""
    return np.cumsum(np.arange(1, width + 1)) - 1


def factorise(triangle: Floats, scale: float, l2: float) -> Floats:
    """The lower Cholesky factor of scale·triangle + λI.

    It goes by blocks through NumPy, because SciPy's holds the interpreter lock, and so would stop a
    service from answering or writing meanwhile.
    """
    width = side(triangle)
    lower = np.asarray(lapack.dtpttr(width, triangle)[0].T, dtype=np.float64)
    for start in range(0, width, _BLOCK):
        end = min(start + _BLOCK, width)
        panel = scale * lower[start:, start:end] - lower[start:, :start] @ lower[start:end, :start].T
        top, rest = np.split(panel, [end - start])
        try:
            lower[start:end, start:end] = corner = np.linalg.cholesky(top + l2 * np.eye(len(top)))
        except LinAlgError:
            raise InputError(
                f"the Hessian is singular: λ (l2 = {l2}) is too small for these features, "
                "or records were forgotten that the model never held"
            ) from None
        lower[end:, start:end] = blas.dtrsm(1.0, corner.T, rest.T, trans_a=True, overwrite_b=True).T
    return lower


def solve(triangle: Floats, scale: float, l2: float, right: Floats) -> Floats:
    """(scale·triangle + λI)⁻¹ times a matrix or a stack of matrices."""
    return solve_factorised(factorise(triangle, scale, l2), right)


def solve_factorised(lower: Floats, right: Floats) -> Floats:
    """(LLᵀ)⁻¹ times a matrix or a stack of matrices."""
    columns = np.moveaxis(right, -2, 0)
    solved = colour(lower, whiten(lower, columns.reshape(len(lower), -1)))
    return np.moveaxis(solved.reshape(columns.shape), 0, -2)


def whiten(lower: Floats, right: Floats) -> Floats:
    """L⁻¹ times a vector or a matrix. Like `factorise` it goes by blocks, and so does `colour`."""
    solved = np.array(right, np.float64, order="C").reshape(len(lower), -1)
    for own in _blocks(len(lower)):
        solved[own] -= lower[own, : own.start] @ solved[: own.start]
        solved[own] = blas.dtrsm(1.0, lower[own, own], solved[own].T, side=1, lower=True, trans_a=True).T
    return solved.reshape(right.shape)


def colour(lower: Floats, draws: Floats) -> Floats:
    """L⁻ᵀ times the draws. Each column of standard normal draws then has the covariance (LLᵀ)⁻¹."""
    solved = np.array(draws, np.float64, order="C").reshape(len(lower), -1)
    for own in reversed(_blocks(len(lower))):
        solved[own] -= lower[own.stop :, own].T @ solved[own.stop :]
        solved[own] = blas.dtrsm(1.0, lower[own, own], solved[own].T, side=1, lower=True).T
    return solved.reshape(draws.shape)


def _blocks(width: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, width, _BLOCK)]
