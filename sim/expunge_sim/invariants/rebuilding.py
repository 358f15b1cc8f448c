"""Comparing an exact model, as stored and as served, with one rebuilt without the code that trains."""

from collections.abc import Iterator, Sequence

import numpy as np

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.vocabulary import Relation
from expunge_sim.client import Client
from expunge_sim.expansion_oracle import expanded
from expunge_sim.holders import held_by
from expunge_sim.offsets import known_offsets
from expunge_sim.oracle import exact_model, features_of

PROBES = 200


def differences(client: Client, model: pb.Model, subjects: Sequence[str], whom: str) -> Iterator[str]:
    """How an exact model, or a replica of one, differs from a rebuild from these subjects."""
    spec, population = model.spec, client.population
    if spec.kind != "exact":
        return
    rows, l2 = [row for subject in subjects for row in population.rows[subject]], spec.settings.get("l2", 1.0)
    root = model
    while root.spec.source:
        root = client.model(root.spec.source)
    held, draws = held_by(client, root)
    labels = [population.table.labels[row] for row in rows]
    offsets = known_offsets(client, root.spec.name, held, subjects)
    layout = wire.unpack_layout(spec.layout)
    steps = expanded(layout, population.encoded[rows])
    rebuilt, weights = exact_model(steps, labels, l2, draws, offsets)
    if spec.relation == Relation.TRAINED:
        if held is None:
            yield f"{spec.holder} has no sums of {spec.name} that can be read"
        elif _bits(held) != _bits(rebuilt):
            yield f"the sums of {spec.name} are not those of a rebuild from {whom}"
    if client.fleet.running(spec.holder):
        probes = population.encoded[:PROBES]
        try:
            classes, scores = client.predict(spec.name, probes, check=False)
        except ExpungeError as error:
            yield f"{spec.name} gives no answers: {error}"
            return
        # Rounding grows with the Hessian's condition number, which its trace over λ bounds.
        condition = (np.square(steps, dtype=np.int32).sum() / 1024**2 + len(rows)) / l2 + len(weights)
        wanted, tolerance = features_of(expanded(layout, probes)) @ weights, 1e-9 + 1e-13 * condition
        if classes != rebuilt.classes or not np.abs(scores - wanted).max() <= tolerance:
            yield f"the answers of {spec.name} are not those of a rebuild from {whom}"


def _bits(state: State) -> tuple[object, ...]:
    return state.classes, {name: (array.shape, array.tobytes()) for name, array in state.arrays.items()}
