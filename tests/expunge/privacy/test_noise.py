import random

import numpy as np
import pytest
import torch
from scipy import stats

from expunge.privacy.noise import Noise, Seeded, drawing_from, source

# Secure noise takes no seed, so these tests fail by chance once in a billion runs.
UNLIKELY = 1e-9


@pytest.mark.parametrize("method", ["gaussian", "release"])
def test_secure_noise_is_gaussian(method):
    drawn = getattr(Noise(), method)(np.full((50, 100), 7.0), 3.0)
    assert drawn.shape == (50, 100)
    assert stats.kstest(drawn.ravel(), stats.norm(7, 3).cdf).pvalue > UNLIKELY
    assert stats.kstest(drawn.ravel(), stats.norm(7, 1.5).cdf).pvalue < UNLIKELY


def test_radial_noise_has_a_gamma_length_and_no_direction():
    noise = Seeded(0)
    drawn = np.array([noise.radial(np.zeros(3), 2.0) for _ in range(2_000)])
    lengths = np.linalg.norm(drawn, axis=1)
    assert stats.kstest(lengths, stats.gamma(3, scale=2).cdf).pvalue > 0.01
    assert stats.kstest(drawn[:, 0] / lengths, stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_only_an_explicit_seed_repeats_the_noise():
    def draw():
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        return source().gaussian(np.zeros(4), 1.0).tolist()

    with drawing_from(Seeded(1)):
        first = draw()
    with drawing_from(Seeded(1)):
        assert draw() == first
    assert draw() != draw()
