"""Every trained model, replica and derived model: where each comes from, and where it stands."""

import secrets
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Forgets
from expunge.protocol import wire
from expunge.protocol.specs import derived_from
from expunge.runtime.storage.reader import Reader
from expunge.runtime.storage.store import Transaction
from expunge.v1 import ModelSpec, Order
from expunge.vocabulary import Action, Relation
from expunge_controller.models.states import PENDING, RETIRED, SEALING, SERVING, ModelEvent, ModelStatus
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.eligibility import eligible
from expunge_controller.table_cache import TableCache
from expunge_controller.tables import MemberRow, ModelRow

_MODELS = sa.select(ModelRow).order_by(ModelRow.position)
_VALUES = attrgetter(*ModelRow.__table__.c.keys())


@dataclass(frozen=True)
class TrackedModel:
    """A model as it was when read. `root` names the trained model that it comes from, or itself."""

    name: str
    root: str
    spec: ModelSpec
    status: ModelStatus
    row: ModelRow

    @property
    def lineage(self) -> str:
        """The name of the trained model that it is, comes from, or is to replace."""
        return self.spec.replaces or self.root

    @property
    def trained(self) -> bool:
        """Whether it is trained on records, and not derived from another model."""
        return self.spec.relation == Relation.TRAINED

    @property
    def forgets(self) -> bool:
        """Whether subjects can be taken out of it without a retraining. It is assumed of an unknown kind."""
        if self.row.old_encoding:
            return False
        with suppress(ExpungeError):
            return isinstance(wire.described_kind(self.spec), Forgets)
        return True

    @property
    def unsealed(self) -> bool:
        """Whether it is still to be trained or sealed."""
        return self.trained and self.status.stage in (PENDING, SEALING)

    @property
    def change(self) -> Order | None:
        """The order that is under way."""
        return Order.FromString(self.row.change) if self.row.change else None

    @property
    def fault(self) -> str:
        """Why it failed its last audit or re-check, if it did."""
        return self.status.failure or self.status.lapse

    @property
    def steady(self) -> bool:
        """Whether it is serving its last verified version."""
        return self.status.stage is SERVING and not self.fault and not self.row.change


class PutOff(Exception):
    """A model's next step must wait for another lineage's training. Nothing has gone wrong."""


def members_of(name: str) -> sa.Select[str]:
    """The pseudonyms of those who are in a trained model now."""
    return sa.select(MemberRow.pseudonym).filter_by(model=name, present=True)


def at_work(earlier: Mapping[str, TrackedModel], known: Mapping[str, TrackedModel]) -> set[str]:
    """The lineages that differ between two readings of the models, or have a change that nothing holds up."""
    live = [model for model in known.values() if model.status.stage is not RETIRED]
    held_up = {m.lineage for m in live if m.fault or m.row.obstacle or m.status.restore_id}
    behind = (m for m in live if m.status.audited and m.row.version < known[m.root].row.version)
    changing = {m.lineage for m in live if m.row.change} | {m.lineage for m in behind}
    return changing - held_up | {m.lineage for m in known.values() if earlier.get(m.name) is not m}


