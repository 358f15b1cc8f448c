"""The auditor's own account of every model and its members, which does not depend on the controller's."""

import json
import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import path_of, verify_chain
from expunge.evidence.signing import digest, peek
from expunge.features.layout import Layout
from expunge.models.capabilities import SpendsPrivacy
from expunge.models.kind import Kind
from expunge.models.releases import NeverChanges, noise_of
from expunge.protocol import specs, wire
from expunge.protocol.raw import state_pieces
from expunge.runtime.party import Party
from expunge.v1 import Audited, Finding, Leaf, Member, ModelSpec, Order, Outcome, Seal, Signed, Version
from expunge.vocabulary import AUDITED, Action, Relation
from expunge_auditor.judgement import RESOLUTION
from expunge_auditor.snapshots import Snapshot
from expunge_auditor.tables import AuditedMemberRow, AuditedModelRow, OutcomeRow
from expunge_auditor.verdicts import adopted, claimed, uncovered

# Where seals and audits are listed by change id, this stands for the seal.
SEAL = ""
# How the lapse of a model begins, once a customer has proved one of its answers false. It is stored.
DISPUTED = "a customer has proved its holder's answer false"
_EXPECTED = "expected-statements"
_ADOPTED_BEFORE = "adopted-before:"
_PLAIN = ("resolution", "seal", "snapshot", "change_id", "expected", "lapse", "change")
# What a finding says of the holder, its evidence and a subject. A retraining changes all the rest.
_LASTING = {"model", "processor", "answerable", "relation", "source", "version", "chains", "chains_checked"}
_LASTING |= {"verdict", "reason", "relative_error"}
_MODELS = sa.select(AuditedModelRow)
_MODEL = _MODELS.filter_by(name=sa.bindparam("name"))
_OUTCOME = sa.select(OutcomeRow.outcome).filter_by(model=sa.bindparam("name"), change_id=sa.bindparam("id"))
_MEMBERS = sa.select(AuditedMemberRow).where(
    AuditedMemberRow.model == sa.bindparam("name"), AuditedMemberRow.pseudonym.in_(sa.bindparam("among"))
)


@dataclass
class AuditedModel:
    """What the auditor knows of one model. A change to it lasts only after `Registry.save`."""

    spec: ModelSpec
    last_verified: Finding
    """The part of a finding that is the same for every subject: the version, the grants and the drift."""
    resolution: float = RESOLUTION
    seal: bytes | None = None
    # The blobs of the last verified state, and of the state that the open change must lead to.
    snapshot: str | None = None
    expected: str | None = None
    # The open change, and its Order with only its change id, action, pseudonyms and commitments.
    change_id: str | None = None
    change: bytes | None = None
    lapse: str = ""
    """Why the model failed a re-check or lost a dispute, if it did."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def trained(self) -> bool:
        return self.spec.relation == Relation.TRAINED

    @property
    def version(self) -> Version | None:
        """The last verified version. A model has none until its seal or first audit passes."""
        return peek(self.last_verified.version, Version) if self.last_verified.HasField("version") else None

    @property
    def number(self) -> int:
        return version.number if (version := self.version) else 0

    @property
    def sealed(self) -> Seal:
        """Empty if the model has no seal."""
        return peek(Signed.FromString(self.seal), Seal) if self.seal else Seal()

    @property
    def last_digest(self) -> bytes:
        """Of the last verified version. After a restore, only the seal may name that."""
        return digest(self.last_verified.version) if self.version else self.sealed.version

    @property
    def retired(self) -> bool:
        return self.version is not None and self.version.retired

    @property
    def disputed(self) -> bool:
        """Its holder can tell the auditor from customers, so no audit but its retirement's clears it."""
        return self.lapse.startswith(DISPUTED)

    @property
    def open_order(self) -> Order:
        """Empty if no change is open."""
        return Order.FromString(self.change or b"")

    @property
    def joining(self) -> Sequence[str]:
        """The subjects whom the open change adds."""
        return self.open_order.pseudonyms if self.open_order.action == Action.JOIN else ()

    @cached_property
    def kind(self) -> Kind:
        return wire.unpack_kind(self.spec)

    @cached_property
    def layout(self) -> Layout:
        return wire.unpack_layout(self.spec.layout)

    def replaced_by(self, successor: "AuditedModel") -> "AuditedModel":
        """The model as it will be once this successor has replaced it, but for its version and seal."""
        after = self.with_spec(specs.replaced_by(self.spec, successor.spec), successor.last_verified)
        after.resolution, after.snapshot = successor.resolution, successor.snapshot
        return after

    def with_spec(self, spec: ModelSpec, like: Finding) -> "AuditedModel":
        """The model in another generation, of which `like` says what holds. Its own evidence stays."""
        verified, qualities = deepcopy(self.last_verified), deepcopy(like)
        for name in Finding.DESCRIPTOR.fields_by_name:
            (qualities if name in _LASTING else verified).ClearField(name)  # type: ignore[arg-type]
        verified.MergeFrom(qualities)
        return replace(self, spec=spec, last_verified=verified)

    def finding(self, verdict: str, relative_error: float | None = None, reason: str = "") -> Finding:
        """A finding on this model, with the verdict weakened to what may be claimed of its kind."""
        verdict = claimed(verdict, self.spec, self.last_verified)
        finding = Finding(verdict=verdict, relative_error=relative_error, reason=reason)
        finding.MergeFrom(self.last_verified)
        if verdict not in AUDITED or isinstance(self.kind, NeverChanges):
            finding.ClearField("noise")
        finding.uncovered[:] = uncovered(self.kind) if verdict in AUDITED else []
        return finding


