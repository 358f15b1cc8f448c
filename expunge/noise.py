"""Where every mechanism gets its randomness: the operating system, unless a caller chooses a seed.

The source is no setting of a model, so no scenario or message can make a service's noise guessable.
"""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import scipy
from numpy.typing import NDArray

from expunge.arrays import Floats


class Noise:
    """Secure randomness."""

    secure = True

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)

    def uniform(self, shape: int | tuple[int, ...]) -> Floats:
        """Strictly between 0 and 1."""
        words = np.frombuffer(self.random_bytes(8 * int(np.prod(shape))), dtype="<u8")
        return np.asarray(((words >> 12) + 0.5) * 2.0**-52).reshape(shape)

    def below(self, limits: NDArray[np.int64]) -> NDArray[np.int64]:
        """A whole number from 0 up to each limit, which is left out."""
        return np.asarray(self.uniform(limits.shape) * limits).astype(np.int64)

    def gaussian(self, values: Floats, sigma: float) -> Floats:
        """The values plus N(0, σ²), for results that are processed further before anyone sees them.

        Four draws are added up, as in Opacus's secure mode: one draw leaves gaps among the floats.
        """
        return np.asarray(
            values + sigma * scipy.special.ndtri(self.uniform((4, *values.shape))).sum(axis=0) / 2
        )

    def release(self, values: Floats, sigma: float) -> Floats:
        """The values plus N(0, σ²), by OpenDP's exact sampler, for results that are shown as they are."""
        import opendp.prelude as dp

        dp.enable_features("contrib")
        space = (
            dp.vector_domain(dp.atom_domain(T=float, nan=False), size=values.size),
            dp.l2_distance(T=float),
        )
        # A lattice this much finer than σ moves the sensitivity by less than the accountant's own margin.
        measurement = dp.m.make_gaussian(*space, scale=sigma, k=math.floor(math.log2(sigma)) - 70)
        return np.array(measurement(values.ravel().tolist())).reshape(values.shape)

    def radial(self, values: Floats, scale: float) -> Floats:
        """The values plus b, whose density is proportional to exp(−‖b‖ / scale)."""
        direction = scipy.special.ndtri(self.uniform(values.shape))
        length = scale * scipy.special.gammaincinv(values.size, self.uniform(1)[0])
        return np.asarray(values + direction * length / np.linalg.norm(direction))

    def lies(self, chances: Floats) -> NDArray[np.bool_]:
        """Which answers are replaced by random ones. No chance above zero is rounded away."""
        return self.uniform(chances.shape) <= chances + 2.0**-52


class Keyed(Noise):
    """Secure randomness that a secret fixes, so that asking the same question again reveals nothing new."""

    def __init__(self, secret: bytes) -> None:
        self._secret, self._draws = secret, 0

    def random_bytes(self, count: int) -> bytes:
        self._draws += 1
        return hashlib.shake_256(self._secret + self._draws.to_bytes(8)).digest(count)


class Seeded(Noise):
    """Repeatable randomness, for experiments. It gives no privacy from anyone who can guess the seed."""

    secure = False

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def random_bytes(self, count: int) -> bytes:
        return self._generator.bytes(count)

    def release(self, values: Floats, sigma: float) -> Floats:
        return self.gaussian(values, sigma)


_SOURCE: ContextVar[Noise] = ContextVar("noise")


def source() -> Noise:
    """The randomness to use now: that of `drawing_from`, or else the operating system's."""
    return _SOURCE.get(Noise())


@contextmanager
def drawing_from(noise: Noise) -> Iterator[None]:
    """Use this source inside the block, in this thread only."""
    token = _SOURCE.set(noise)
    try:
        yield
    finally:
        _SOURCE.reset(token)
