"""The register: the operator's overview of all that the controller processes (Art. 30)."""

from functools import partial

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.protocol import wire
from expunge.runtime.storage.reader import Reading
from expunge.runtime.storage.store import Transaction
from expunge_controller.engine import Engine
from expunge_controller.incidents import list_incidents
from expunge_controller.models.lineage import TrackedModel
from expunge_controller.subjects import custody, holds, schemas
from expunge_controller.subjects.eligibility import count, enrolled, in_force
from expunge_controller.subjects.record_store import ESCROW, RAW, RecordStore
from expunge_controller.tables import BasisRow, PartRow, RecordBlobRow


def read_register(engine: Engine) -> pb.Register:
    """The purposes, grants, models, holds and incidents, all as of one moment. Subjects are counted last."""
    party, administration = engine.party, engine.administration
    with engine.lineage.reader.after(partial(_uncounted, engine)) as ((register, models), reading):
        register.raw_records_held, register.escrow_held = _stored(reading, RAW), _stored(reading, ESCROW)
        register.custodians.extend(reading.kept("custodians", [PartRow], lambda: custody.summary(reading.tx)))
        for model, answerable in models:
            register.models.append(administration.describe(model, reading))
            register.models[-1].answerable = answerable
        for purpose in party.config.purposes:
            subjects = _with_basis(reading, purpose.name, register.now.seconds)
            register.purposes.add(**purpose.model_dump(exclude={"direct_marketing"}), subjects=subjects)
    return register


def _uncounted(engine: Engine, tx: Transaction) -> tuple[pb.Register, list[tuple[TrackedModel, str]]]:
    """What needs no count, and each model that is to be shown, with who is answerable for it."""
    party = engine.party
    register = pb.Register(
        controller=party.name,
        now=wire.pack_time(party.clock.now()),
        grants=engine.grants.records(),
        holds=holds.listed(party, ended=True),
        escrow=party.config.escrow,
        schema=party.config.schema_name,
        deletion=pb.Signed.FromString(bytes.fromhex(text)) if (text := tx.fact("deletion")) else None,
        log_alarm=engine.closing.log_monitor.alarm(),
        troubles=list_incidents(party),
    )
    if change := schemas.read(tx, schemas.IN_FORCE):
        register.schema_change = change.change_id
    if proposed := schemas.read(tx, schemas.PROPOSED):
        register.proposed_change = proposed.change_id
    # A successor is shown only if the operator has to deal with it.
    shown = (model for model in engine.lineage.all().values() if model.fault or not model.spec.replaces)
    return register, [(model, engine.grants.answerable(model.spec.holder)) for model in shown]


def _stored(reading: Reading, store: RecordStore) -> int:
    return reading.kept(store, [RecordBlobRow], lambda: count(reading.tx, store.pseudonyms))


def _with_basis(reading: Reading, purpose: str, now: int) -> int:
    # Time alone changes it only when a basis expires, and an index finds those.
    expired = sa.select(BasisRow.pseudonym).where(BasisRow.ended.is_(None), BasisRow.expires <= now)
    return reading.kept(
        ("purpose", purpose),
        [BasisRow],
        lambda: count(reading.tx, enrolled(purpose).where(in_force(now))),
        since=count(reading.tx, expired),
    )
