"""The constant by which a model of text or with crosses differs from plain sums.

No party keeps a model's offsets. The simulator has every record, so it subtracts their sums from the
holder's. It keeps the result in memory only: beside a holder's folder it would give the records back.
"""

from collections.abc import Sequence

from expunge.arrays import Arrays
from expunge.models.kind import OFFSET, Kind, State, carry_classes
from expunge.models.offsets import MARKS
from expunge.models.summation import AddsUp
from expunge.protocol import wire
from expunge_sim.client import Client
from expunge_sim.expansion_oracle import expanded
from expunge_sim.holders import held_by
from expunge_sim.oracle import exact_model


def offsets_between(held: State, plain: State) -> State:
    """What a held state has beyond the plain state of its members: no arrays, if it has no offsets."""
    if MARKS.isdisjoint(held.arrays):
        return State(held.classes, {})
    names = held.arrays.keys() - {"counts"}
    return State(held.classes, {name: held.arrays[name] - plain.arrays.get(name, 0.0) for name in names})


def as_given(offsets: State, kind: Kind, classes: tuple[str, ...]) -> Arrays:
    """The given arrays with which training a model of these classes adds the same offsets."""
    carry = carry_classes(offsets.classes, classes)
    per_class = kind.per_class if isinstance(kind, AddsUp) else frozenset()
    return {OFFSET + name: a @ carry if name in per_class else a for name, a in offsets.arrays.items()}


def known_offsets(client: Client, name: str, held: State | None, subjects: Sequence[str]) -> State | None:
    """An exact model's offsets, if it has any.

    The first call since it was trained or retrained takes these subjects to be its members.
    """
    spec = client.model(name).spec
    key = f"{name}~{spec.generation}" if spec.generation else name
    if key not in client.offsets and held and MARKS & held.arrays.keys():
        population = client.population
        rows = [row for subject in subjects for row in population.rows[subject]]
        steps = expanded(wire.unpack_layout(spec.layout), population.encoded[rows])
        plain = exact_model(steps, [population.table.labels[row] for row in rows])[0]
        if plain.classes == held.classes:
            client.offsets[key] = offsets_between(held, plain)
    return client.offsets.get(key)


def note_offsets(client: Client) -> None:
    """Find the offsets of the exact models that have just been sealed, before anyone is erased or joins."""
    members = client.population.members
    for model in client.register().models:
        if model.spec.kind == "exact" and not model.spec.source and model.subjects == len(members):
            known_offsets(client, model.spec.name, held_by(client, model)[0], members)
