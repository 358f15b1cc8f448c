import dp_accounting as peer
import numpy as np
import pytest
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant

from expunge.models.kind import Rows
from expunge.models.training import fit
from expunge.privacy.accounting import ORDERS, gaussian_sigma, sgd_epsilon, sgd_sigma
from expunge.privacy.central.pate import Pate
from expunge.privacy.central.starts import COUNT_WEIGHT, PrivateKMeans, PrivateNewton


def sampled(sigma, rate, steps):
    return peer.SelfComposedDpEvent(peer.PoissonSampledDpEvent(rate, peer.GaussianDpEvent(sigma)), steps)


def tight(events, delta=1e-5):
    return (
        PLDAccountant(value_discretization_interval=1e-3)
        .compose(peer.ComposedDpEvent(events))
        .get_epsilon(delta)
    )


@pytest.mark.parametrize(("sigma", "rate", "steps"), [(0.94, 0.02, 300), (1.1, 0.004, 10_000), (8, 1, 5)])
def test_sgd_agrees_with_an_independent_renyi_accountant(sigma, rate, steps):
    expected = RdpAccountant(ORDERS).compose(sampled(sigma, rate, steps)).get_epsilon(1e-5)
    assert sgd_epsilon(sigma, rate, steps, 1e-5) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-9), (1, 1e-5), (30, 1e-3)])
def test_the_gaussian_agrees_with_an_independent_analytic_one(epsilon, delta):
    sigma = gaussian_sigma(epsilon, delta)
    assert sigma == pytest.approx(peer.get_sigma_gaussian(epsilon, delta), rel=1e-5)


@pytest.mark.parametrize("epsilon", [1e-3, 3, 1_000, 1e7])
def test_any_allowed_epsilon_gets_some_noise_and_no_more_than_without_sampling(epsilon):
    assert 0 < sgd_sigma(epsilon, 1e-5, 0.02, 300) <= gaussian_sigma(epsilon, 1e-5) * 300**0.5 * 1.002


def test_the_noise_of_sgd_is_within_the_claim():
    assert 2.3 < tight([sampled(sgd_sigma(3, 1e-5, 0.02, 300), 0.02, 300)]) <= 3


@pytest.mark.parametrize("delta", [1e-5, 0.01])
def test_huge_noise_never_gives_a_negative_epsilon(delta):
    assert 0 <= sgd_epsilon(1_000, 0.01, 1, delta) < 0.01


def rows():
    return Rows(np.tile([[0.0, 1], [1, 1]], (500, 1)), np.tile(["a", "b"], 500))


def test_the_noise_that_pate_draws_adds_up_to_its_claim(noised):
    fit(
        Pate(epsilon=8, teachers=200, queries=30, answers=20, threshold=0),
        rows(),
        {"public": rows().features},
    )
    assert [values.shape for values, _ in noised] == [(1,), (30,), (20, 2)]
    events = [
        peer.GaussianDpEvent(s / squared**0.5) for (_, s), squared in zip(noised, (1, 30, 40), strict=True)
    ]
    assert tight(events) == pytest.approx(8, rel=2e-3)


def test_the_noise_that_k_means_draws_adds_up_to_its_claim(noised):
    fit(PrivateKMeans(epsilon=2, iterations=3), rows())
    events = [peer.GaussianDpEvent(sigma / np.hypot(1, COUNT_WEIGHT)) for _, sigma in noised]
    assert tight(events) == pytest.approx(2, rel=2e-3)


def test_the_two_parts_of_a_private_start_are_within_its_claim(noised):
    fit(PrivateNewton(epsilon=2, rate=1, steps=3), rows())
    *steps, scaling = (sigma for _, sigma in noised)
    assert 1.5 < tight([*map(peer.GaussianDpEvent, steps), peer.GaussianDpEvent(scaling / 2**0.5)]) <= 2
