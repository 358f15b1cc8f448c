"""The training loop, which is the same whether the sums come from one table or from many sites."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import numpy as np

from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.kind import OFFSET, Kind, Rows, State
from expunge.models.local_training import ALONE, TrainsLocally
from expunge.models.rounds import NO_STEP, StepsBack, public


def add_up(parts: Iterable[Arrays]) -> Arrays:
    """The sum of sites' or batches' answers. No part is kept."""
    total: Arrays = {}
    for part in parts:
        if total and {k: v.shape for k, v in part.items()} != {k: v.shape for k, v in total.items()}:
            raise InputError("the answers to one round of training differ in shape")
        total = {name: total[name] + array if total else array for name, array in part.items()}
    return total


def train(
    kind: Kind, width: int, classes: Sequence[str], given: Arrays, collect: Callable[[Arrays], Arrays | None]
) -> State:
    """Run rounds until the kind is done. `collect` returns the summed answers to one broadcast.

    It returns None if a site has declined the broadcast.
    """
    broadcast = kind.start(width, classes, {n: a for n, a in given.items() if not n.startswith(OFFSET)})
    for _ in range(kind.max_rounds):
        if (total := collect(public(broadcast))) is not None:
            outcome = kind.advance(classes, broadcast, total)
        elif isinstance(kind, StepsBack):
            outcome = kind.step_back(broadcast)
        else:
            raise InputError(NO_STEP)
        if isinstance(outcome, State):
            return with_offsets(outcome, given)
        broadcast = outcome
    message = f"training has not converged after {kind.max_rounds} rounds; scale the features or raise λ (l2)"
    raise ExpungeError(Reason.NOT_CONVERGED, message)


def fit(kind: Kind, rows: Rows, given: Arrays | None = None) -> State:
    """Train on one table."""
    classes, width = kind.classes_of(rows.labels.tolist()), rows.features.shape[1]
    if isinstance(kind, TrainsLocally):
        with closing(kind.local_training(rows, classes, ALONE)) as local:
            return train(kind, width, classes, given or {}, local.answer)
    return train(kind, width, classes, given or {}, lambda sent: kind.summarise(rows, classes, sent))


def with_offsets(state: State, given: Arrays) -> State:
    """The state plus the offsets among the given arrays. An array that it lacks counts as zeros."""
    offsets = {name.removeprefix(OFFSET): a for name, a in given.items() if name.startswith(OFFSET)}
    arrays = dict(state.arrays)
    for name, offset in offsets.items():
        if arrays.get(name, offset).shape != offset.shape:
            raise InputError(f"the offsets for {name[:80]} do not have the shape of that array")
        arrays[name] = np.asarray(arrays.get(name, 0.0) + offset)
    return State(state.classes, arrays)
