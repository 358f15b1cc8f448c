"""How much noise an (ε, δ) needs. Neighbouring data sets differ by adding or removing one subject."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import scipy
from pydantic import Field

from expunge.models.settings import check_settings

Epsilon = Annotated[float, Field(ge=1e-3, le=1e7, title="ε (epsilon)")]
Delta = Annotated[
    float, Field(ge=1e-12, le=0.01, title="δ (delta)", description="keep it below 1 / subjects")
]
# Rényi orders. The highest ones serve small ε and the lowest ones large ε.
_FRACTIONAL = (1.01, 1.1, 1.25, 1.5, 1.75, *(n / 2 for n in range(4, 24)))
ORDERS = (*_FRACTIONAL, *range(12, 33), 40, 48, 64, 96, 128, 256, 512)


@dataclass
class _Budget:
    epsilon: Epsilon
    delta: Delta


def check_privacy(**values: float) -> None:
    """Raises `InputError` if `epsilon` or `delta` is out of range."""
    check_settings(_Budget, values)


@lru_cache
def gaussian_sigma(epsilon: float, delta: float) -> float:
    """The least σ for sensitivity 1. Several releases share it exactly when their 1/σ² add up to its own."""
    return _least(lambda sigma: _gaussian_delta(sigma, epsilon) <= delta, floor=1e-6)


def sgd_epsilon(sigma: float, rate: float, steps: int, delta: float) -> float:
    """The ε of so many Poisson-sampled Gaussian steps, by Opacus's Rényi accountant."""
    from opacus.accountants.analysis import rdp

    orders = list(ORDERS)
    with warnings.catch_warnings():
        # The bound holds at every order, so a best order at either end of the list is no fault.
        warnings.filterwarnings("ignore", "Optimal order")
        curve = rdp.compute_rdp(q=rate, noise_multiplier=sigma, steps=steps, orders=orders)
        return max(0.0, float(rdp.get_privacy_spent(orders=orders, rdp=curve, delta=delta)[0]))


@lru_cache
def sgd_sigma(epsilon: float, delta: float, rate: float, steps: int) -> float:
    """The least noise multiplier, and never more than the same steps would need without sampling."""
    unsampled = gaussian_sigma(epsilon, delta) * math.sqrt(steps)
    return _least(
        lambda sigma: sigma >= unsampled or sgd_epsilon(sigma, rate, steps, delta) <= epsilon,
        floor=1e-6,
        precision=1e-3,
    )


def _gaussian_delta(sigma: float, epsilon: float) -> float:
    first = scipy.special.log_ndtr(0.5 / sigma - epsilon * sigma)
    second = epsilon + scipy.special.log_ndtr(-0.5 / sigma - epsilon * sigma)
    return math.exp(first) * -math.expm1(min(0.0, second - first))


def _least(enough: Callable[[float], bool], *, floor: float, precision: float = 1e-6) -> float:
    """Bisection that ends on the safe side, which a root finder does not promise."""
    low, high = floor, 1.0
    while not enough(high):
        low, high = high, 4 * high
    while high > low * (1 + precision):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
