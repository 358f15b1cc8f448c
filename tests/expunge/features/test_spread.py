"""A drafted spread is about right, and no one subject decides it."""

from collections import Counter

import numpy as np
import pytest

from expunge.features.drafting.spread import draft_spread
from expunge.noise import Seeded, drawing_from

RNG = np.random.default_rng(0)


def drafts(values, count=1_000):
    with drawing_from(Seeded(len(values))):
        return Counter(draft_spread(np.array(values, float)) for _ in range(count))


@pytest.mark.parametrize(
    "values", [RNG.normal(5e6, 3, 500), RNG.exponential(1e-4, 2_000), RNG.random(2_000) < 0.05]
)
def test_it_is_near_the_standard_deviation_and_round(values):
    found = drafts(values)
    assert all(0.45 < spread / values.std() < 1.8 and spread == float(f"{spread:.2g}") for spread in found)
    assert 1 < len(found) < 5


@pytest.mark.parametrize(
    "others",
    [
        RNG.normal(size=300),
        RNG.lognormal(0, 3, 300),
        [0] * 300 + [1e6] * 10,
        [0] * 300 + [1e6] * 20,
        range(62),
    ],
)
def test_one_extreme_subject_hardly_changes_its_law(others):
    without, joined = drafts(others), drafts([*others, 1e9])
    assert (without - joined).total() < 200


@pytest.mark.parametrize("values", [[], range(59), [3] * 500, [0] * 500 + [9] * 10])
def test_there_is_none_for_few_subjects_or_few_who_differ(values):
    assert set(drafts(values)) == {None}
