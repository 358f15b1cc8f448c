"""The models that a processor holds. Only the latest version of each exists."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import sqlalchemy as sa

from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import SALT_BYTES, commit_state, salt_from
from expunge.evidence.signing import digest, peek
from expunge.features.layout import Layout
from expunge.models.calibration import Calibration
from expunge.models.capabilities import shown_under
from expunge.models.kind import Kind, Rows, State
from expunge.models.predictor import Erasure, Predictor, Release
from expunge.protocol import wire
from expunge.protocol.raw import Pieces, embed, state_pieces
from expunge.runtime.party import Party
from expunge.runtime.storage.store import batches
from expunge.runtime.worker import begin
from expunge.v1 import Draws, ModelSpec, Order, Shown, Signed, Version
from expunge.vocabulary import Relation
from expunge_processor.tables import AppliedRow, HoldingRow, LeafRow

# A derived model's state is its predictor: the frozen arrays, and the weights under this name.
WEIGHTS = "head.weights"
# Or under this one, for a distilled model and its replicas.
STUDENT = "head.student"
# The numbers of its calibration, if it has one.
CALIBRATION = "head.calibration"

# A state of so many bytes is hashed in another thread, while it is being written.
_LARGE_STATE = 1 << 20

# New commitments by pseudonym. None takes a subject out.
LeafChanges = Mapping[str, bytes | None]

_ANSWER = sa.select(AppliedRow.version).filter_by(model=sa.bindparam("name"), change_id=sa.bindparam("id"))
_AMONG = (LeafRow.model == sa.bindparam("name")) & LeafRow.pseudonym.in_(sa.bindparam("among"))
_LEAVES, _DELETE_LEAVES = sa.select(LeafRow).where(_AMONG), sa.delete(LeafRow).where(_AMONG)


def predictor_state(predictor: Predictor) -> State:
    name = STUDENT if predictor.is_student else WEIGHTS
    calibration = {CALIBRATION: np.array(predictor.calibration.numbers())} if predictor.calibration else {}
    return State(predictor.classes, predictor.frozen | calibration | {name: predictor.weights})


def predictor_of(kind: Kind, layout: Layout, state: State) -> Predictor:
    """The reverse of `predictor_state`."""
    numbers = state.arrays.get(CALIBRATION, np.zeros(0)).ravel().tolist()
    calibration = Calibration.parse(numbers, len(state.classes))
    if STUDENT in state.arrays:
        return Predictor.student(layout, state.classes, state.arrays[STUDENT], calibration)
    frozen = {name: array for name, array in state.arrays.items() if name not in (WEIGHTS, CALIBRATION)}
    return Predictor(kind, layout, state.classes, frozen, state.arrays[WEIGHTS], calibration=calibration)


@dataclass(frozen=True)
class Holding:
    """One version of a model, as its holder has it."""

    spec: ModelSpec
    signing: Signed | Future[Signed]
    """The signed version, which may still wait for the hash of the state."""
    state: State | None
    """None once the model is retired."""
    salt: bytes
    serving: bool
    draws: Floats = field(default_factory=lambda: np.zeros(0))
    """The random numbers of a trained model's release. Without any, it is served exactly."""

    @property
    def signed(self) -> Signed:
        return self.signing.result() if isinstance(self.signing, Future) else self.signing

    @cached_property
    def version(self) -> Version:
        return peek(self.signed, Version)

    @cached_property
    def kind(self) -> Kind:
        return wire.unpack_kind(self.spec)

    @cached_property
    def layout(self) -> Layout:
        return wire.unpack_layout(self.spec.layout)

    def live_state(self) -> State:
        if self.state is None:
            raise ExpungeError(Reason.MODEL_RETIRED, f"{self.spec.name} is retired")
        return self.state

    @cached_property
    def solving(self) -> Future[Release]:
        """A trained model's release, which is solved for in another thread."""
        return begin(partial(Release.of, self.kind, self.layout, self.live_state(), self.draws))

    @cached_property
    def predictor(self) -> Predictor:
        """What customers and derived models get, which has the release's noise in it."""
        state = self.live_state()
        if not self.serving:
            raise ExpungeError(Reason.WRONG_STATE, f"{self.spec.name} is not being served yet")
        if self.spec.relation == Relation.TRAINED:
            # A solve that failed may have lacked only memory, so its error is not kept.
            failed = self.solving.exception()
            return (
                Release.of(self.kind, self.layout, state, self.draws) if failed else self.solving.result()
            ).served
        return predictor_of(self.kind, self.layout, state)

    @property
    def secrets(self) -> Shown:
        """The salt and the draws, which are destroyed with the state."""
        return Shown(salt=self.salt, draws=wire.pack_array(self.draws) if self.draws.size else None)

    def show(self, *, brief: bool = False) -> Shown:
        """For the auditor: the signed version, its salt and draws and, unless `brief`, its state."""
        shown = Shown(version=self.signed)
        if self.state is not None and self.spec.relation == Relation.TRAINED:
            shown.MergeFrom(self.secrets)
            if not brief:
                wire.pack_state(shown_part(self.spec, self.state), shown.state)
        return shown


