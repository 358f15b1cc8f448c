"""The law of an exact model's release."""

import numpy as np

from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import Rows
from expunge.models.predictor import Release
from expunge.models.summation.exact import Exact
from expunge.models.training import fit

LAYOUT = Layout((Block(Shape.DENSE, 4),))
RNG = np.random.default_rng(0)
ROWS = Rows(np.column_stack([RNG.integers(0, 1025, (30, 4)) / 1024, np.ones(30)]), np.array(list("abc") * 10))


def test_each_class_gets_its_own_noise_with_the_inverse_hessian_as_covariance():
    kind = Exact(l2=0.5)
    state = fit(kind, ROWS)
    releases = [Release.of(kind, LAYOUT, state, draws) for draws in np.eye(kind.draw_count(state))]
    linear_map = np.array([(each.served.weights - each.exact.weights).ravel() for each in releases])
    hessian = ROWS.features.T @ ROWS.features + 0.5 * np.eye(5)
    np.testing.assert_allclose(
        linear_map.T @ linear_map, np.kron(np.linalg.inv(hessian), np.eye(3)), atol=1e-12
    )
    np.testing.assert_array_equal(releases[0].exact.weights, kind.weights(state))


def test_a_version_without_draws_is_served_exactly():
    state = fit(Exact(), ROWS)
    np.testing.assert_array_equal(
        Release.of(Exact(), LAYOUT, state, np.zeros(0)).served.weights, Exact().weights(state)
    )
