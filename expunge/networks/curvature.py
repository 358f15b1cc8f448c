"""A network's stored curvature as a positive definite matrix H, of which any power can be applied.

The loss of a network is not convex, so an eigenvalue e of the full Hessian is damped to
max(|e + λ|, floor). At a minimum of the risk the floor is λ / 10. Away from one, eigenvalues cross zero
and say little, and the floor rises with the most negative of them, up to λ. Kronecker factors have no
negative eigenvalues, except as the remains of a subtraction, and λ is added to their products.
"""

from collections.abc import Callable

import numpy as np

from expunge.arrays import Arrays, Floats


def apply_power(arrays: Arrays, l2: float, exponent: float, vectors: Floats) -> Floats:
    """H to this power, times each row of `vectors`."""
    return apply_function(arrays, l2, lambda values: values**exponent, vectors)


def apply_function(
    arrays: Arrays, l2: float, function: Callable[[Floats], Floats], vectors: Floats
) -> Floats:
    """The matrix with H's eigenvectors and this function of its eigenvalues, times each row of `vectors`."""
    if "hessian" in arrays:
        values, basis = np.linalg.eigh(arrays["hessian"])
        floor = min(l2, l2 / 10 + max(0.0, -(values[0] + l2)))
        return np.asarray((vectors @ basis * function(np.maximum(np.abs(values + l2), floor))) @ basis.T)
    parts, start = [], 0
    for i in range(sum(name.startswith("inputs_") for name in arrays)):
        (rows, left), (columns, right) = (np.linalg.eigh(arrays[f"{s}_{i}"]) for s in ("outputs", "inputs"))
        values = np.abs(np.outer(rows, columns)) / max(1.0, arrays["counts"].sum()) + l2
        matrices = vectors[:, start : start + values.size].reshape(-1, *values.shape)
        scaled = left.T @ matrices @ right * function(values)
        parts.append((left @ scaled @ right.T).reshape(-1, values.size))
        start += values.size
    return np.hstack([*parts, vectors[:, start:] * function(np.abs(arrays["diagonal"]) + l2)])
