"""Comparing an exact model, as stored and as served, with one rebuilt without the code that trains."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from expunge import v1 as pb
from expunge.arrays import Floats
from expunge.errors import ExpungeError
from expunge.models.kind import State
from expunge.runtime.storage import databases
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.rows import Row
from expunge.vocabulary import Relation
from expunge_processor.holdings import unpack_blob
from expunge_processor.tables import HoldingRow
from expunge_sim.client import Client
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
    held, draws = _held(client, root)
    labels = [population.table.labels[row] for row in rows]
    rebuilt, weights = exact_model(population.encoded[rows], labels, l2, draws)
    if spec.relation == Relation.TRAINED:
        if held is None:
            yield f"{spec.holder} has no sums of {spec.name} that can be read"
        elif _bits(held) != _bits(rebuilt):
            yield f"the sums of {spec.name} are not those of a rebuild from {whom}"
    if client.fleet.running(spec.holder):
        probes = population.encoded[:PROBES]
        try:
            classes, scores = client.predict(spec.name, probes)
        except ExpungeError as error:
            yield f"{spec.name} gives no answers: {error}"
            return
        # Rounding grows with the Hessian's condition number, which its trace over λ bounds.
        condition = np.square(features_of(population.encoded[rows])).sum() / l2 + len(weights)
        wanted, tolerance = features_of(probes) @ weights, 1e-9 + 1e-13 * condition
        if classes != rebuilt.classes or not np.abs(scores - wanted).max() <= tolerance:
            yield f"the answers of {spec.name} are not those of a rebuild from {whom}"


def holder_rows(client: Client, model: pb.Model, table: type[Row]) -> Sequence[Any]:
    """What one table of its holder's database says of a model."""
    engine = databases.connect(client.folder.party(model.spec.holder), None)
    try:
        with engine.connect() as connection:
            return connection.execute(sa.select(table).filter_by(model=model.spec.name)).all()
    finally:
        engine.dispose()


def _held(client: Client, model: pb.Model) -> tuple[State | None, Floats | None]:
    """The state that a trained model's holder has stored, and the draws of its release."""
    blobs = Blobs(client.folder.party(model.spec.holder))
    for row in holder_rows(client, model, HoldingRow):
        with suppress(ExpungeError, OSError, InvalidTag, ValueError):
            if row.blob:
                return unpack_blob(blobs.get(row.blob))[::2]
    return None, None


def _bits(state: State) -> tuple[object, ...]:
    return state.classes, {name: (array.shape, array.tobytes()) for name, array in state.arrays.items()}
