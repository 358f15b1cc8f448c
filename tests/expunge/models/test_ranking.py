"""A party's harms, against the influence formula written out."""

import numpy as np
import pytest

from expunge.features.layout import Block, Layout, Shape
from expunge.models.catalogue import kind_named
from expunge.models.cohort import SubjectRecords
from expunge.models.ranking import OwnRecords, blurred

LAYOUT = Layout((Block(Shape.DENSE, 4),))


@pytest.mark.parametrize("present", ["abc", "a"])
def test_a_harm_is_the_influence_under_the_partys_own_hessian(present):
    rng, owned, classes = np.random.default_rng(0), np.array([1, 3, 2] * 4), ("a", "b", "c")
    encoded, labels = LAYOUT.synthesise(24, rng), rng.choice(list(present), 24)
    weights, gradient = rng.standard_normal((2, 5, 3))
    halves = [SubjectRecords(encoded[own], labels[own], owned[:6]) for own in (slice(12), slice(12, 24))]
    found = OwnRecords(kind_named("exact", {"l2": 2}), LAYOUT, classes, halves).harm(weights, gradient)

    features = np.column_stack([encoded / 1024, np.ones(24)])
    pull = np.linalg.solve(features.T @ features + 2 * np.eye(5), gradient)
    by_row = (features @ pull * (features @ weights - (labels[:, None] == np.array(classes)))).sum(axis=1)
    np.testing.assert_allclose(found, -24 * np.bincount(np.repeat(np.arange(12), owned), by_row))


def test_blurring_keeps_the_sign_and_about_the_size_but_no_digits():
    harms = np.tile([-3e9, 2e-9], 2_000)
    assert 0.08 < np.log(blurred(harms) / harms).std() < 0.12
