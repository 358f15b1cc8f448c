"""Taking back from the auditor the models, members and grants that a restore of the controller lost."""

from collections.abc import Iterable
from contextlib import suppress

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence.grants import grants_of
from expunge.evidence.signing import peek
from expunge.models.capabilities import descriptive_of
from expunge.protocol import wire
from expunge.runtime.storage.store import Transaction, batches
from expunge.vocabulary import Action, Relation
from expunge_controller.grants import ACTIVE, NOTICE
from expunge_controller.incidents import record_lost_copy
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.retraining import NOT_RETRAINED
from expunge_controller.models.states import RETIRED, SEALING, ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.consent import basis_rows
from expunge_controller.subjects.eligibility import enrolled
from expunge_controller.tables import BasisRow, GrantRow, MemberRow, ModelRow, SubjectRow

# In place of a consent that was given after the backup.
_UNKNOWN = pb.Consent(notice_version="unknown")
_UNDESCRIBED = f"{NOT_RETRAINED}: the backup lacks the names of its columns, which `expunge retrain` sends"


class LostModels:
    """Records them again, within one transaction."""

    def __init__(self, party: ControllerParty, tx: Transaction, lineage: Lineage) -> None:
        self._party, self._tx, self._lineage = party, tx, lineage
        self.enrolled: set[str] = set()
        """The subjects whom it found to have enrolled after the backup."""
        self.unrecorded: set[str] = set()
        """Those, and any who also left again."""
        self.left_out: set[tuple[str, str]] = set()
        """Those whom a retraining left out since the backup, each with the model's purpose."""

    def take_model(self, model: pb.ModelHistory) -> list[str]:
        """Record a model as the auditor has it. Returns those who have left it since, or are leaving."""
        tx, lineage, spec, name = self._tx, self._lineage, model.spec, model.spec.name
        for links in (granted.links for granted in model.chains):
            for end in range(1, len(links) + 1):
                self._take_grant(pb.Chain(links=links[:end]))
        if name not in lineage.all():
            lineage.add(tx, spec)
        before, row = lineage.get(name), lineage.apply(name, ModelEvent.REPAIRED)
        row.obstacle, row.change = "", model.change.SerializeToString() if model.change.action else None
        if spec.generation > before.spec.generation:
            self._take_generation(model, row)
        if row.descriptive is None and spec.relation == Relation.TRAINED and _needs_descriptive(spec):
            row.refusal = _UNDESCRIBED
        if before.status.restore_id:
            # If its holder still needs a restore order, it says so again.
            lineage.apply(name, ModelEvent.RESTORED)
            record_lost_copy(self._party, before.spec, blocking=False)
        if model.HasField("number"):
            lineage.apply(name, ModelEvent.CAUGHT_UP)
            row.version = model.number
        if model.HasField("seal") and (not before.status.audited or spec.generation > before.spec.generation):
            row.statements = pb.Model(statements=[model.seal]).SerializeToString()
        if model.retired or not model.HasField("number"):
            lineage.retire(name, "it had ended, or was unfinished, when the controller was restored")
        if model.retired:
            lineage.apply(name, ModelEvent.DESTROYED).join_wanted = False
        if spec.relation != Relation.TRAINED:
            return []
        if model.members or model.retired:
            return self._take_members(model, before.row.version)
        # Nobody knows who is in a model that was never sealed, so every request waits for its retirement.
        member = {"model": name, "site": spec.holder, "present": True, "fits": 0}
        everyone = tx.scalars(enrolled(spec.purpose)).all()
        tx.insert_all(MemberRow, (member | {"pseudonym": pseudonym} for pseudonym in everyone))
        return []

    def take_seal(self, model: pb.ModelHistory) -> None:
        """Keep the seal of a model that still awaits it. What it takes to ask again may be gone by now."""
        if (own := self._lineage.get(model.spec.name)).status.stage is SEALING:
            kept = pb.Model.FromString(own.row.statements).statements
            statements = [model.seal, *(each for each in kept if each.signer != model.seal.signer)]
            self._tx.get_one(ModelRow, own.name).statements = pb.Model(
                statements=statements
            ).SerializeToString()

    def enrol_returned(self, model: pb.ModelHistory) -> None:
        """Those who are in a live model after their certified erasure must have consented again."""
        erased = set(self._tx.scalars(enrolled(model.spec.purpose).filter_by(erased=True)))
        returned = (member for member in model.members if member.commitment and member.pseudonym in erased)
        self._enrol(() if model.retired else returned, model.spec.purpose)

    def _take_generation(self, model: pb.ModelHistory, row: ModelRow) -> None:
        """Any retraining that was wanted is done, and its successor is gone."""
        before = self._lineage.get(model.spec.name).spec
        if (before.kind, before.schema.digest) != (model.spec.kind, model.spec.schema.digest):
            row.descriptive = None
        self._lineage.set_spec(model.spec)
        self._tx.drop_blobs(row.retraining)
        row.retraining = row.drift = None
        row.old_encoding = False
        for audit in (peek(signed, pb.Audited) for signed in model.audits):
            if audit.action == Action.REPLACE:
                self._lineage.forget(audit.change_id)

    def _take_grant(self, chain: pb.Chain) -> None:
        grant_id, data = grants_of(chain)[-1].grant_id, chain.SerializeToString()
        if not (row := self._tx.get(GrantRow, grant_id)):
            now = self._party.clock.now()
            self._tx.add(GrantRow(grant_id=grant_id, chain=data, state=ACTIVE, noticed=now))
        elif row.state == NOTICE:
            row.chain, row.state = data, ACTIVE

    def _take_members(self, model: pb.ModelHistory, known: int) -> list[str]:
        """`known` is the version that the controller had."""
        tx, spec, change = self._tx, model.spec, model.change
        audits = [peek(signed, pb.Audited) for signed in oldest_first(model.audits)]
        replaced = {peek(each.version, pb.Version).number for each in audits if each.action == Action.REPLACE}
        joined: dict[str, int | None] = {
            leaf.pseudonym: peek(audit.version, pb.Version).number
            for audit in audits
            if audit.action == Action.JOIN
            for leaf in audit.leaves
        }
        joined |= dict.fromkeys(change.pseudonyms if change.action == Action.JOIN else ())
        listed = set(tx.scalars(enrolled(spec.purpose)))
        self._enrol((member for member in model.members if member.pseudonym not in listed), spec.purpose)
        own = sa.select(MemberRow.pseudonym, MemberRow.site).filter_by(model=spec.name)
        sealed = own.where(MemberRow.first_version.is_not(None))
        sites = dict(tx.execute(own).all())
        fits = dict(tx.execute(sealed.with_only_columns(MemberRow.pseudonym, MemberRow.fits)).all())
        most_fits = max(peek(model.seal, pb.Seal).fits, 1) if model.HasField("seal") else 1
        # The records of any others were sent for an attempt that was never sealed, or a join never begun.
        tx.execute(sa.update(MemberRow).filter_by(model=spec.name).values(present=False, first_version=None))
        for batch in batches(member.pseudonym for member in model.members):
            tx.execute(sa.delete(MemberRow).filter_by(model=spec.name).where(MemberRow.pseudonym.in_(batch)))
        rows = (
            {
                "model": spec.name,
                "pseudonym": member.pseudonym,
                "site": sites.get(member.pseudonym, spec.holder),
                "fits": fits.get(member.pseudonym, most_fits),
                "present": bool(member.commitment),
                "first_version": joined.get(member.pseudonym, 0),
                "erased_version": None if member.commitment else member.version,
                "verdict": None if member.commitment else member.verdict,
            }
            for member in model.members
        )
        tx.insert_all(MemberRow, rows)
        gone = [member for member in model.members if not member.commitment and member.version > known]
        left = [member.pseudonym for member in gone if member.version not in replaced]
        self.left_out.update(
            (member.pseudonym, spec.purpose) for member in gone if member.version in replaced
        )
        return [*change.pseudonyms, *left] if change.action == Action.ERASE else left

    def _enrol(self, members: Iterable[pb.Member], purpose: str) -> None:
        """Those who enrolled after the backup. Their kits have the receipts, and the controller has not."""
        tx, now = self._tx, self._party.clock.now()
        for batch in batches(members):
            names, terms = [member.pseudonym for member in batch], self._party.config.purpose(purpose)
            known = set(tx.scalars(sa.select(SubjectRow.pseudonym).where(SubjectRow.pseudonym.in_(names))))
            blank = {"site": "", "sequence": 0, "receipt": b""}
            tx.insert_all(SubjectRow, (blank | {"pseudonym": p} for p in names if p not in known))
            present = [{"pseudonym": m.pseudonym, "commitment": m.commitment} for m in batch if m.commitment]
            if present:
                tx.update_all(SubjectRow, present)
            self.unrecorded.update(names)
            self.enrolled.update(member.pseudonym for member in batch if member.commitment)
            tx.execute(sa.delete(BasisRow).filter_by(purpose=purpose).where(BasisRow.pseudonym.in_(names)))
            tx.insert_all(BasisRow, (row for p in names for row in basis_rows(p, terms, _UNKNOWN, now)))