def relative_error_in(finding: Finding) -> float | None:
    return finding.relative_error if finding.HasField("relative_error") else None


def brief(finding: Finding) -> Finding:
    """Without the signed evidence, which only a certificate needs."""
    finding.ClearField("chains")
    finding.ClearField("version")
    return finding


def _from_row(row: AuditedModelRow) -> AuditedModel:
    plain = {column: getattr(row, column) for column in _PLAIN}
    return AuditedModel(ModelSpec.FromString(row.spec), Finding.FromString(row.standing), **plain)


class Registry:
    def __init__(self, party: Party) -> None:
        self._party = party
        self.lock = threading.RLock()
        """Held for the whole of a seal, audit, re-check or certification."""
        self._snapshots: dict[str, Snapshot] = {}
        self._latest: dict[str, str] = {}
        self.seeds: dict[str, bytes] = {}
        """By model, the seed of draws that no snapshot holds yet. It ends when a version is verified."""
        self.on_save: list[Callable[[AuditedModel], None]] = []
        """Each is called with a model that is being saved, inside the transaction."""

    def all(self) -> dict[str, AuditedModel]:
        rows = sorted(self._party.store.read(_MODELS), key=lambda row: row.name)
        return {row.name: _from_row(row) for row in rows}

    def find(self, name: str) -> AuditedModel | None:
        return next(map(_from_row, self._party.store.read(_MODEL, name=name)), None)

    def get(self, name: str) -> AuditedModel:
        if model := self.find(name):
            return model
        raise ExpungeError(Reason.NOT_FOUND, f"the auditor knows no model called {name[:64]!r}")

    def for_order(self, order: Order) -> AuditedModel:
        """The order's model, known or new, with the order's chains. Raises if a chain is not in force."""
        spec = order.model
        if spec.replaces and order.action != Action.RETIRE and self.outcome(spec.replaces, spec.name):
            raise ExpungeError(Reason.WRONG_STATE, f"{spec.name} has become {spec.replaces}")
        model = self.find(spec.name) or self.new(spec)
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

    def lineage(
        self, model: AuditedModel, known: dict[str, AuditedModel] | None = None
    ) -> list[AuditedModel]:
        """From the trained model down to this one."""
        if model.trained:
            return [model]
        source = known[model.spec.source] if known else self.get(model.spec.source)
        return [*self.lineage(source, known), model]

    def is_linear(self, model: AuditedModel) -> bool:
        """Whether a model's scores are φᵀW, for weights that follow from its trained model's."""
        relations = {each.spec.relation for each in self.lineage(model)}
        return Relation.OTHER not in relations and (
            Relation.DISTILLED in relations or wire.described_kind(model.spec).linear
        )

    def expect(self, more: Iterable[tuple[str, str | int]]) -> set[str]:
        """Remember that these seals, audits (by change id) and versions (by number) exist, until stored.

        Returns the models that lack one, of these or of those given before.
        """
        with self._party.store.transaction() as tx:
            expected = {(name, change) for name, change in (*json.loads(tx.fact(_EXPECTED) or "[]"), *more)}
            missing = [pair for pair in expected if not self._has(*pair)]
            if missing or tx.fact(_EXPECTED):
                tx.set_fact(_EXPECTED, json.dumps(missing))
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
        with self._party.store.transaction() as tx:
            names = {name for name, _ in json.loads(tx.fact(_EXPECTED) or "[]")}
        return {self.lineage(model)[0].name if (model := self.find(name)) else name for name in names}

    def save(self, model: AuditedModel) -> None:
        """Store a model, and destroy each snapshot that it no longer refers to."""
        columns = {column: getattr(model, column) for column in _PLAIN}
        columns.update(spec=model.spec.SerializeToString(), standing=model.last_verified.SerializeToString())
        with self._party.store.transaction() as tx:
            for call in self.on_save:
                call(model)
            row = tx.scalar(_MODEL, {"name": model.name})
            if model.retired or model.snapshot != (row and row.snapshot):
                self.seeds.pop(model.name, None)
            if not row:
                tx.add(AuditedModelRow(name=model.name, **columns))
                return
            for stale in filter(None, {row.snapshot, row.expected} - {model.snapshot, model.expected}):
                tx.drop_blobs(stale)
                self._snapshots.pop(stale, None)
            for column, value in columns.items():
                setattr(row, column, value)

    def close_change(self, model: AuditedModel) -> None:
        """Give up the open change. Those who were to join the model are not its members."""
        with self._party.store.transaction() as tx:
            for row in self.members(model.name, model.joining).values():
                row.commitment = None
                if row.verdict is None:
                    tx.delete(row)
            model.change_id = model.expected = model.change = None
            self.save(model)

    def set_members(self, name: str, manifest: Iterable[Leaf]) -> None:
        """Store a trained model's first members, in place of any others."""
        rows = ({"model": name, "pseudonym": x.pseudonym, "commitment": x.commitment} for x in manifest)
        with self._party.store.transaction() as tx:
            tx.execute(sa.delete(AuditedMemberRow).filter_by(model=name))
            tx.insert_all(AuditedMemberRow, rows)

    def add_members(self, name: str, leaves: Sequence[Leaf]) -> None:
        """Someone who was erased before keeps that verdict until the next."""
        with self._party.store.transaction() as tx:
            returning = self.members(name, [leaf.pseudonym for leaf in leaves])
            for leaf in leaves:
                if row := returning.get(leaf.pseudonym):
                    row.commitment = leaf.commitment
                else:
                    tx.add(AuditedMemberRow(model=name, pseudonym=leaf.pseudonym, commitment=leaf.commitment))

    def take_members(self, model: AuditedModel, successor: str, verdict: str) -> None:
        """Make a successor's members the model's, and forget the successor.

        All who are not in it, or are in it with other records, get the verdict.
        """
        row, new = AuditedMemberRow, aliased(AuditedMemberRow)
        own = sa.update(row).filter_by(model=model.name).execution_options(synchronize_session=False)
        same = sa.select(new.commitment).where(new.model == successor, new.pseudonym == row.pseudonym)
        known = sa.select(new.pseudonym).where(new.model == model.name)
        with self._party.store.transaction() as tx:
            leaving = own.where(
                row.commitment.is_not(None), ~same.where(new.commitment == row.commitment).exists()
            )
            tx.execute(leaving.values(verdict=verdict, version=model.number, relative_error=None))
            tx.execute(own.values(commitment=same.scalar_subquery()))
            joining = sa.update(row).where(row.model == successor, row.pseudonym.not_in(known))
            tx.execute(joining.values(model=model.name).execution_options(synchronize_session=False))
            self.forget(successor, keeping=model.snapshot)

    def add_former_members(self, model: AuditedModel, members: Iterable[Member], verdict: str) -> None:
        """Store those of these who have no row as having left with this verdict, in the model's version."""
        query = sa.select(AuditedMemberRow.pseudonym).filter_by(model=model.name)
        with self._party.store.transaction() as tx:
            known = set(tx.scalars(query))
            rows = (
                {"model": model.name, "pseudonym": member.pseudonym, "commitment": None}
                | {"verdict": verdict, "version": model.number}
                for member in members
                if member.pseudonym not in known
            )
            tx.insert_all(AuditedMemberRow, rows)

    def forget(self, successor: str, *, keeping: str | None = None) -> None:
        """Remove a successor that has replaced its model, and destroy its snapshot unless that is kept."""
        with self._party.store.transaction() as tx:
            tx.execute(sa.delete(AuditedMemberRow).filter_by(model=successor))
            if row := tx.scalar(_MODEL, {"name": successor}):
                if row.snapshot != keeping:
                    tx.drop_blobs(row.snapshot)
                    self._snapshots.pop(row.snapshot or "", None)
                tx.delete(row)
            self._latest.pop(successor, None)

    def end_adoption(self, before: AuditedModel, number: int) -> None:
        """Remember the version in which a model was retrained, if it rested on given arrays until then."""
        if adopted(before.spec, before.last_verified):
            with self._party.store.transaction() as tx:
                tx.set_fact(f"{_ADOPTED_BEFORE}{before.name}", str(number))

    def may_be_adopted(self, model: AuditedModel) -> bool:
        """Whether it may rest on given arrays. A derived model keeps those until it follows a retraining."""
        if adopted(model.spec, model.last_verified):
            return True
        if model.trained or not (model.spec.generation and model.version) or model.retired:
            return False
        with self._party.store.transaction() as tx:
            return model.number < int(tx.fact(f"{_ADOPTED_BEFORE}{self.lineage(model)[0].name}") or 0)

    def pass_on_spec(self, source: AuditedModel) -> None:
        """Bring all that derives from a retrained model, and is not retired, into its generation."""
        for model in self.all().values():
            if model.spec.source == source.name and not model.retired:
                follower = model.with_spec(specs.derived_from(source.spec, model.spec), source.last_verified)
                follower.resolution = source.resolution
                follower.last_verified.ClearField("drift")
                self.save(follower)
                self.pass_on_spec(follower)

    def members(self, name: str, pseudonyms: Sequence[str]) -> dict[str, AuditedMemberRow]:
        """Those of these subjects who are or were in a model, by pseudonym."""
        rows = self._party.store.read(_MEMBERS, name=name, among=list(pseudonyms))
        return {row.pseudonym: row for row in rows}

    def memberships(self, pseudonyms: Iterable[str]) -> dict[str, list[AuditedMemberRow]]:
        """By pseudonym, a row for each trained model that the subject is or was in."""
        with self._party.store.transaction() as tx:
            return tx.by_pseudonym(AuditedMemberRow, pseudonyms)

    def commitments(self, order: Order) -> dict[str, bytes | None]:
        """Of the order's subjects: None for someone erased, and no entry for someone never in the model."""
        return {p: row.commitment for p, row in self.members(order.model.name, order.pseudonyms).items()}

    def members_of(self, name: str) -> list[Member]:
        row = AuditedMemberRow
        query = sa.select(row.pseudonym, row.commitment, row.verdict, row.version).filter_by(model=name)
        with self._party.store.transaction() as tx:
            return [Member(**columns) for columns in tx.execute(query).mappings()]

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
        with self._party.store.transaction():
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
        with self._party.store.transaction() as tx:
            tx.add(
                OutcomeRow(model=audit.model, change_id=audit.change_id, outcome=outcome.SerializeToString())
            )
        return outcome

    def keep(self, model: AuditedModel, snapshot: Snapshot) -> str:
        """Returns a snapshot's blob id. Save the model that refers to it in the same transaction."""
        with self._party.store.transaction() as tx:
            if model.expected and self._snapshots.get(model.expected) is snapshot:
                return model.expected
            blob_id = tx.put_blob(*state_pieces(snapshot.flatten()))
            # What an earlier attempt left here, if its transaction failed, must not stay in memory.
            if (earlier := self._latest.get(model.name)) not in (model.snapshot, model.expected):
                self._snapshots.pop(earlier or "", None)
            self._latest[model.name], self._snapshots[blob_id] = blob_id, snapshot
            return blob_id

    def load(self, blob_id: str | None) -> Snapshot:
        """The snapshot in a blob. Raises `DAMAGED` if it cannot be read, and `WRONG_STATE` for None."""
        if blob_id is None:
            raise ExpungeError(Reason.WRONG_STATE, "the model is not sealed, or is retired")
        with self._party.store.transaction() as tx:
            if blob_id not in self._snapshots:
                self._snapshots[blob_id] = Snapshot.parse(tx.get_blob(blob_id))
            return self._snapshots[blob_id]

    def new(self, spec: ModelSpec) -> AuditedModel:
        """Raises `InputError` for a kind or a layout that cannot be, so that no such model is ever kept."""
        kind, _ = wire.unpack_kind(spec), wire.unpack_layout(spec.layout)
        verified = Finding(
            model=spec.name,
            processor=spec.holder,
            answerable=spec.holder,
            relation=spec.relation,
            source=spec.source,
            kind=spec.kind,
            guarantee=kind.guarantee,
            audit=spec.audit,
            schema=spec.schema if spec.HasField("schema") else None,
        )
        verified.noise = noise_of(kind)
        if isinstance(kind, SpendsPrivacy):
            verified.epsilon, verified.delta = kind.privacy
        if spec.relation == Relation.TRAINED:
            return AuditedModel(spec, verified)
        source = self.get(spec.source)
        verified.attested = source.last_verified.attested
        return AuditedModel(spec, verified, source.resolution)
