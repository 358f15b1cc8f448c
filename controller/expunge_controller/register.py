"""The register: the operator's overview of all that the controller processes (Art. 30)."""

from expunge import v1 as pb
from expunge.protocol import wire
from expunge_controller.engine import Engine
from expunge_controller.incidents import list_incidents
from expunge_controller.subjects import custody, holds, schemas
from expunge_controller.subjects.eligibility import count, enrolled, in_force
from expunge_controller.subjects.record_store import ESCROW, RAW


def read_register(engine: Engine) -> pb.Register:
    """The purposes, grants, models, holds and incidents, all as of one moment."""
    party, now = engine.party, engine.party.clock.now()
    with party.store.transaction() as tx:
        # A successor is shown only if the operator has to deal with it.
        shown = [
            name for name, model in engine.lineage.all().items() if model.fault or not model.spec.replaces
        ]
        register = pb.Register(
            controller=party.name,
            now=wire.pack_time(now),
            grants=engine.grants.records(),
            models=map(engine.administration.view, shown),
            holds=holds.listed(party, ended=True),
            raw_records_held=count(tx, RAW.pseudonyms),
            escrow_held=count(tx, ESCROW.pseudonyms),
            custodians=custody.summary(tx),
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
        for model in register.models:
            model.answerable = engine.grants.answerable(model.spec.holder)
        for purpose in party.config.purposes:
            subjects = count(tx, enrolled(purpose.name).where(in_force(now)))
            register.purposes.add(**purpose.model_dump(exclude={"direct_marketing"}), subjects=subjects)
        return register
