"""Membership inference. Each attack gives a candidate record a higher score the more it looks trained on.

No attack is told who the members are. `population` is the attacker's own records of other people, and
`size` is the number of records that the target was trained on. Shadow models are trained once, and the
attack that is returned can then be run on several models, such as those before and after an erasure.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from expunge.arrays import Floats
from expunge.attacks.target import Loss, Positions, Sample, Scorer, Train, query
from expunge.errors import InputError

MembershipAttack = Callable[[Scorer], Floats]

# A record's variance is pulled toward everyone's, as if by this many more shadow models.
POOLED_SHADOWS = 8


def loss_threshold(candidates: Sample, loss: Loss) -> MembershipAttack:
    """Yeom and others (2018): members have a lower loss."""
    return lambda model: -candidates.losses(model, loss)


def shadow_models(
    candidates: Sample,
    loss: Loss,
    train: Train,
    population: Sample,
    size: int,
    *,
    shadows: int = 8,
    seed: int = 0,
) -> MembershipAttack:
    """Shokri and others (2017): for each class, a classifier learns how shadow models score their members."""

    def view(model: Scorer, sample: Sample) -> Floats:
        scores = query(model, sample.features)
        return np.column_stack([scores, loss(scores, sample.targets(scores.shape[1]))])

    seen = list(_shadows(train, population, size, shadows, seed))
    views = np.vstack([view(model, sample) for model, sample, _ in seen])
    labels = np.concatenate([sample.labels for _, sample, _ in seen])
    member = np.concatenate([flags for *_, flags in seen])
    judges = {}
    for label in np.unique(candidates.labels):
        # A class that the shadows did not see on both sides is judged by what all the classes show.
        own = (labels == label) | (len(np.unique(member[labels == label])) < 2)
        judges[label] = _judge(views[own], member[own], seed)

    def attack(model: Scorer) -> Floats:
        shown, verdicts = view(model, candidates), np.zeros(len(candidates))
        for label, judge in judges.items():
            verdicts[candidates.labels == label] = judge(shown[candidates.labels == label])
        return verdicts

    return attack


def single_shadow(
    candidates: Sample, train: Train, population: Sample, size: int, *, seed: int = 0
) -> MembershipAttack:
    """Salem and others (2019): one shadow model, and a classifier of the three highest scores alone."""

    def view(model: Scorer, sample: Sample) -> Floats:
        return np.sort(query(model, sample.features), axis=1)[:, -3:]

    ((shadow, sample, member),) = _shadows(train, population, size, 1, seed)
    judge = _judge(view(shadow, sample), member, seed)
    return lambda model: judge(view(model, candidates))


def likelihood_ratio(
    candidates: Sample,
    loss: Loss,
    train: Train,
    population: Sample,
    size: int,
    *,
    shadows: int = 32,
    seed: int = 0,
) -> MembershipAttack:
    """Online LiRA, of Carlini and others (2022): shadow models with and without each candidate subject.

    The statistic is the logarithm of the loss, which for a confident classifier is their logit.
    """
    _check_counts(size, shadows)
    rng, owners = np.random.default_rng(seed), candidates.owners()
    if not owners.max():
        raise InputError("the likelihood-ratio attack needs at least two candidate subjects")
    folds = min(max(2, math.ceil(len(candidates) / size)), owners.max() + 1)

    def statistic(model: Scorer) -> Floats:
        return np.log(np.maximum(candidates.losses(model, loss), np.finfo(np.float64).eps))

    flags, seen = [], []
    for _ in range(max(2, math.ceil(shadows / folds))):
        fold_of = (rng.permutation(owners.max() + 1) % folds)[owners]
        for fold in range(folds):
            inside = fold_of == fold
            filling = _shuffled(population, rng)[: max(0, size - inside.sum())]
            features = np.vstack([candidates.features[inside], population.features[filling]])
            seen.append(
                statistic(train(features, np.append(candidates.labels[inside], population.labels[filling])))
            )
            flags.append(inside)
    member, other = (_normal(np.array(seen), side) for side in (np.array(flags), ~np.array(flags)))

    def attack(model: Scorer) -> Floats:
        # Beyond either mean, the ratio of two unequal normals can turn back, and a lower loss count against.
        observed = np.clip(statistic(model), member[0] - 2 * member[1], other[0] + 2 * other[1])
        return np.asarray(
            scipy.stats.norm.logpdf(observed, *member) - scipy.stats.norm.logpdf(observed, *other)
        )

    return attack


def _normal(seen: Floats, side: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Each record's mean and standard deviation over the shadow models on one side."""
    freedom = side.sum(axis=0) - 1
    variance = seen.var(axis=0, where=side, ddof=1)
    pooled = (freedom * variance + POOLED_SHADOWS * variance.mean()) / (freedom + POOLED_SHADOWS)
    return seen.mean(axis=0, where=side), np.sqrt(pooled) + 1e-9


def _check_counts(size: int, shadows: int) -> None:
    if size < 1 or shadows < 1:
        raise InputError(f"size and shadows must be at least 1, not {size} and {shadows}")


def _shuffled(sample: Sample, rng: np.random.Generator) -> Positions:
    """The rows in random order of subjects."""
    owners = sample.owners()
    return np.argsort(rng.permutation(owners.max() + 1)[owners], kind="stable")


def _shadows(
    train: Train, population: Sample, size: int, count: int, seed: int
) -> Iterator[tuple[Scorer, Sample, NDArray[np.bool_]]]:
    """Each shadow model, with its training records and about as many others, and which are which."""
    _check_counts(size, count)
    rng, owners = np.random.default_rng(seed), population.owners()
    if not owners.max():
        raise InputError("shadow models need a population of at least two subjects")
    for _ in range(count):
        order = _shuffled(population, rng)
        member = np.isin(owners[order], owners[order[: min(size, len(order) // 2)]])
        member &= owners[order] != owners[order[-1]]
        sample, member = population[order[: 2 * member.sum()]], member[: 2 * member.sum()]
        yield train(sample.features[member], sample.labels[member]), sample, member


def _judge(views: Floats, member: NDArray[Any], seed: int) -> Callable[[Floats], Floats]:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        40, min_samples_leaf=10, max_features=0.5, max_samples=0.7, random_state=seed
    )
    forest.fit(views, member)
    return lambda shown: np.asarray(forest.predict_proba(shown)[:, 1])
