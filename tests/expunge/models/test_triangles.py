import numpy as np
import pytest

from expunge.errors import InputError
from expunge.models.summation import triangles


def gram(width):
    encoded = np.random.default_rng(width).integers(0, 1025, (width + 5, width)).astype(float)
    return encoded.T @ encoded


@pytest.mark.parametrize("width", [1, 2, 63, 64, 65, 128, 201])
def test_a_triangle_solves_as_its_matrix_does(width):
    matrix = gram(width)
    triangle, hessian = triangles.pack(matrix), matrix / 1024**2 + 0.5 * np.eye(width)
    np.testing.assert_array_equal(triangle, matrix[np.tril_indices(width)])
    np.testing.assert_array_equal(triangles.diagonal(triangle), matrix.diagonal())
    np.testing.assert_allclose(
        triangles.factorise(triangle, 1024.0**-2, 0.5), np.linalg.cholesky(hessian), atol=1e-11
    )
    stack = np.random.default_rng(0).standard_normal((2, width, 3))
    np.testing.assert_allclose(
        triangles.solve(triangle, 1024.0**-2, 0.5, stack), np.linalg.solve(hessian, stack), atol=1e-10
    )
    np.testing.assert_array_equal(triangle, matrix[np.tril_indices(width)])


@pytest.mark.parametrize("place", [0, 100])
def test_a_matrix_that_no_records_could_give_is_refused(place):
    matrix = gram(130)
    matrix[place, place] = -(1024**2)
    with pytest.raises(InputError, match="singular"):
        triangles.factorise(triangles.pack(matrix), 1024.0**-2, 0.5)


@pytest.mark.parametrize("shape", [(), (0,), (4,), (6, 6), (1, 3)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(InputError, match="lower triangle"):
        triangles.solve(np.ones(shape), 1.0, 1.0, np.ones((2, 1)))
