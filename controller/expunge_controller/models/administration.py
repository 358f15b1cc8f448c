"""What the operator may ask of models: to create, change or view one, and to rank its subjects."""

from contextlib import suppress

import sqlalchemy as sa

from expunge.aggregation.exposure import exposure
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.models.capabilities import (
    LearnsWithNoise,
    Regresses,
    TrainsAtOneSite,
    adoptable_of,
    check_given,
    descriptive_of,
    guarantee_of,
    layout_for,
    settings_for,
)
from expunge.models.imports import is_import_path
from expunge.models.kind import Guarantee
from expunge.protocol import wire
from expunge.protocol.specs import derived_from
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.storage.reader import Reading
from expunge.v1 import (
    Evaluation,
    EvaluationOrder,
    EvaluationRequest,
    EvaluationTask,
    ModelSpec,
    Ranking,
    RankOrder,
    RecheckRequest,
)
from expunge.v1 import controller_pb2 as pb
from expunge.vocabulary import Audit, Relation, Verdict, check_name, parse
from expunge_controller.grants import Grants
from expunge_controller.models import drafted_settings, given, member_counts, one_site, ranking, repeat
from expunge_controller.models.cohorts import takes_joins
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.states import RETIRED, SERVING, ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.private_terms import check_kind, public_classes
from expunge_controller.subjects import schemas
from expunge_controller.subjects.custody import leaves_by_site
from expunge_controller.subjects.eligibility import (
    eligible,
    require_one_site_each,
    require_records,
)
from expunge_controller.tables import ModelRow, RequestRow