class Lineage:
    """Reads the models, and makes every change to their status."""

    def __init__(self, party: ControllerParty) -> None:
        self._party = party
        self._models = TableCache(party.store, ModelRow, self._read)
        self._last_read: dict[object, TrackedModel] = {}
        self.reader = Reader(party.store)
        """For queries that read a row for each subject."""
        self.deletions = 0
        """How often the raw records were deleted since the start. It changes within that transaction."""
        self.choosing = threading.Lock()
        """Held, outside any transaction, to choose whose records a model takes or to correct anyone's."""
        self.in_training: set[str] = set()
        """The models whose cohorts are chosen, and are being delivered or trained on."""

    def all(self) -> Mapping[str, TrackedModel]:
        """By name. Sources come before the models derived from them."""
        return self._models.get()

    def get(self, name: str) -> TrackedModel:
        """Raises `NOT_FOUND` for an unknown name."""
        if model := self.all().get(name):
            return model
        raise ExpungeError(Reason.NOT_FOUND, f"there is no model called {name[:64]!r}")

    def successor_of(self, name: str) -> TrackedModel | None:
        """The model that is being trained to replace this one."""
        return next((m for m in self.all().values() if m.spec.replaces == name and not m.status.ending), None)

    def add(self, tx: Transaction, spec: ModelSpec, given: str | None = None) -> ModelRow:
        """Record a new model, as pending."""
        data, status = spec.SerializeToString(), ModelStatus().model_dump_json()
        position = max((model.row.position + 1 for model in self.all().values()), default=0)
        tx.add(row := ModelRow(name=spec.name, position=position, spec=data, status=status, given=given))
        return row

    def set_spec(self, spec: ModelSpec) -> None:
        """Record a model's next generation, which is also that of all that derives from it."""
        with self._party.store.transaction() as tx:
            followers = [model for model in self.all().values() if model.spec.source == spec.name]
            tx.get_one(ModelRow, spec.name).spec = spec.SerializeToString()
            for model in (model for model in followers if model.status.stage is not RETIRED):
                self.set_spec(derived_from(spec, model.spec))

    def forget(self, successor: str) -> None:
        """Remove all that is recorded of a successor that has replaced its model."""
        with self._party.store.transaction() as tx:
            tx.execute(sa.delete(MemberRow).filter_by(model=successor))
            if row := tx.get(ModelRow, successor):
                tx.drop_blobs(row.given)
                tx.delete(row)

    def apply(self, name: str, event: ModelEvent, text: str = "") -> ModelRow:
        """Move a model on from its present status, as `ModelStatus.after` does, and return its row.

        Its given arrays are destroyed once it is sealed or retired.
        """
        with self._party.store.transaction() as tx:
            row = tx.get_one(ModelRow, name)
            status = ModelStatus.model_validate_json(row.status).after(event, text)
            row.status = status.model_dump_json()
            if not status.failure:
                row.relative_error = None
            if status.audited:
                tx.drop_blobs(row.given)
                row.given = None
            if status.ending:
                tx.drop_blobs(row.retraining)
                row.retraining = None
            return row

    def retire(self, name: str, reason: str) -> None:
        """Mark a model for retirement, unless it is already. That also ends the wait for its repair."""
        with self._party.store.transaction():
            if not self.get(name).status.ending:
                self.apply(name, ModelEvent.RETIREMENT_ORDERED, reason)

    def fail(self, model: TrackedModel, reason: str, relative_error: float | None = None) -> None:
        """Record that a change failed, unless retirement was ordered meanwhile: that need not wait."""
        with self._party.store.transaction():
            if self.get(model.name).status.ending == model.status.ending:
                self.apply(model.name, ModelEvent.FAILED, reason).relative_error = relative_error

    def set_change(self, name: str, order: Order | None) -> None:
        """Record the order that is under way, before anyone gets it, so that a restart repeats it."""
        with self._party.store.transaction() as tx:
            tx.get_one(ModelRow, name).change = order.SerializeToString() if order else None

    def open_change(
        self, name: str, action: Action, pseudonyms: list[str], *, keep_serving: bool = False
    ) -> Order:
        """Record a new order to erase or add these subjects, and return it."""
        order = Order(change_id=secrets.token_hex(16), action=action, pseudonyms=pseudonyms)
        order.keep_serving = keep_serving
        self.set_change(name, order)
        return order

    def holds_ineligible(self, model: TrackedModel) -> bool:
        """Whether anyone is in it whose records may no longer be used for its purpose.

        For a successor, those who are in the model that it replaces do not count. They lose nothing by it.
        """
        outside = members_of(model.root).where(
            MemberRow.pseudonym.not_in(eligible(model.spec.purpose, self._party.clock.now()))
        )
        if model.spec.replaces:
            outside = outside.where(
                MemberRow.pseudonym.not_in(members_of(model.spec.replaces).correlate(None))
            )
        return bool(self._party.store.read(outside.limit(1)))

    def _read(self, tx: Transaction) -> dict[str, TrackedModel]:
        """A model whose row is as it was stays the same object, since most are."""
        known, read = dict[str, TrackedModel](), dict[object, TrackedModel]()
        for row in tx.scalars(_MODELS):
            if (model := self._last_read.get(values := _VALUES(row))) is None:
                spec, status = ModelSpec.FromString(row.spec), ModelStatus.model_validate_json(row.status)
                root = known[spec.source].root if spec.source else row.name
                # The cache outlives the transaction, so it keeps read-only copies of the rows.
                model = TrackedModel(row.name, root, spec, status, row.frozen())
            known[model.name] = read[values] = model
        self._last_read = read
        return known
