"""Every model, replica and derived model, and where each comes from."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.models.capabilities import adoptable_of, check_given, guarantee_of
from expunge.models.kind import Guarantee
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction
from expunge.v1 import controller_pb2 as pb
from expunge.v1.data_pb2 import State
from expunge.v1.statements_pb2 import ModelSpec, Order
from expunge.vocabulary import Action, Audit, ModelState, Relation, Verdict, check_name, parse
from expunge_controller.consent import Controller, eligible, purpose_named
from expunge_controller.coverage import require_records
from expunge_controller.grants import Grants
from expunge_controller.memo import Memo
from expunge_controller.private_terms import check_kind, public_classes
from expunge_controller.tables import members, models, requests


@dataclass(frozen=True)
class Model:
    """A row of `models`, as it was when read."""

    spec: ModelSpec
    root: str
    """The trained model that it comes from, or itself."""
    row: Any

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def trained(self) -> bool:
        return self.spec.relation == Relation.TRAINED

    @property
    def state(self) -> ModelState:
        state = ModelState(self.row.state)
        return ModelState.RETIRING if self.row.retirement and state is not ModelState.RETIRED else state

    @property
    def change(self) -> Order | None:
        return Order.FromString(self.row.change) if self.row.change else None

    @property
    def fault(self) -> str:
        return str(self.row.failure or self.row.lapse)

    @property
    def steady(self) -> bool:
        """Whether it is serving its last verified version."""
        return self.state is ModelState.SERVING and not self.fault and not self.row.change


def _read_models(tx: Transaction) -> dict[str, Model]:
    known: dict[str, Model] = {}
    for row in tx.all(models.select().order_by(models.c.position)):
        spec = ModelSpec.FromString(row.spec)
        known[row.name] = Model(spec, known[spec.source].root if spec.source else row.name, row)
    return known


def _same(stored: ModelSpec, asked: ModelSpec) -> bool:
    """Whether an order repeats an earlier one, in all that the earlier one states."""
    compared = ModelSpec.FromString(asked.SerializeToString())
    if not stored.HasField("adopted"):
        compared.ClearField("adopted")
    if not stored.classes:
        compared.ClearField("classes")
    return compared == stored


class Lineage:
    def __init__(self, party: Controller, grants: Grants) -> None:
        self._party, self._grants = party, grants
        self._models = Memo(party.store, models, _read_models)
        self._certified: dict[str, bool] = {}

    def all(self) -> Mapping[str, Model]:
        """Sources come before the models derived from them."""
        return self._models.get()

    def get(self, name: str) -> Model:
        if model := self.all().get(name):
            return model
        raise ExpungeError(Reason.NOT_FOUND, f"there is no model called {name[:64]!r}")

    def update(self, name: str, **columns: object) -> None:
        with self._party.store.transaction() as tx:
            tx.update(models, columns, name=name)

    def open_change(self, model: Model, action: Action, pseudonyms: list[str]) -> Order:
        order = Order(change_id=secrets.token_hex(16), action=action, pseudonyms=pseudonyms)
        self.update(model.name, change=order.SerializeToString())
        return order

    def retire(self, name: str, reason: str) -> None:
        """Mark a model for retirement, which also ends the wait for its repair."""
        with self._party.store.transaction() as tx:
            wanted = (
                models.update()
                .filter_by(name=name, retirement="")
                .where(models.c.state != ModelState.RETIRED)
            )
            tx.run(wanted.values(retirement=reason, failure="", relative_error=None))

    def create(self, new: pb.NewModel) -> None:
        """Record a model for the engine to make. Whatever is refused is refused before any data moves."""
        check_name(new.spec.name)
        wire.unpack_arrays(new.given)
        with self._party.store.transaction() as tx:
            trained = parse(Relation, new.spec.relation) is Relation.TRAINED
            spec, known = self._trained(new) if trained else self._derived(new.spec), self.all()
            check_given(wire.unpack_kind(spec), new.given)
            if spec.name in known:
                if not _same(known[spec.name].spec, spec):
                    raise ExpungeError(Reason.ALREADY_EXISTS, f"{spec.name} is the name of a different model")
                return
            for processor in (spec.holder, *spec.sites):
                self._grants.require(processor, spec.purpose)
            if trained:
                check_kind(self._party.config, wire.unpack_kind(spec))
                require_records(self._party, spec)
            else:
                self._check_copyable(known[spec.source])
            given = (
                tx.put_blob(State(arrays=new.given).SerializeToString()) if new.given and trained else None
            )
            row = {"name": spec.name, "position": len(known), "state": ModelState.PENDING, "given": given}
            tx.insert(models, row | {"spec": spec.SerializeToString()})
        facts = {
            key: getattr(spec, key) for key in ("holder", "purpose", "relation", "source", "kind", "audit")
        }
        self._party.journal.record("model", model=spec.name, sites=list(spec.sites), **facts)

    def view(self, model: Model) -> pb.Model:
        row, count = model.row, sa.select(sa.func.count()).select_from(members)
        with self._party.store.transaction() as tx:
            subjects = tx.value(count.filter_by(model=model.root, present=True))
        return pb.Model(
            spec=model.spec,
            state=model.state,
            reason=row.retirement or row.obstacle or row.refusal,
            failure=model.fault,
            guarantee=guarantee_of(wire.unpack_kind(model.spec), adopted=self._may_be_adopted(model)),
            version=row.version,
            subjects=0 if model.state is ModelState.RETIRED else subjects,
            drift=row.drift,
            statements=pb.Model.FromString(row.statements).statements,
        )

    def _may_be_adopted(self, model: Model) -> bool:
        """Where the spec of an exact model does not say, it may be, until the auditor certifies otherwise."""
        kind = wire.unpack_kind(model.spec)
        if model.spec.HasField("adopted") or not adoptable_of(kind) or kind.guarantee is not Guarantee.EXACT:
            return model.spec.adopted
        if model.root not in self._certified and (found := self._certified_adoption(model.root)) is not None:
            self._certified[model.root] = found
        return self._certified.get(model.root, True)

    def _certified_adoption(self, name: str) -> bool | None:
        """What a certificate says of a trained model. Format 1 is silent, as is one made after retirement."""
        telling = [Verdict.VERIFIED, Verdict.ATTESTED, Verdict.NOT_COVERED]
        telling += [Verdict.NOT_IN_MODEL] * (not self.get(name).row.retirement)
        with self._party.store.transaction() as tx:
            rows = tx.all(sa.select(requests.c.report).order_by(requests.c.position.desc()))
        keys = self._party.directory.auditor.signing_keys
        for report in (pb.Request.FromString(row.report) for row in rows):
            for finding in report.findings if report.certificate else ():
                if finding.model == name and finding.verdict in telling:
                    with suppress(ExpungeError):
                        # Requests are newest first, so after one of format 1 there is nothing to learn.
                        silent = certificates.verify(report.certificate, keys).format == 1
                        return None if silent else finding.guarantee != Guarantee.EXACT
        return None

    def _trained(self, new: pb.NewModel) -> ModelSpec:
        asked = new.spec
        if asked.classes:
            raise InputError("a model's classes are declared in the controller's settings, not in its order")
        if parse(Audit, asked.audit) not in (kind := wire.requested_kind(asked)).audits:
            raise InputError(f"a {asked.kind} model cannot be audited by {asked.audit}")
        if not 0 < len(set(asked.sites)) == len(asked.sites):
            raise InputError("a trained model needs at least one site, and each only once")
        return ModelSpec(
            name=asked.name,
            purpose=purpose_named(self._party, asked.purpose).name,
            holder=asked.holder,
            relation=Relation.TRAINED,
            kind=asked.kind,
            settings=asked.settings,
            text_settings=asked.text_settings,
            audit=asked.audit,
            layout=wire.pack_layout(self._party.config.layout),
            sites=asked.sites,
            adopted=not adoptable.isdisjoint(new.given) if (adoptable := adoptable_of(kind)) else None,
            classes=public_classes(self._party.config, kind),
        )

    def _derived(self, asked: ModelSpec) -> ModelSpec:
        source, spec = self.get(asked.source), ModelSpec()
        if source.spec.relation == Relation.OTHER and asked.relation != Relation.OTHER:
            raise InputError(f"{source.name} cannot be made again, so nothing can follow it")
        spec.CopyFrom(source.spec)
        spec.ClearField("sites")
        spec.name, spec.holder, spec.relation = asked.name, asked.holder, asked.relation
        spec.source, spec.source_holder = source.name, source.spec.holder
        return spec

    def _check_copyable(self, source: Model) -> None:
        if source.state in (ModelState.RETIRING, ModelState.RETIRED):
            raise ExpungeError(Reason.MODEL_RETIRED, f"{source.name} is retired")
        if self.holds_ineligible(source):
            message = (
                f"{source.name} holds someone who has withdrawn or is restricted, so it may not be copied"
            )
            raise ExpungeError(Reason.NOT_ALLOWED, message)

    def holds_ineligible(self, model: Model) -> bool:
        allowed = eligible(model.spec.purpose, self._party.clock.now()).subquery()
        query = members.select().filter_by(model=model.root, present=True)
        with self._party.store.transaction() as tx:
            return (
                tx.first(query.where(members.c.pseudonym.not_in(sa.select(allowed.c.pseudonym))).limit(1))
                is not None
            )