def _needs_descriptive(spec: pb.ModelSpec) -> bool:
    """Whether retraining it takes arrays that only the operator can make."""
    with suppress(ExpungeError):
        return bool(descriptive_of(wire.unpack_kind(spec)))
    return False


def is_behind(own: TrackedModel | None, model: pb.ModelHistory) -> bool:
    """Whether the auditor knows more of a model than a lost answer to the last call would explain."""
    if own is None:
        return True
    if own.status.stage is RETIRED or not model.HasField("number"):
        return False
    asked = own.change.change_id if own.change else ""
    last = peek(model.version, pb.Version).change_id
    opened = model.change.change_id not in ("", asked)
    if not opened and (last == asked or last.startswith(f"{own.status.restore_id}-")):
        return False
    if model.retired:
        return not own.status.ending
    number = own.row.version if own.status.audited else -1
    return bool(model.number > number or (model.number == number and opened))


def oldest_first(audits: Iterable[pb.Signed]) -> list[pb.Signed]:
    """One model's Audited statements, in the order of its versions."""

    def place(signed: pb.Signed) -> tuple[bool, int, bool]:
        audit = peek(signed, pb.Audited)
        version = peek(audit.version, pb.Version)
        return version.retired, version.number, audit.action == Action.RESTORE

    return sorted(audits, key=place)
