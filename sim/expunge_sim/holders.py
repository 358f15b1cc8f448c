"""Reading what a holder has stored, straight from its folder.

Few runs do so, and the services' code is slow to import, so it is loaded on first use.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cryptography.exceptions import InvalidTag

from expunge import v1 as pb
from expunge.arrays import Floats
from expunge.errors import ExpungeError
from expunge.models.kind import State
from expunge.runtime.storage.blobs import Blobs
from expunge_sim.client import Client


def holder_rows(client: Client, model: pb.Model, table: str) -> Sequence[Any]:
    """What its holder's database says of a model, in the table that has this class."""
    import sqlalchemy as sa

    from expunge.runtime.storage import databases
    from expunge_processor import tables

    engine = databases.connect(client.folder.party(model.spec.holder), None)
    try:
        with engine.connect() as connection:
            return connection.execute(
                sa.select(getattr(tables, table)).filter_by(model=model.spec.name)
            ).all()
    finally:
        engine.dispose()


def held_by(client: Client, model: pb.Model) -> tuple[State | None, Floats | None]:
    """The state that a trained model's holder has stored, and the draws of its release."""
    from expunge_processor.holdings import unpack_blob

    blobs = Blobs(client.folder.party(model.spec.holder))
    for row in holder_rows(client, model, "HoldingRow"):
        with suppress(ExpungeError, OSError, InvalidTag, ValueError):
            if row.blob:
                return unpack_blob(blobs.get(row.blob))[::2]
    return None, None
