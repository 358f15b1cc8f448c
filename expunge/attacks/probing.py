"""Reading records out of the answers to a logistic model's rounds, by choosing its θ.

Each attack is a generator. It yields a θ, is sent the answer of the sites under attack, and adds its guesses,
as encoded records, to a list.
"""

from collections.abc import Generator

import numpy as np

from expunge.arrays import UNIT, Arrays, Encoded, Floats

Probes = Generator[Floats, Arrays, None]


def by_thresholds(shape: tuple[int, ...], guesses: list[Encoded], rng: np.random.Generator) -> Probes:
    """A huge θ makes each record's slope a step, at a threshold on a random mixture of its features.

    The gradients at two thresholds then differ by the sum of the records between them. Bisect to one.
    """
    mixture = np.append(rng.random(shape[0] - 1), 0.0)

    def gradient(threshold: float) -> Generator[Floats, Arrays, Floats]:
        theta = np.zeros(shape)
        theta[:, 0], theta[-1, 0] = 1e12 * mixture, -1e12 * threshold
        return (yield theta)["gradient"][:, 0]

    ends = 0.0, float(shape[0])
    waiting = [(*ends, (yield from gradient(ends[0])), (yield from gradient(ends[1])))]
    while waiting:
        low, high, at_low, at_high = waiting.pop()
        if (count := round((at_low - at_high)[-1])) == 1 or (count and high - low < 1e-7):
            guesses.append(_on_grid((at_low - at_high)[None]))
        elif count:
            at_middle = yield from gradient(middle := (low + high) / 2)
            waiting += [(low, middle, at_low, at_middle), (middle, high, at_middle, at_high)]


def by_short_steps(
    shape: tuple[int, ...], guesses: list[Encoded], rng: np.random.Generator, rounds: int
) -> Probes:
    """Steps that keep the loss low. Moving a few rare features' weights changes only their users' curvature.

    Doing that from two points gives two differences of Hessians over the same few records.
    """
    width, bases = shape[0], [np.zeros(shape), rng.standard_normal(shape) * 0.05]
    before = []
    for base in bases:
        before.append((yield base)["hessian"][:width, :width])
    guesses.append(from_two_hessians(*before))
    # A feature's sum is its number of users if it is 0 or 1, and otherwise about half of that.
    users = before[0][-1, :-1] * shape[1] ** 2 / max(shape[1] - 1, 0.25)
    rarest = np.argsort(users)[np.count_nonzero(users <= 0) :]
    groups = np.cumsum(users[rarest]) // (width / 4)
    for group in np.unique(groups)[: rounds // 2 - 1]:
        step, differences = np.zeros(shape), []
        step[rarest[groups == group], 0] = 2
        for base, hessian in zip(bases, before, strict=True):
            differences.append(hessian - (yield base + step)["hessian"][:width, :width])
        guesses.append(from_two_hessians(*differences))


def from_two_hessians(first: Floats, second: Floats) -> Encoded:
    """Jennrich's algorithm, for two sums Σ w·φφᵀ over the same records, the first with no negative w.

    One basis makes both diagonal. It has each record that is linearly independent of the others.
    """
    values, vectors = np.linalg.eigh(first)
    used = values > 1e-9 * max(values[-1], 1)
    roots, vectors = np.sqrt(values[used]), vectors[:, used]
    turned = np.linalg.eigh((vectors / roots).T @ second @ (vectors / roots))[1]
    return _on_grid((vectors * roots @ turned).T)


def _on_grid(multiples: Floats) -> Encoded:
    """The records of which these rows, whose last entry is the constant's, could be multiples."""
    rows = multiples[np.abs(multiples[:, -1]) > 1e-9]
    steps = np.rint(rows[:, :-1] / rows[:, -1:] * UNIT)
    return np.asarray(steps[((steps >= 0) & (steps <= UNIT)).all(axis=1)], dtype=np.int16)
