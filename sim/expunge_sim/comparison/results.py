"""What a comparison finds: a row for each model, seed and number of erasures, and their spread over seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from expunge.attacks.separation import Z
from expunge.data.csv_text import csv_text


class Status(StrEnum):
    """Whether a row has figures, and if not, why."""

    MEASURED = "measured"
    SPENT = "spent"
    """The drift budget ran out, or the model had to be retired for another reason."""
    REFUSED = "refused"
    """The kind cannot take the data, or its code failed."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """One model after so many erasures, under one seed. A figure that was not measured is None.

    A name that ends in `_before` is of the model before any erasure, and one in `_retrained` is of a model
    that was trained without the erased. Times are CPU seconds.
    """

    model: str
    seed: int
    erasures: int
    status: Status = Status.MEASURED
    note: str = ""
    guarantee: str = ""
    subjects: int | None = None
    held_out: int | None = None
    metric: str = ""
    quality: float | None = None
    quality_before: float | None = None
    quality_retrained: float | None = None
    auc: float | None = None
    log_loss: float | None = None
    distance: float | None = None
    distance_before: float | None = None
    distance_held_out: float | None = None
    drift: float | None = None
    spent_at: int | None = None
    """The erasure after which the model could no longer be served."""
    attack_auc: float | None = None
    attack_auc_before: float | None = None
    attack_auc_retrained: float | None = None
    attack_chance: float | None = None
    attack_chance_deviation: float | None = None
    """The standard deviation of a blind attack's AUC, with this many erased and held-out subjects."""
    train_seconds: float | None = None
    erase_seconds: float | None = None
    refit_seconds: float | None = None
    state_bytes: int | None = None


class Spread(NamedTuple):
    """A figure over the seeds that have it. One seed has no standard deviation."""

    mean: float
    deviation: float | None
    seeds: int


def spread(results: Iterable[Result], figure: str) -> Spread | None:
    """Of the field with this name. A seed that has it more than once counts with its mean."""
    by_seed = defaultdict[int, list[float]](list)
    for result in results:
        if (value := getattr(result, figure)) is not None:
            by_seed[result.seed].append(value)
    if not (values := [float(np.mean(own)) for own in by_seed.values()]):
        return None
    return Spread(float(np.mean(values)), float(np.std(values, ddof=1)) if values[1:] else None, len(values))


def chance_margin(results: Sequence[Result]) -> float | None:
    """How far from chance a blind attack's mean AUC over these seeds lies, at most, 19 times in 20."""
    found = spread(results, "attack_chance_deviation")
    return min(Z * found.mean / math.sqrt(found.seeds), 0.5) if found else None


def by_model(results: Iterable[Result]) -> dict[str, dict[int, list[Result]]]:
    """By model and then by number of erasures, each seed's result."""
    grouped = dict[str, dict[int, list[Result]]]()
    for result in results:
        grouped.setdefault(result.model, {}).setdefault(result.erasures, []).append(result)
    return grouped


def as_csv(results: Iterable[Result]) -> str:
    """A column for each field."""
    return csv_text([[field.name for field in fields(Result)], *map(astuple, results)])