def pack_blob(holding: Holding) -> Pieces:
    """What is stored of a version that is not retired."""
    state = embed(Shown.STATE_FIELD_NUMBER, state_pieces(holding.live_state()))
    return [holding.secrets.SerializeToString(), *state]


def unpack_blob(data: bytes) -> tuple[State, bytes, Floats]:
    """A stored state, its salt and its draws."""
    kept = Shown.FromString(data)
    return wire.unpack_state(kept.state), kept.salt, wire.unpack_draws(kept.draws)


def shown_part(spec: ModelSpec, state: State) -> State:
    """The part of a state that the auditor sees, and that a version commits to."""
    return shown_under(spec.audit, wire.unpack_kind(spec), state)


def _leaf_rows(model: str, leaves: LeafChanges) -> Iterator[dict[str, object]]:
    return ({"model": model, "pseudonym": p, "commitment": c} for p, c in leaves.items())


class Holdings:
    def __init__(self, party: Party) -> None:
        self._party = party
        self._loaded: dict[str, Holding] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self.damaged: dict[str, str] = {}
        """Why each of these models cannot be used until it is restored or retired."""

    def lock(self, model: str) -> threading.Lock:
        """Held from reading a model until its next version is committed."""
        return self._locks[model]

    def find(self, model: str) -> Holding | None:
        """Raises `DAMAGED` for a model whose state cannot be read, or is out of date."""
        with self._party.store.transaction():
            if model not in self._loaded and model not in self.damaged:
                try:
                    if holding := self.stored(model):
                        self._loaded[model] = holding
                except ExpungeError as error:
                    self.mark_damaged(model, error.message)
            if why := self.damaged.get(model):
                raise ExpungeError(
                    Reason.DAMAGED, f"{self._party.name} cannot use its copy of {model}: {why}"
                )
            return self._loaded.get(model)

    def stored(self, model: str, *, with_state: bool = True) -> Holding | None:
        """What the store has of a model, even if that is out of date."""
        with self._party.store.transaction() as tx:
            if not (row := tx.get(HoldingRow, model)):
                return None
            spec, signed = ModelSpec.FromString(row.spec), Signed.FromString(row.version)
            if not (row.blob and with_state):
                return Holding(spec, signed, None, b"", row.serving)
            state, salt, draws = unpack_blob(tx.get_blob(row.blob))
            return Holding(spec, signed, state, salt, row.serving, draws)

    def live(self) -> list[str]:
        """The names of the stored models that are not retired."""
        return sorted(self._party.store.read(sa.select(HoldingRow.model).where(HoldingRow.blob.is_not(None))))

    def mark_damaged(self, model: str, why: str) -> None:
        """Stop using a model until its next version is committed."""
        self.damaged[model] = why
        self._party.journal.record("damaged", model=model, reason=why)

    def has_signed(self, model: str, signed: Signed) -> bool:
        """Whether this version is the answer to an order that the store knows of."""
        version = signed.SerializeToString()
        return bool(self._party.store.read(sa.select(AppliedRow).filter_by(model=model, version=version)))

    def get(self, model: str) -> Holding:
        if holding := self.find(model):
            return holding
        raise ExpungeError(Reason.NOT_FOUND, f"{self._party.name} holds no model called {model[:64]!r}")

    def answer_to(self, order: Order) -> Signed | None:
        """The version that this order gave, if it was carried out before."""
        versions = self._party.store.read(_ANSWER, name=order.model.name, id=order.change_id)
        return next(map(Signed.FromString, versions), None)

    def commitments(self, model: str, pseudonyms: list[str]) -> LeafChanges:
        """Of these subjects: None for someone erased, and no entry for someone never in the model."""
        rows = self._party.store.read(_LEAVES, name=model, among=pseudonyms)
        return {row.pseudonym: row.commitment for row in rows}

    def next_version(
        self,
        order: Order,
        before: Holding | None,
        state: State | None,
        *,
        number: int,
        manifest: bytes = b"",
        draws: Draws | None = None,
        erased: Rows | None = None,
    ) -> Holding:
        """Sign the version that an order makes of `before`, retired if `state` is None. Nothing is stored.

        If the state is that of `before` without the `erased` rows, giving those saves time.
        """
        # A derived model learns from its order that its source has been retrained.
        spec = before.spec if before and before.spec.generation >= order.model.generation else order.model
        values = wire.unpack_draws(draws.values) if draws else np.zeros(0)
        salt, solving = secrets.token_bytes(SALT_BYTES), None
        if before and erased and state and draws and draws.resolution and not before.solving.exception():
            salt = salt_from(values) or salt
            erasure = Erasure(erased, before.solving.result().factor, draws.resolution)
            solving = begin(partial(Release.of, before.kind, before.layout, state, values, erasure))
        version = Version(
            model=spec.name,
            number=number,
            previous=digest(before.signed) if before else b"",
            change_id=order.change_id,
            manifest=manifest,
            retired=state is None,
            drawn=draws.statement if draws else None,
        )

        def sign() -> Signed:
            if state is not None and spec.relation == Relation.TRAINED:
                version.commitment = commit_state(salt, shown_part(spec, state))
            return self._party.signer.sign(version)

        large = state is not None and sum(array.nbytes for array in state.arrays.values()) >= _LARGE_STATE
        after = Holding(spec, begin(sign) if large else sign(), state, salt, state is not None, values)
        if solving:
            vars(after)["solving"] = solving
        return after

    def retirement(self, order: Order, before: Holding | None) -> Holding:
        return self.next_version(order, before, None, number=before.version.number + 1 if before else 0)

    def commit_restored(self, holding: Holding, members: LeafChanges, change_id: str) -> None:
        """Store a version in place of all that is kept of its model, and of any later version's answer."""
        model = holding.spec.name
        try:
            with self._party.store.transaction() as tx:
                for row in tx.scalars(sa.select(AppliedRow).filter_by(model=model)).all():
                    later = peek(Signed.FromString(row.version), Version).number > holding.version.number
                    if later or row.change_id == change_id:
                        tx.delete(row)
                tx.execute(sa.delete(LeafRow).filter_by(model=model))
                self.commit(holding, members, change_id=change_id)
        except Exception:
            self.mark_damaged(model, "it could not be stored")
            raise

    def commit_replacement(self, holding: Holding, ended: Holding, change_id: str) -> None:
        """Store a version with its successor's members, and that successor's retirement, atomically."""
        model, successor = holding.spec.name, ended.spec.name
        with self._party.store.transaction() as tx:
            try:
                tx.execute(sa.delete(LeafRow).filter_by(model=model))
                tx.execute(sa.update(LeafRow).filter_by(model=successor).values(model=model))
                self.commit(ended, {}, change_id=ended.version.change_id)
                self.commit(holding, {}, change_id=change_id)
            finally:
                # The transaction may yet fail, so both are read again.
                self._loaded.pop(model, None)
                self._loaded.pop(successor, None)

    def commit(self, holding: Holding, changed: LeafChanges, *, change_id: str | None) -> None:
        """Store a version and destroy the one before, atomically. With no change id, start anew."""
        model, store = holding.spec.name, self._party.store
        if holding.serving and holding.spec.relation == Relation.TRAINED:
            # Solve while the state is written. An error is left for the first prediction to report.
            _ = holding.solving
        anew = holding.state is None or change_id is None
        if change_id is None and not self.stored(model, with_state=False):
            self._store_first_leaves(model, changed)
            anew, changed = False, {}
        with ExitStack() as stack:
            # Other calls go on while the state is written and hashed.
            blob = stack.enter_context(store.new_blob(*pack_blob(holding))) if holding.state else None
            version, tx = holding.signed.SerializeToString(), stack.enter_context(store.transaction())
            self._loaded.pop(model, None)
            if not (row := tx.get(HoldingRow, model)):
                tx.add(row := HoldingRow(model=model, spec=b"", version=b"", serving=False, blob=None))
            tx.drop_blobs(row.blob)
            if anew:
                tx.execute(sa.delete(LeafRow).filter_by(model=model))
            else:
                tx.execute(_DELETE_LEAVES, {"name": model, "among": list(changed)})
            if blob:
                tx.list_blob(blob)
                tx.insert_all(LeafRow, _leaf_rows(model, changed))
            row.spec, row.version = holding.spec.SerializeToString(), version
            row.serving, row.blob = holding.serving, blob
            if change_id:
                tx.add(AppliedRow(model=model, change_id=change_id, version=version))
        self._loaded[model] = holding
        self.damaged.pop(model, None)
        event = "holds" if holding.state else "destroyed"
        self._party.journal.record(event, what="model", model=model, version=holding.version.number)

    def _store_first_leaves(self, model: str, leaves: LeafChanges) -> None:
        """There may be millions, so they take short transactions. They count once the model is stored."""
        with self._party.store.transaction() as tx:
            tx.execute(sa.delete(LeafRow).filter_by(model=model))
        for batch in batches(_leaf_rows(model, leaves)):
            with self._party.store.transaction() as tx:
                tx.insert_all(LeafRow, batch)
