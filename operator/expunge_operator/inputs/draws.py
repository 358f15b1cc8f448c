"""Drawing who is trained on, who is held out and whose records are public. It takes only their ids."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from expunge.data.subject_ids import near_match, person_of
from expunge.errors import InputError, Reason
from expunge_operator.plan import Plan


@dataclass(frozen=True)
class Draw:
    """Who was drawn at random for what, from a table of this many rows."""

    rows: int = 0
    held_out: list[str] = field(default_factory=list)
    published: list[str] = field(default_factory=list)
    trained: list[str] | None = None
    """Under a `limit`, those who were drawn for training. Otherwise it is everyone else."""


class Parts(NamedTuple):
    """Those whom the scenario names and the `others` are trained on, unless they are late."""

    named: list[str]
    others: list[str]
    held_out: list[str]
    published: list[str]


def draw_parts(scenario: Plan, everyone: Sequence[str], first: Draw | None, *, hold_out: bool) -> Parts:
    """By the scenario's seed. Given the `first` draw, everyone keeps the part that it gave them."""
    plan, named, rng = scenario.data, scenario.named_subjects(), np.random.default_rng(scenario.seed)
    fixed = set(named)
    others = [everyone[i] for i in rng.permutation(len(everyone)) if everyone[i] not in fixed]
    if first:
        spelt = {person_of(subject): subject for subject in everyone}
        held_out, published, chosen = (
            [spelt[person] for person in map(person_of, part) if person in spelt]
            for part in (first.held_out, first.published, first.trained or ())
        )
        apart = {*held_out, *published}
        others = [s for s in (others if first.trained is None else chosen) if not (s in apart or s in fixed)]
        return Parts([subject for subject in named if subject not in apart], others, held_out, published)
    others = others[: plan.limit and max(plan.limit - len(named), 0)]
    holdout = plan.holdout if hold_out and not plan.test else 0
    held, shared = (int(share * (len(others) + len(named))) for share in (holdout, plan.public_share))
    return Parts(named, others[held + shared :], others[:held], others[held : held + shared])


def require_subject(subject: str, source: str, known: Collection[str]) -> None:
    """Raise `InputError`, with a hint, unless this id is among those that `source` has."""
    if subject not in known:
        some = list(known)
        hint = (
            near_match(subject, known) or f"; its {len(some):,} subjects run from {some[0]!r} to {some[-1]!r}"
        )
        raise InputError(f"{source} has no subject {subject!r}{hint}", Reason.NOT_FOUND)
