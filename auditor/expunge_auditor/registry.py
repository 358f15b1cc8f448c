"""The auditor's own record of every model, which does not depend on the controller's lineage."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import path_of, verify_chain
from expunge.evidence.signing import peek
from expunge.features.layout import Layout
from expunge.models.capabilities import SpendsPrivacy
from expunge.models.kind import Kind
from expunge.protocol import wire
from expunge.protocol.pieces import state_pieces
from expunge.runtime.party import Party
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.data_pb2 import Leaf
from expunge.v1.recovery_pb2 import Audited, Member
from expunge.v1.statements_pb2 import Finding, ModelSpec, Order, Signed, Version
from expunge.vocabulary import Action, Relation
from expunge_auditor.judgement import RESOLUTION
from expunge_auditor.snapshots import Snapshot
from expunge_auditor.tables import members, models, outcomes
from expunge_auditor.verdicts import claimed


@dataclass
class AuditedModel:
    spec: ModelSpec
    standing: Finding
    resolution: float = RESOLUTION
    seal: bytes | None = None
    snapshot: str | None = None
    change_id: str | None = None
    expected: str | None = None
    lapse: str = ""
    change: bytes | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def trained(self) -> bool:
        return self.spec.relation == Relation.TRAINED

    @property
    def version(self) -> Version | None:
        """The last verified version. A model has none until its seal or first audit passes."""
        return peek(self.standing.version, Version) if self.standing.HasField("version") else None

    @property
    def retired(self) -> bool:
        return self.version is not None and self.version.retired

    @property
    def open_order(self) -> Order:
        """Empty if no change is open."""
        return Order.FromString(self.change or b"")

    @cached_property
    def kind(self) -> Kind:
        return wire.unpack_kind(self.spec)

    @cached_property
    def layout(self) -> Layout:
        return wire.unpack_layout(self.spec.layout)

    def finding(self, verdict: str, relative_error: float | None = None, reason: str = "") -> Finding:
        verdict = claimed(verdict, self.spec, self.standing)
        finding = Finding(verdict=verdict, relative_error=relative_error, reason=reason)
        finding.MergeFrom(self.standing)
        return finding


class Registry:
    def __init__(self, party: Party) -> None:
        self._party = party
        self.lock = threading.RLock()
        """Held for the whole of a seal, audit, re-check or certification."""
        self._snapshots: dict[str, Snapshot] = {}
        self._latest: dict[str, str] = {}

    def all(self, **matching: str) -> dict[str, AuditedModel]:
        with self._party.store.transaction() as tx:
            rows = sorted(tx.rows(models, **matching), key=lambda row: row.name)
        return {
            row.name: AuditedModel(
                ModelSpec.FromString(row.spec),
                Finding.FromString(row.standing),
                *(row.resolution, row.seal, row.snapshot, row.change_id, row.expected, row.lapse, row.change),
            )
            for row in rows
        }

    def get(self, name: str) -> AuditedModel:
        if record := self.all(name=name).get(name):
            return record
        raise ExpungeError(Reason.NOT_FOUND, f"the auditor knows no model called {name[:64]!r}")

    def for_order(self, order: Order) -> AuditedModel:
        """The order's model, known or new, with the order's chains if they are in force."""
        spec = order.model
        record = self.all(name=spec.name).get(spec.name) or self._new(spec)
        if record.spec != spec:
            raise ExpungeError(Reason.ALREADY_EXISTS, f"{spec.name} is the name of a different model")
        now = self._party.clock.now()
        for chain in order.chains:
            verify_chain(chain, self._party.keyring, now=now, holder=spec.holder, purpose=spec.purpose)
        if order.chains:
            record.standing.ClearField("chains")
            record.standing.chains.extend(order.chains)
            record.standing.chains_checked.seconds = now
            record.standing.answerable = path_of(order.chains[0])[0]
        return record

    def lineage(
        self, record: AuditedModel, known: dict[str, AuditedModel] | None = None
    ) -> list[AuditedModel]:
        """From the trained model down to this one."""
        if record.trained:
            return [record]
        source = known[record.spec.source] if known else self.get(record.spec.source)
        return [*self.lineage(source, known), record]

    def save(self, record: AuditedModel) -> None:
        """Store a record, and destroy each blob that it no longer refers to."""
        with self._party.store.transaction() as tx:
            old = tx.row(models, name=record.name)
            stale = {old.snapshot, old.expected} - {record.snapshot, record.expected} if old else set()
            tx.drop_blobs(*stale)
            for blob_id in stale:
                self._snapshots.pop(blob_id, None)
            tx.delete(models, name=record.name)
            plain = ("resolution", "seal", "snapshot", "change_id", "expected", "lapse", "change")
            messages = {
                "spec": record.spec.SerializeToString(),
                "standing": record.standing.SerializeToString(),
            }
            tx.insert(models, {"name": record.name} | messages | {key: getattr(record, key) for key in plain})

    def close_change(self, record: AuditedModel) -> None:
        """Give up the open change. Those who were to join the model are not its members."""
        order = record.open_order
        with self._party.store.transaction() as tx:
            if order.action == Action.JOIN:
                joining = {"model": record.name, "pseudonym": list(order.pseudonyms)}
                tx.delete(members, verdict=None, **joining)
                tx.update(members, {"commitment": None}, **joining)
            record.change_id = record.expected = record.change = None
            self.save(record)

    def add_members(self, model: str, leaves: Sequence[Leaf]) -> None:
        """Someone who was erased before keeps that verdict until the next."""
        with self._party.store.transaction() as tx:
            rows = tx.rows(members, model=model, pseudonym=[leaf.pseudonym for leaf in leaves])
            returning = {row.pseudonym for row in rows}
            for leaf in leaves:
                whose = {"model": model, "pseudonym": leaf.pseudonym}
                if leaf.pseudonym in returning:
                    tx.update(members, {"commitment": leaf.commitment}, **whose)
                else:
                    tx.insert(members, whose | {"commitment": leaf.commitment})

    def commitments(self, order: Order) -> dict[str, bytes | None]:
        """The leaves of an order's subjects. None for someone erased, and nothing for a stranger."""
        with self._party.store.transaction() as tx:
            rows = tx.rows(members, model=order.model.name, pseudonym=list(order.pseudonyms))
        return {row.pseudonym: row.commitment for row in rows}

    def members_of(self, model: str) -> Iterator[Member]:
        with self._party.store.transaction() as tx:
            rows = tx.rows(members, model=model)
        for row in rows:
            yield Member(
                pseudonym=row.pseudonym, commitment=row.commitment, verdict=row.verdict, version=row.version
            )

    def outcome(self, model: str, change_id: str) -> Outcome | None:
        """What the audit of this change found, if it passed."""
        with self._party.store.transaction() as tx:
            row = tx.row(outcomes, model=model, change_id=change_id)
        return Outcome.FromString(row.outcome) if row else None

    def accept(self, record: AuditedModel, signed: Signed) -> Outcome:
        """AuditedModel an audit that passed, from the auditor's own signed statement of it."""
        audit = peek(signed, Audited)
        record.standing.version.CopyFrom(audit.version)
        number = peek(audit.version, Version).number
        if audit.findings[0].HasField("drift"):
            record.standing.drift = audit.findings[0].drift
        outcome = Outcome(findings=audit.findings, version=number, audit=signed)
        with self._party.store.transaction() as tx:
            if record.retired or audit.action != Action.RESTORE:
                record.change_id = record.expected = record.change = None
            if record.retired or not record.trained:
                record.lapse, record.snapshot = "", None
            elif audit.action == Action.JOIN:
                self.add_members(record.name, audit.leaves)
            elif audit.action == Action.ERASE:
                for leaf, finding in zip(audit.leaves, audit.findings, strict=True):
                    error = finding.relative_error if finding.HasField("relative_error") else None
                    erased = {"verdict": finding.verdict, "relative_error": error, "version": number}
                    tx.update(
                        members, {"commitment": None, **erased}, model=record.name, pseudonym=leaf.pseudonym
                    )
            self.save(record)
            row = {"model": record.name, "change_id": audit.change_id, "outcome": outcome.SerializeToString()}
            tx.insert(outcomes, row)
        return outcome

    def keep(self, record: AuditedModel, snapshot: Snapshot) -> str:
        """A snapshot's blob. Call this in the transaction that saves the record referring to it."""
        with self._party.store.transaction() as tx:
            if record.expected and self._snapshots.get(record.expected) is snapshot:
                return record.expected
            blob_id = tx.put_blob(*state_pieces(snapshot.flatten()))
            # What an earlier attempt left here, if its transaction failed, must not stay in memory.
            if (earlier := self._latest.get(record.name)) not in (record.snapshot, record.expected):
                self._snapshots.pop(earlier or "", None)
            self._latest[record.name], self._snapshots[blob_id] = blob_id, snapshot
            return blob_id

    def load(self, blob_id: str | None) -> Snapshot:
        if blob_id is None:
            raise ExpungeError(Reason.WRONG_STATE, "the model is not sealed, or is retired")
        with self._party.store.transaction() as tx:
            if blob_id not in self._snapshots:
                self._snapshots[blob_id] = Snapshot.parse(tx.get_blob(blob_id))
            return self._snapshots[blob_id]

    def _new(self, spec: ModelSpec) -> AuditedModel:
        kind = wire.unpack_kind(spec)
        standing = Finding(
            model=spec.name,
            processor=spec.holder,
            answerable=spec.holder,
            relation=spec.relation,
            source=spec.source,
            kind=spec.kind,
            guarantee=kind.guarantee,
            audit=spec.audit,
        )
        if isinstance(kind, SpendsPrivacy):
            standing.epsilon, standing.delta = kind.privacy
        if spec.relation == Relation.TRAINED:
            return AuditedModel(spec, standing)
        source = self.get(spec.source)
        standing.attested = source.standing.attested
        return AuditedModel(spec, standing, source.resolution)
