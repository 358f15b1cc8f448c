"""The secret seed of one training, from which whoever repeats that training gets the same model."""

import hashlib

import numpy as np

from expunge import noise
from expunge.arrays import Arrays, Floats

# The name of the given array, which has one byte in each number.
SEED = "seed"


def fresh_seed() -> Floats:
    """256 new random bits."""
    return np.frombuffer(noise.source().random_bytes(32), np.uint8).astype(np.float64)


def seed_of(given: Arrays) -> Floats:
    """The seed among the given arrays, or else a fresh one."""
    return given[SEED] if SEED in given else fresh_seed()


def seed_bytes(seed: Floats, purpose: str) -> bytes:
    """32 bytes that follow from the seed, and tell nothing of those for another purpose."""
    return hashlib.sha256(seed.astype("<f8").tobytes() + purpose.encode()).digest()


def seed_number(seed: Floats, purpose: str) -> int:
    """The same in 31 bits, which every library takes as a seed."""
    return int.from_bytes(seed_bytes(seed, purpose)[:4]) >> 1
