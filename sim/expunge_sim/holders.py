"""Reading what a holder has stored, straight from its folder."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from expunge import v1 as pb
from expunge.arrays import Floats
from expunge.errors import ExpungeError
from expunge.models.kind import State
from expunge.runtime.storage import databases
from expunge.runtime.storage.blobs import Blobs
from expunge.runtime.storage.rows import Row
from expunge_processor.holdings import unpack_blob
from expunge_processor.tables import HoldingRow
from expunge_sim.client import Client


def holder_rows(client: Client, model: pb.Model, table: type[Row]) -> Sequence[Any]:
    """What one table of its holder's database says of a model."""
    engine = databases.connect(client.folder.party(model.spec.holder), None)
    try:
        with engine.connect() as connection:
            return connection.execute(sa.select(table).filter_by(model=model.spec.name)).all()
    finally:
        engine.dispose()


def held_by(client: Client, model: pb.Model) -> tuple[State | None, Floats | None]:
    """The state that a trained model's holder has stored, and the draws of its release."""
    blobs = Blobs(client.folder.party(model.spec.holder))
    for row in holder_rows(client, model, HoldingRow):
        with suppress(ExpungeError, OSError, InvalidTag, ValueError):
            if row.blob:
                return unpack_blob(blobs.get(row.blob))[::2]
    return None, None
