"""The draws of one version after another."""

import numpy as np
import pytest

from expunge.noise import Seeded
from expunge.privacy import draws


def versions(count, size=40_000):
    source = Seeded(0)
    series = [draws.normal(source, size)]
    slow = draws.slow_part_of(series[0], source)
    while len(series) < count:
        standard, slow = draws.following(slow, source)
        series.append(standard)
    return np.array(series)


def test_every_version_is_standard_normal_and_correlated_as_stated():
    series, places = versions(30), np.arange(30.0)
    np.testing.assert_allclose(np.cov(series), draws.correlation(places[:, None] - places), atol=0.03)
    assert np.mean(series[-1] ** 4) == pytest.approx(3, abs=0.15)


def test_averaging_25_versions_on_each_side_leaves_far_more_noise_than_independent_draws_would():
    series = versions(50)
    step = np.column_stack([np.ones(50), np.arange(50) >= 25])
    best = np.sqrt(np.linalg.inv(step.T @ np.linalg.solve(np.cov(series), step))[1, 1])
    assert best > 1.7 * np.sqrt(2 / 25)
    assert (series[25] - series[24]).std() > 1.1
