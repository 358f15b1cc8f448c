"""Attribute inference (Fredrikson and others, 2014): one hidden column, from the others and the label."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from expunge.arrays import Floats
from expunge.attacks.separation import Estimate, proportion
from expunge.attacks.target import Loss, Positions, Sample, Scorer
from expunge.errors import InputError
from expunge.features.layout import Layout, Shape


@dataclass(frozen=True)
class AttributeLeak:
    """Shares of right guesses, a subject counting once."""

    members: Estimate
    others: Estimate
    advantage: Estimate
    """Members less others. What holds for others too was learnt about people at large, not remembered."""
    baseline: float
    """On members, of always guessing the population's commonest value."""
    hits: Floats = field(compare=False, repr=False)
    """For each member, the share of their records that were guessed right."""


def infer_attribute(
    model: Scorer, loss: Loss, layout: Layout, block: int, members: Sample, others: Sample, population: Sample
) -> AttributeLeak:
    """Try each value of a CHOICE block, and weigh the model's loss against the value's frequency."""
    if not 0 <= block < len(layout.blocks) or layout.blocks[block].shape is not Shape.CHOICE:
        raise InputError("attribute inference needs a column of categories")
    if any(sample.features.shape[1] != layout.width for sample in (members, others, population)):
        raise InputError(f"a record must have {layout.width} features")
    start, size = sum(b.size for b in layout.blocks[:block]), layout.blocks[block].size
    hidden = slice(start, start + size)
    prior = population.features[:, hidden].sum(axis=0) + 0.5

    def tried(sample: Sample, value: int) -> Sample:
        features = sample.features.copy()
        features[:, hidden] = np.eye(size)[value]
        return replace(sample, features=features)

    def right(sample: Sample, guesses: Positions) -> Floats:
        owners, hits = sample.owners(), guesses == sample.features[:, hidden].argmax(axis=1)
        return np.asarray(np.bincount(owners, hits) / np.bincount(owners))

    losses = [
        np.column_stack([tried(sample, value).losses(model, loss) for value in range(size)])
        for sample in (members, others)
    ]
    # The loss is taken as exponentially distributed, on the scale that the queries about members show.
    scale = losses[0].min(axis=1).mean() + np.finfo(np.float64).eps
    shares = [
        right(sample, (np.log(prior) - table / scale).argmax(axis=1))
        for sample, table in zip((members, others), losses, strict=True)
    ]
    inside, outside = (proportion(float(each.sum()), len(each)) for each in shares)
    gap = inside.value - outside.value
    below = math.hypot(inside.value - inside.low, outside.high - outside.value)
    above = math.hypot(inside.high - inside.value, outside.value - outside.low)
    baseline = float(right(members, np.full(len(members), prior.argmax())).mean())
    return AttributeLeak(inside, outside, Estimate(gap, gap - below, gap + above), baseline, shares[0])
