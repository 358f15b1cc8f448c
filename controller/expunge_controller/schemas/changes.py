"""A change of schema, from its proposal to the deletion of the records that came with it.

Until the switch, everything goes on under the old schema. The switch is one transaction, which also orders
the retrainings. So a change that is left unfinished keeps no erasure waiting.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy, deepcopy
from dataclasses import replace

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.features.schema import Schema
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import check_id
from expunge_controller.config import Budget, SchemaTerms
from expunge_controller.incidents import record_incident
from expunge_controller.models import given
from expunge_controller.models.budget import check_budget, cost_of
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.record_deletion import delete_records, needing_records
from expunge_controller.models.retraining import Retrainings
from expunge_controller.party import ControllerParty
from expunge_controller.private_terms import FIXED_SCHEMA
from expunge_controller.schemas import staging
from expunge_controller.schemas.replacing import mark_old_encoding, replace_records
from expunge_controller.subjects import outdated, schemas
from expunge_controller.subjects.eligibility import trainable
from expunge_controller.subjects.schemas import IN_FORCE, PROPOSED, SchemaChange
from expunge_controller.tables import CLOSED, RequestRow

# A proposal that is not put in force within this time is dropped, with its records.
PROPOSAL_SECONDS = DAY
# A site that does not answer, or has not signed for deleting its records, is asked again after so long.
RETRY_SECONDS = 5
_CORRECTING = sa.select(RequestRow.request_id).where(RequestRow.correction, RequestRow.phase != CLOSED)


class SchemaChanges:
    """`retrainings` gives those of a party. While `paused` is entered, the engine does nothing."""

    def __init__(
        self,
        party: ControllerParty,
        lineage: Lineage,
        retrainings: Callable[[ControllerParty], Retrainings],
        paused: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._party, self._lineage = party, lineage
        self._retrainings, self._paused = retrainings, paused
        self._not_before = 0.0
        with party.store.transaction() as tx:
            self._settings, party.config = party.config, schemas.settings_in_force(tx, party.config)

    def propose(self, asked: pb.SchemaProposal) -> pb.ProposedSchema:
        """Refuse now whatever the switch would, and otherwise take this proposal in place of any other."""
        party, change_id = self._party, check_id(asked.change_id, "change id")
        with party.store.transaction() as tx:
            earlier = schemas.read(tx, PROPOSED)
            repeated = earlier is not None and earlier.change_id == change_id
            if not asked.schema:
                if repeated:
                    schemas.drop_proposal(tx)
                return pb.ProposedSchema()
            change = self._change(tx, change_id, asked.schema)
            if repeated and earlier and earlier.terms != change.terms:
                raise ExpungeError(Reason.ALREADY_EXISTS, "this id belongs to another schema")
            self._check_models(tx, change, asked.retrainings, everything=not change.alike)
            if not repeated:
                schemas.drop_proposal(tx)
                schemas.write(tx, PROPOSED, change)
        return pb.ProposedSchema(same_encoding=bool(change.alike))

    def stage(self, batch: pb.StagedRecords) -> list[str]:
        """As `staging.stage`."""
        with self._party.store.transaction() as tx:
            change = staging.proposal(tx, batch.change_id)
        return staging.stage(self._under(change), batch)

    def switch(self, asked: pb.SchemaSwitch) -> None:
        """Put the proposed schema and its records in force, and order the retrainings, or do none of it."""
        party = self._party
        with self._paused():
            try:
                with party.store.transaction() as tx:
                    if (present := schemas.read(tx, IN_FORCE)) and present.change_id == asked.change_id:
                        return
                    subjects = self._switch(tx, staging.proposal(tx, asked.change_id), asked)
            finally:
                # The database is asked, since a commit that reported an error may still have happened.
                with party.store.transaction() as tx:
                    party.config = schemas.settings_in_force(tx, self._settings)
        party.journal.record("schema", digest=party.config.schema_digest, subjects=subjects)

    def tidy(self) -> bool:
        """Drop a proposal that has lapsed, and delete the records again once no model needs them."""
        party = self._party
        with party.store.transaction() as tx:
            proposed, change = schemas.read(tx, PROPOSED), schemas.read(tx, IN_FORCE)
            if proposed and party.clock.now() > proposed.proposed + PROPOSAL_SECONDS:
                schemas.drop_proposal(tx)
        if time.monotonic() < self._not_before:
            return False
        try:
            staging.tell_sites(party)
        except ExpungeError:
            self._not_before = time.monotonic() + RETRY_SECONDS
        if proposed or not (change and change.deletes_records) or needing_records(self._lineage):
            return False
        try:
            delete_records(party, self._lineage)
        except ExpungeError as error:
            if error.reason is not Reason.NOT_ALLOWED:
                self._not_before = time.monotonic() + RETRY_SECONDS
                raise
            with party.store.transaction() as tx:
                schemas.owe_no_deletion(tx)
            record_incident(party, f"the records of the change of schema are kept, since {error.message}")
        return True

    def _change(self, tx: Transaction, change_id: str, text: str) -> SchemaChange:
        config = self._party.config
        if config.local_epsilon is not None:
            raise InputError(FIXED_SCHEMA, Reason.NOT_ALLOWED)
        schema = Schema.parse(text)
        same = schema.model_copy(update={"expansion": config.expansion}).digest == config.schema_digest
        alike = schemas.current_digests(tx, config) if same or schema.digest == config.schema_digest else ()
        return SchemaChange(
            change_id=change_id,
            terms=SchemaTerms.of(schema),
            alike=tuple(dict.fromkeys(alike)),
            proposed=self._party.clock.now(),
        )

    def _under(self, change: SchemaChange) -> ControllerParty:
        """The controller as it would be with this schema. It has the same store."""
        party = copy(self._party)
        party.config = party.config.with_schema(change.terms)
        return party

    def _switch(self, tx: Transaction, change: SchemaChange, asked: pb.SchemaSwitch) -> int:
        party, before = self._under(change), schemas.read(tx, IN_FORCE)
        outdated.mark_everyone(tx, [model.name for model in self._trained()])
        done = replace_records(party, tx, same_encoding=bool(change.alike))
        outdated.unmark_unchanged(tx)
        if done.missing and not asked.without_missing:
            raise ExpungeError(
                Reason.WRONG_STATE,
                f"{done.missing:,} subjects who have a basis have no records under the new schema. They may "
                "have consented, or been corrected, since this change began; run it again",
            )
        change.deletes_records = done.were_deleted or bool(before and before.deletes_records)
        schemas.drop_proposal(tx)
        schemas.write(tx, IN_FORCE, change)
        if self._party.config.schema_forgotten:
            record_incident(party, schemas.FORGOTTEN, blocking=False)
        known = self._lineage.all().values()
        mark_old_encoding(tx, [model.name for model in known if model.trained and done.changed])
        for order in self._check_models(tx, change, asked.retrainings, everything=done.changed):
            self._retrainings(party).record(order)
        # No other thread can see the new records with the old settings.
        self._party.config = party.config
        return done.subjects

    def _trained(self) -> list[TrackedModel]:
        return [model for model in self._lineage.all().values() if model.trained and not model.status.ending]

    def _check_models(
        self, tx: Transaction, change: SchemaChange, asked: Sequence[pb.Retraining], *, everything: bool
    ) -> list[pb.Retraining]:
        """The orders to record. Raises unless each model that is named, or `everything`, can be retrained."""
        party, orders = self._under(change), {each.model.spec.name: deepcopy(each) for each in asked}
        if len(orders) < len(asked):
            raise InputError("a model is named twice")
        if correction := tx.scalars(_CORRECTING).first():
            raise ExpungeError(Reason.WRONG_STATE, f"the correction {correction} must be finished first")
        for model in self._trained():
            _require_at_rest(model)
            if everything and model.name not in orders:
                raise InputError(
                    f"the new records cannot erase from {model.name}, so it must be retrained too"
                )
        budget = party.config.privacy_budget
        for name, order in orders.items():
            model = self._lineage.get(name)
            order.generation, order.needed = model.spec.generation, False
            try:
                budget = self._check_successor(tx, party, model, order, budget)
            except ExpungeError as error:
                message = f"{name} cannot be retrained under this schema: {error.message}"
                raise ExpungeError(error.reason, message) from None
        return list(orders.values())

    def _check_successor(
        self,
        tx: Transaction,
        party: ControllerParty,
        model: TrackedModel,
        order: pb.Retraining,
        budget: Budget,
    ) -> Budget:
        """Returns what its training leaves of the privacy budget, for the models after it."""
        if (spec := self._retrainings(party).check(order)) is None:
            return budget
        cohort = tx.scalars(trainable(spec, party.clock.now())).all()
        given.to_store(
            party.config, wire.unpack_kind(spec), wire.unpack_arrays(order.model.given), len(cohort)
        )
        successor = replace(model, name=spec.name, spec=spec)
        check_budget(tx, budget, self._lineage.all().values(), successor, cohort)
        epsilon, delta = cost_of(successor)
        return budget.model_copy(update={"epsilon": budget.epsilon - epsilon, "delta": budget.delta - delta})


def _require_at_rest(model: TrackedModel) -> None:
    if model.fault:
        why = "has failed, and must be repaired or retired"
    elif model.unsealed or model.spec.replaces or model.change:
        why = (
            f"is being trained or changed{model.row.obstacle and f', and waits because {model.row.obstacle}'}"
        )
    else:
        return
    name = model.spec.replaces or model.name
    raise ExpungeError(Reason.WRONG_STATE, f"the schema cannot change yet: {name} {why}")
