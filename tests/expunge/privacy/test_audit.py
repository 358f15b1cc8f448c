import numpy as np
import pytest

from expunge.privacy.audit import audit
from expunge.privacy.noise import Seeded
from expunge_sim.bench.accuracy.mechanisms import EPSILON, MECHANISMS, Weakened, lower_bound


@pytest.mark.parametrize("epsilon", [0, 1, 3])
def test_the_bound_is_close_below_a_known_epsilon(epsilon):
    rng = np.random.default_rng(0)
    found = audit(lambda: rng.laplace(0), lambda: rng.laplace(epsilon), trials=10_000, delta=0)
    assert 0.8 * epsilon <= found <= epsilon


@pytest.mark.parametrize("name", MECHANISMS)
def test_each_mechanism_passes_and_a_copy_with_its_noise_cut_does_not(name):
    assert lower_bound(MECHANISMS[name], Seeded(2), 120) <= EPSILON
    assert lower_bound(MECHANISMS[name], Weakened(2, 30), 120) > EPSILON