class ModelAdministration:
    """Checks and records what the operator asks. The engine then carries it out."""

    def __init__(self, party: ControllerParty, grants: Grants, lineage: Lineage) -> None:
        self._party, self._grants, self._lineage = party, grants, lineage
        self._certified: dict[str, bool] = {}

    def create(self, new: pb.NewModel) -> pb.Model:
        """Record a model for the engine to make. Whatever is refused is refused before any data moves."""
        check_name(new.spec.name)
        for name in ("replaces", "generation", "earlier_epsilon", "earlier_delta"):
            new.spec.ClearField(name)
        if new.spec.source and self._lineage.get(new.spec.source).spec.replaces:
            raise InputError(f"{new.spec.source} is only a successor; derive from the model that it replaces")
        return self.view(self.record(new).name)

    def check(self, new: pb.NewModel) -> ModelSpec:
        """The spec that a new model would have, but for drafted settings. Raises if it cannot be made."""
        return self._check(new) or self._lineage.get(new.spec.name).spec

    def record(self, new: pb.NewModel) -> TrackedModel:
        """Check and store a model or a successor, unless it is stored already."""
        party = self._party
        if (checked := self._check(new)) is None:
            return self._lineage.get(new.spec.name)
        drafted, subjects, deletions = dict[str, float](), 0, self._lineage.deletions
        if checked.relation == Relation.TRAINED:
            # These read everyone or ask custodians, so no transaction is open. The order is checked again.
            subjects = require_records(self._lineage.reader, checked, party.clock.now())
            drafted = drafted_settings.draft(party, checked, subjects)
        with party.store.transaction() as tx:
            if (spec := self._check(new)) is None:
                return self._lineage.get(new.spec.name)
            spec.settings.update(drafted)
            kind, stored = wire.unpack_kind(spec), b""
            if spec.relation == Relation.TRAINED:
                if self._lineage.deletions != deletions and not spec.replaces:
                    message = f"the raw records were deleted while {spec.name} was being ordered"
                    raise ExpungeError(Reason.WRONG_STATE, message)
                stored = given.to_store(party.config, kind, wire.unpack_arrays(new.given), subjects)
            row = self._lineage.add(tx, spec, tx.put_blob(stored) if stored else None)
            lasting = {name: new.given[name] for name in descriptive_of(kind).intersection(new.given)}
            row.descriptive = pb.NewModel(given=lasting).SerializeToString()
        keys = ("holder", "purpose", "relation", "source", "kind", "audit")
        facts = {key: getattr(spec, key) for key in keys} | {"sites": list(spec.sites)}
        party.journal.record("successor" if spec.replaces else "model", model=spec.name, **facts)
        return self._lineage.get(spec.name)

    def change(self, name: str, change: str) -> pb.Model:
        """`retire` a model, have new subjects `join` it, or `reaudit` it once its holder has repaired it."""
        model = self._lineage.get(name)
        if change == "retire":
            with self._party.store.transaction():
                replaced = self._lineage.all().get(model.spec.replaces)
                if replaced and replaced.change and replaced.change.change_id == name:
                    message = f"{name} is taking the place of {replaced.name}; retire or reaudit that"
                    raise ExpungeError(Reason.WRONG_STATE, message)
                self._lineage.retire(name, "the operator retired it")
        elif change == "join":
            if not (model.trained and takes_joins(wire.unpack_kind(model.spec))):
                message = "subjects can join only a trained, exact model; `expunge retrain` adds them to any"
                raise ExpungeError(Reason.NOT_ALLOWED, message)
            if model.status.ending:
                raise ExpungeError(Reason.MODEL_RETIRED, f"{name} is retired")
            self._require_new_encoding(model)
            with self._party.store.transaction() as tx:
                row = tx.get_one(ModelRow, name)
                row.join_wanted, row.refusal = True, ""
        elif change == "reaudit":
            self._recheck(model)
            with self._party.store.transaction():
                self._lineage.apply(name, ModelEvent.REPAIRED).refusal = ""
        else:
            raise InputError("a change to a model is join, retire or reaudit")
        return self.view(name)

    def view(self, name: str) -> pb.Model:
        """A model as the protocol reports it. Call it outside any transaction."""
        with self._lineage.reader.after(lambda tx: self._lineage.get(name)) as (model, reading):
            return self.describe(model, reading)

    def describe(self, model: TrackedModel, reading: Reading) -> pb.Model:
        """The same, as of a reading. A model has no guarantee while its kind's package is missing."""
        subjects = 0 if model.status.stage is RETIRED else member_counts.present(reading, model.root)
        at_sites, guarantee, exposed = member_counts.at_sites(reading, model.spec), "", ""
        with suppress(ExpungeError):
            guarantee = guarantee_of(wire.unpack_kind(model.spec), adopted=self._may_be_adopted(model))
            exposed = exposure(model.spec, at_sites, text=bool(self._party.config.text_blocks))
        return pb.Model(
            spec=model.spec,
            state=model.status.reported,
            reason=model.status.retirement or model.row.obstacle or model.row.refusal,
            failure=model.fault,
            guarantee=guarantee,
            exposure=exposed,
            retraining=bool(model.row.retraining),
            old_encoding=model.row.old_encoding and not model.status.ending,
            version=model.row.version,
            subjects=subjects,
            drift=model.row.drift,
            statements=pb.Model.FromString(model.row.statements).statements,
        )

    def rank(self, order: RankOrder) -> Ranking:
        """Find the eligible members who harm a model most."""
        self._require_new_encoding(model := self._lineage.get(order.model))
        return ranking.rank(self._party, self._grants, model, order)

    def evaluate(self, asked: EvaluationRequest) -> Evaluation:
        """Have a site with a grant measure a model on its own subjects who are eligible for a purpose."""
        party, model, site = self._party, self._lineage.get(asked.model), asked.site
        if model.status.stage is not SERVING or model.status.ending:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not being served")
        self._require_new_encoding(model)
        chain = self._grants.require(site, model.spec.purpose)[0]
        order = EvaluationOrder(model=model.spec, site=site, chain=chain, version=model.row.version)
        with party.store.transaction() as tx:
            subjects = tx.scalars(eligible(party.config.purpose(asked.purpose).name, party.clock.now())).all()
            task = EvaluationTask(
                order=party.signer.sign(order), parts=leaves_by_site(tx, subjects).get(site)
            )
        return party.peers.processor(site).bulk(lambda stub: stub.Evaluate, task, Evaluation, LONG_TIMEOUT)

    def _require_new_encoding(self, model: TrackedModel) -> None:
        """Refuse to put enrolled records to a model that was trained on them under another schema."""
        root = self._lineage.get(model.root)
        if root.row.old_encoding:
            message = f"the schema has changed, and {root.name} must be retrained first"
            raise ExpungeError(Reason.WRONG_STATE, message)

    def _check(self, new: pb.NewModel) -> ModelSpec | None:
        """The spec of the model that is asked for, or None if it is recorded already."""
        party = self._party
        wire.unpack_arrays(new.given)
        with party.store.transaction() as tx:
            trained = parse(Relation, new.spec.relation) is Relation.TRAINED
            spec, known = self._trained(new) if trained else self._derived(new.spec), self._lineage.all()
            check_given(kind := wire.unpack_kind(spec), new.given)
            if spec.name in known:
                if not _same(known[spec.name].spec, spec):
                    raise ExpungeError(Reason.ALREADY_EXISTS, f"{spec.name} is the name of a different model")
                return None
            for processor in (spec.holder, *spec.sites):
                self._grants.require(processor, spec.purpose)
            if trained:
                schemas.require_known(party.config)
                check_kind(party.config, kind)
                repeat.check_order(tx, spec, party.clock.now())
                if isinstance(kind, LearnsWithNoise):
                    require_one_site_each(tx, spec, party.clock.now())
            else:
                self._check_copyable(known[spec.source])
            return spec

    def _trained(self, new: pb.NewModel) -> ModelSpec:
        asked, config = new.spec, self._party.config
        if asked.classes:
            raise InputError("a model's classes are declared in the controller's settings, not in its order")
        if parse(Audit, asked.audit) not in (kind := wire.requested_kind(asked)).audits:
            raise InputError(f"a {asked.kind} model cannot be audited by {asked.audit}")
        if not 0 < len(set(asked.sites)) == len(asked.sites):
            raise InputError("a trained model needs at least one site, and each only once")
        usual = wire.pack_settings(settings_for(kind, config.layout))
        spec = ModelSpec(
            name=asked.name,
            purpose=config.purpose(asked.purpose).name,
            holder=asked.holder,
            relation=Relation.TRAINED,
            kind=asked.kind,
            settings={**usual["settings"], **asked.settings},
            text_settings={**usual["text_settings"], **asked.text_settings},
            audit=asked.audit,
            layout=wire.pack_layout(layout_for(kind, config.layout)),
            schema=config.schema_name,
            sites=asked.subjects_of or asked.sites,
            masked=asked.masked or not asked.HasField("masked"),
            adopted=not adoptable.isdisjoint(new.given) if (adoptable := adoptable_of(kind)) else None,
            classes=public_classes(config, kind),
            regresses=is_import_path(asked.kind) and isinstance(kind, Regresses),
            replaces=asked.replaces,
            generation=asked.generation,
            earlier_epsilon=asked.earlier_epsilon,
            earlier_delta=asked.earlier_delta,
        )
        granted = [site for site in spec.sites if self._grants.chains(site, spec.purpose)]
        if spec.replaces and 0 < len(granted) < len(spec.sites):
            # A model outlives the grants of the sites that trained it.
            spec.subjects_of[:], spec.sites[:] = list(spec.sites), granted
        if isinstance(kind, TrainsAtOneSite):
            one_site.narrow(self._party, spec)
        return spec

    def _derived(self, asked: ModelSpec) -> ModelSpec:
        source = self._lineage.get(asked.source)
        if source.spec.relation == Relation.OTHER and asked.relation != Relation.OTHER:
            raise InputError(f"{source.name} cannot be made again, so nothing can follow it")
        return derived_from(source.spec, asked)

    def _check_copyable(self, source: TrackedModel) -> None:
        if source.status.ending:
            raise ExpungeError(Reason.MODEL_RETIRED, f"{source.name} is retired")
        if self._lineage.holds_ineligible(source):
            why = "holds someone who has withdrawn or is restricted"
            raise ExpungeError(Reason.NOT_ALLOWED, f"{source.name} {why}, so it may not be copied")

    def _recheck(self, model: TrackedModel) -> None:
        """A derived model that is behind has nothing to be compared with, and is audited when it follows."""
        current = model.row.version >= self._lineage.get(model.root).row.version
        if model.status.stage is RETIRED or (model.status.stage is SERVING and current):
            request = RecheckRequest(model=model.name, repaired=True)
            if self._party.peers.auditor.call(lambda stub: stub.Recheck, request).unchecked:
                message = f"{model.name} cannot be checked, since it does not answer"
                raise ExpungeError(Reason.UNAVAILABLE, message)

    def _may_be_adopted(self, model: TrackedModel) -> bool:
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
        telling += [Verdict.NOT_IN_MODEL] * (not self._lineage.get(name).status.ending)
        reports = self._party.store.read(sa.select(RequestRow.report).order_by(RequestRow.position.desc()))
        keys = self._party.directory.auditor.signing_keys
        for report in map(pb.Request.FromString, reports):
            for finding in report.findings if report.certificate else ():
                if finding.model == name and finding.verdict in telling:
                    with suppress(ExpungeError):
                        # Requests are newest first, so after one of format 1 there is nothing to learn.
                        silent = certificates.verify(report.certificate, keys).format == 1
                        return None if silent else finding.guarantee != Guarantee.EXACT
        return None


def _same(stored: ModelSpec, asked: ModelSpec) -> bool:
    """Whether an order repeats an earlier one, in all that the earlier one states."""
    compared = ModelSpec.FromString(asked.SerializeToString())
    if not stored.HasField("adopted"):
        compared.ClearField("adopted")
    if not stored.HasField("masked"):
        compared.ClearField("masked")
    if not stored.classes:
        compared.ClearField("classes")
    for name in drafted_settings.left_out(asked).intersection(stored.settings):
        compared.settings[name] = stored.settings[name]
    if not stored.HasField("schema"):
        compared.ClearField("schema")
    elif compared.HasField("schema"):
        # An operator may vouch later that a draft holds nothing of the subjects. It is still the same schema.
        compared.schema.drafted_from_subjects = stored.schema.drafted_from_subjects
    return compared == stored
