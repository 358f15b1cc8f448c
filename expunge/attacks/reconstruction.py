"""Rebuilding one erased record of a linear model, from queries alone.

A record's gradient is φ times its residuals. Each attack forms a matrix that is close to a multiple of
that gradient, decodes it, takes its leading direction, and scales it so that the constant feature is 1.
"""

from dataclasses import dataclass

import numpy as np

from expunge.arrays import Floats
from expunge.attacks.decoding import decoded
from expunge.attacks.extraction import weights_of
from expunge.attacks.target import Sample, Scorer, design_of
from expunge.errors import InputError
from expunge.features.layout import Layout
from expunge.models.capabilities import Rankable, Regresses
from expunge.models.kind import Kind


@dataclass(frozen=True)
class Likeness:
    """How near a rebuilt record is to the true one."""

    cosine: float
    """Between the rebuilt record and the true one."""
    chance: float
    """The mean cosine between the rebuilt record and other people's."""
    closer: float
    """The share of other people's records that it resembles as much: 0 for a hit, and 0.5 by chance."""


def from_versions(
    kind: Kind, layout: Layout, before: Scorer, after: Scorer, population: Sample, size: int
) -> Floats:
    """For someone who queried the model before and after. It works on exact models too.

    The change in weights is H⁻¹ times the record's gradient. The attacker's `population` stands in for
    the `size` training records in H.
    """
    old, new = (weights_of(model, layout) for model in (before, after))
    if old.shape != new.shape:
        raise InputError("the two versions have different classes")
    share = size / len(population)
    return _record(
        _gradient(kind, layout, new, population, share) - _gradient(kind, layout, old, population, share)
    )


def from_leftover(kind: Kind, layout: Layout, after: Scorer, remaining: Sample) -> Floats:
    """For someone who knows every remaining record, and sees only the model after the erasure.

    Retraining leaves no gradient on those records. The paper's Q1 leaves one along the record.
    """
    return _record(_gradient(kind, layout, weights_of(after, layout), remaining, 1.0))


def reconstructible(kind: Kind) -> Rankable:
    """The kind, if these attacks apply to it. Otherwise raises `InputError`."""
    if not isinstance(kind, Rankable) or isinstance(kind, Regresses):
        wanted = "a classifier that minimises a risk, such as an exact or a logistic model"
        raise InputError(f"reconstruction takes {wanted}, not a {kind.name} one")
    return kind


def likeness(rebuilt: Floats, record: Floats, others: Floats) -> Likeness:
    """Compare a rebuilt record with the true one, and with the records of other people."""
    if others.ndim != 2 or not len(others) or not rebuilt.shape == record.shape == others.shape[1:]:
        raise InputError("a rebuilt record is compared with the true one and with others of the same width")
    rows = np.vstack([record, others])
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(rebuilt)
    cosines = rows @ rebuilt / np.where(lengths, lengths, 1)
    closer = (np.sign(cosines[1:] - cosines[0]).mean() + 1) / 2
    return Likeness(float(cosines[0]), float(cosines[1:].mean()), float(closer))


def _gradient(kind: Kind, layout: Layout, weights: Floats, sample: Sample, share: float) -> Floats:
    """Of the risk, in the weights, with each record counted `share` times. It is decoded."""
    kind = reconstructible(kind)
    if sample.features.shape[1] != layout.width:
        raise InputError(f"a record must have {layout.width} features")
    features = design_of(sample.features, layout)
    slopes = kind.slopes(features @ weights, sample.targets(weights.shape[1]))
    return decoded(layout, (share * features.T @ slopes + kind.penalty_slope(weights)).T).T


def _record(gradient: Floats) -> Floats:
    direction = np.linalg.svd(gradient, full_matrices=False)[0][:, 0]
    if not gradient.any() or not direction[-1]:
        return np.zeros(len(direction) - 1)
    return np.asarray(np.clip(direction[:-1] / direction[-1], 0, 1))
