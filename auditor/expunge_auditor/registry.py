"""The auditor's own account of every model and its members, which does not depend on the controller's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import path_of, verify_chain
from expunge.evidence.signing import peek
from expunge.protocol import specs
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction, batches
from expunge.v1 import Audited, Leaf, Member, ModelSpec, Order, Outcome, Signed, Version
from expunge.vocabulary import Action, Relation
from expunge_auditor.audited_model import AuditedModel, new_model, relative_error_in, root_of
from expunge_auditor.locks import Locks
from expunge_auditor.saved_models import SavedModels
from expunge_auditor.snapshot_store import SnapshotStore
from expunge_auditor.tables import AuditedMemberRow, OutcomeRow

# Where seals and audits are listed by change id, this stands for the seal.
SEAL = ""
# The most members that are written or read before other work has its turn at the store.
MEMBERS_AT_ONCE = 5_000

_OUTCOME = sa.select(OutcomeRow.outcome).filter_by(model=sa.bindparam("name"), change_id=sa.bindparam("id"))
_MEMBERS = sa.select(AuditedMemberRow).where(
    AuditedMemberRow.model == sa.bindparam("name"), AuditedMemberRow.pseudonym.in_(sa.bindparam("among"))
)


class Registry:
    """Change a model only while its lineage is `locked`, and inside no transaction but `transaction`."""

    def __init__(self, party: Party) -> None:
        self._party, self._saved = party, SavedModels(party.store)
        self.locks = Locks(self.all)
        self.snapshots = SnapshotStore(party.store, self._saved)
        self.seeds: dict[str, bytes] = {}
        """By model, the seed of draws that no snapshot holds yet. It ends when a version is verified."""
        self.on_save: list[Callable[[str, AuditedModel | None], None]] = []
        """Each is called, inside the transaction, with a name and what is saved under it, if anything."""

    def locked(self, spec: ModelSpec, *, ordered: bool = False) -> AbstractContextManager[None]:
        """Hold the lock of a model's lineage, whether the model is known or new. See `Locks.held`."""
        known = self.all()
        if model := known.get(spec.name) or known.get(spec.source):
            spec = root_of(model, known).spec
        return self.locks.held(spec.replaces or spec.name, ordered=ordered)

    def transaction(self) -> AbstractContextManager[Transaction]:
        """A transaction of the store, during which no other thread saves a model."""
        return self._saved.transaction()

    def all(self) -> Mapping[str, AuditedModel]:
        """Every model at one moment, in the order of their names. They are shared, so change none."""
        return self._saved.models

    def find(self, name: str) -> AuditedModel | None:
        """The caller's own copy. Work that holds a lock relies on it from now on."""
        self.locks.note_read(name, model := self.all().get(name))
        return model and model.copy()

    def get(self, name: str) -> AuditedModel:
        if model := self.find(name):
            return model
        raise ExpungeError(Reason.NOT_FOUND, f"the auditor knows no model called {name[:64]!r}")

    def for_order(self, order: Order) -> AuditedModel:
        """The order's model, known or new, with the order's chains. Raises if a chain is not in force."""
        spec = order.model
        if order.action != Action.RETIRE and self.has_replaced(spec):
            raise ExpungeError(Reason.WRONG_STATE, f"{spec.name} has become {spec.replaces}")
        model = self.find(spec.name) or self._new(spec)
        if not specs.is_same_model(model.spec, spec):
            raise ExpungeError(Reason.ALREADY_EXISTS, f"{spec.name} is the name of a different model")
        now = self._party.clock.now()
        for chain in order.chains:
            verify_chain(chain, self._party.keyring, now=now, holder=spec.holder, purpose=spec.purpose)
        if order.chains:
            model.last_verified.ClearField("chains")
            model.last_verified.chains.extend(order.chains)
            model.last_verified.chains_checked.seconds = now
            model.last_verified.answerable = path_of(order.chains[0])[0]
        return model

    def _new(self, spec: ModelSpec) -> AuditedModel:
        if not (model := new_model(spec)).trained:
            source = self.get(spec.source)
            model.last_verified.attested, model.resolution = source.last_verified.attested, source.resolution
        return model

    def has_replaced(self, spec: ModelSpec) -> bool:
        """Whether this is a successor that has replaced its model."""
        return bool(spec.replaces and self.outcome(spec.replaces, spec.name))

    def lineage(self, model: AuditedModel) -> list[AuditedModel]:
        """From the trained model down to this one."""
        return [model] if model.trained else [*self.lineage(self.get(model.spec.source)), model]

    def is_linear(self, model: AuditedModel) -> bool:
        """Whether a model's scores are φᵀW, for weights that follow from its trained model's."""
        relations = {each.spec.relation for each in self.lineage(model)}
        return Relation.OTHER not in relations and (
            Relation.DISTILLED in relations or model.described_kind.linear
        )

    def expect(self, more: Iterable[tuple[str, str | int]]) -> set[str]:
        """Remember that these seals, audits (by change id) and versions (by number) exist, until stored.

        Returns the models that lack one, of these or of those given before.
        """
        with self.transaction():
            missing = frozenset(pair for pair in {*self._saved.missing, *more} if not self._has(*pair))
            self._saved.set_missing(missing)
        return {name for name, _ in missing}

    def _has(self, name: str, change: str | int) -> bool:
        if not (model := self.find(name)):
            # A successor that has replaced its model is no longer kept.
            return bool(self._party.store.read(sa.select(OutcomeRow.model).filter_by(change_id=name)))
        if change == SEAL:
            return bool(model.seal)
        if isinstance(change, int):
            return not model.retired and model.number >= change
        return self.outcome(name, change) is not None

    def lost(self) -> set[str]:
        """The trained model behind each model that lacks a seal or audit. An unknown one is named itself."""
        names, known = {name for name, _ in self._saved.missing}, self.all()
        return {root_of(known[name], known).name if name in known else name for name in names}

    def save(self, model: AuditedModel) -> None:
        """Store a model, and destroy each snapshot that it no longer refers to. Raises as `Locks.check`."""
        with self.transaction():
            self.locks.check()
            for call in self.on_save:
                call(model.name, model)
            before = self.all().get(model.name)
            if model.retired or model.snapshot != (before and before.snapshot):
                self.seeds.pop(model.name, None)
            if before:
                self.snapshots.drop({before.snapshot, before.expected} - {model.snapshot, model.expected})
            self.locks.note_saved(model.name, self._saved.put(model))

    def forget(self, successor: str, *, keeping: str | None = None) -> None:
        """Remove a successor that has replaced its model, and destroy its snapshot unless that is kept."""
        with self.transaction() as tx:
            self.locks.check()
            tx.execute(sa.delete(AuditedMemberRow).filter_by(model=successor))
            if model := self.all().get(successor):
                self.snapshots.drop({model.snapshot} - {keeping})
                for call in self.on_save:
                    call(successor, None)
                self._saved.remove(successor)
                self.locks.note_saved(successor, None)

    def close_change(self, model: AuditedModel) -> None:
        """Give up the open change. Those who were to join the model are not its members."""
        with self.transaction() as tx:
            for row in self.members(model.name, model.joining).values():
                row.commitment = None
                if row.verdict is None:
                    tx.delete(row)
            model.change_id = model.expected = model.change = None
            self.save(model)

    def set_members(self, name: str, manifest: Iterable[Leaf]) -> None:
        """Store a trained model's first members, in place of any others. Store its seal only afterwards.

        There may be millions, so unless they replace others, they take many short transactions.
        """
        rows = ({"model": name, "pseudonym": x.pseudonym, "commitment": x.commitment} for x in manifest)
        with self.transaction() as tx:
            if tx.execute(sa.select(AuditedMemberRow.model).filter_by(model=name).limit(1)).first():
                tx.execute(sa.delete(AuditedMemberRow).filter_by(model=name))
                tx.insert_all(AuditedMemberRow, rows)
        for batch in batches(rows, MEMBERS_AT_ONCE):
            with self.transaction() as tx:
                self.locks.check()
                tx.insert_all(AuditedMemberRow, batch)

    def add_members(self, name: str, leaves: Sequence[Leaf]) -> None:
        """Someone who was erased before keeps that verdict until the next."""
        with self.transaction() as tx:
            returning = self.members(name, [leaf.pseudonym for leaf in leaves])
            for leaf in leaves:
                if row := returning.get(leaf.pseudonym):
                    row.commitment = leaf.commitment
                else:
                    tx.add(AuditedMemberRow(model=name, pseudonym=leaf.pseudonym, commitment=leaf.commitment))

    def members(self, name: str, pseudonyms: Sequence[str]) -> dict[str, AuditedMemberRow]:
        """Those of these subjects who are or were in a model, by pseudonym."""
        rows = self._party.store.read(_MEMBERS, name=name, among=list(pseudonyms))
        return {row.pseudonym: row for row in rows}

    def memberships(self, pseudonyms: Iterable[str]) -> dict[str, list[AuditedMemberRow]]:
        """By pseudonym, a row for each trained model that the subject is or was in."""
        with self.transaction() as tx:
            return tx.by_pseudonym(AuditedMemberRow, pseudonyms)

    def commitments(self, order: Order) -> dict[str, bytes | None]:
        """Of the order's subjects: None for someone erased, and no entry for someone never in the model."""
        return {p: row.commitment for p, row in self.members(order.model.name, order.pseudonyms).items()}

    def members_of(self, name: str) -> list[Member]:
        """All who are or were in a model. They are of one moment only in a transaction, or under its lock."""
        row, members = AuditedMemberRow, list[Member]()
        names = ("pseudonym", "commitment", "verdict", "version")
        query = sa.select(*(getattr(row, each) for each in names)).filter_by(model=name)
        page = query = query.order_by(row.pseudonym).limit(MEMBERS_AT_ONCE)
        while True:
            with self.transaction() as tx:
                found = tx.execute(page)
            members += (Member(**dict(zip(names, each, strict=True))) for each in found)
            if len(found) < MEMBERS_AT_ONCE:
                return members
            page = query.where(row.pseudonym > members[-1].pseudonym)

    def outcome(self, name: str, change_id: str) -> Outcome | None:
        """What the audit of this change to a model found, if it passed."""
        return next(map(Outcome.FromString, self._party.store.read(_OUTCOME, name=name, id=change_id)), None)

    def accept(self, model: AuditedModel, signed: Signed) -> Outcome:
        """Store an audit that passed, given as the auditor's signed `Audited`, and end the open change."""
        audit = peek(signed, Audited)
        model.last_verified.version.CopyFrom(audit.version)
        if audit.findings[0].HasField("noise"):
            model.last_verified.noise = audit.findings[0].noise
        if audit.findings[0].HasField("drift"):
            model.last_verified.drift = audit.findings[0].drift
        number = model.number
        with self.transaction():
            if model.retired or audit.action != Action.RESTORE:
                model.change_id = model.expected = model.change = None
            if model.retired or not (model.trained or model.disputed):
                model.lapse, model.snapshot = "", None
            elif audit.action == Action.JOIN:
                self.add_members(model.name, audit.leaves)
            elif audit.action in (Action.ERASE, Action.RECTIFY):
                findings = dict(zip((leaf.pseudonym for leaf in audit.leaves), audit.findings, strict=True))
                new = dict(zip(findings, audit.commitments, strict=False))
                for pseudonym, row in self.members(model.name, list(findings)).items():
                    row.commitment, row.verdict, row.version = (
                        new.get(pseudonym),
                        findings[pseudonym].verdict,
                        number,
                    )
                    row.relative_error = relative_error_in(findings[pseudonym])
            self.save(model)
            return self.keep_outcome(signed)

    def keep_outcome(self, signed: Signed) -> Outcome:
        """Store only the outcome of a signed `Audited`, and leave its model as it is."""
        audit = peek(signed, Audited)
        outcome = Outcome(findings=audit.findings, version=peek(audit.version, Version).number, audit=signed)
        with self.transaction() as tx:
            tx.add(
                OutcomeRow(model=audit.model, change_id=audit.change_id, outcome=outcome.SerializeToString())
            )
        return outcome
