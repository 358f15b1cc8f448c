"""Recording that a successor has replaced its model, as the auditor has verified."""

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from expunge import v1 as pb
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.protocol.specs import replaced_by
from expunge.runtime.storage.store import Transaction
from expunge_controller.auditor_copies import keep_audit
from expunge_controller.models.cohorts import make_former, takes_joins
from expunge_controller.models.lineage import Lineage
from expunge_controller.models.states import ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import outdated
from expunge_controller.tables import MemberRow


def record(party: ControllerParty, lineage: Lineage, name: str, successor: str, outcome: pb.Outcome) -> None:
    """Give the model its successor's spec, seal and members, and forget the successor."""
    finding, seal = outcome.findings[0], peek(outcome.audit, pb.Audited).seal
    with party.store.transaction() as tx:
        model, new = lineage.get(name), lineage.get(successor)
        keep_audit(tx, outcome.audit)
        _take_members(tx, name, successor, outcome.version, finding.verdict)
        outdated.end(tx, name)
        lineage.set_spec(replaced_by(model.spec, new.spec))
        row = lineage.apply(name, ModelEvent.AUDIT_PASSED)
        destructions = (
            s for s in pb.Model.FromString(new.row.statements).statements if s.signer != seal.signer
        )
        row.statements = pb.Model(statements=[seal, *destructions]).SerializeToString()
        tx.drop_blobs(row.retraining)
        row.version, row.descriptive, row.refusal = outcome.version, new.row.descriptive, ""
        row.change = row.retraining = row.drift = None
        row.old_encoding = False
        row.join_wanted &= takes_joins(wire.described_kind(new.spec))
        lineage.forget(successor)
    party.journal.record("retrained", model=name, successor=successor, kind=new.spec.kind)
    party.journal.record("version", model=name, version=outcome.version, drift=None)


def _take_members(tx: Transaction, name: str, successor: str, version: int, verdict: str) -> None:
    """In the database, since there may be millions."""
    row, other = MemberRow, aliased(MemberRow)
    same = sa.select(other.pseudonym).where(other.model == successor, other.pseudonym == row.pseudonym)
    own, stays = row.model == name, same.where(other.present).exists()

    def update(*where: sa.ColumnElement[bool], **values: object) -> None:
        tx.execute(sa.update(row).where(*where).values(values))

    update(own, row.present.is_(True), ~stays, present=False, erased_version=version, verdict=verdict)
    # What the earlier generations spent of anyone's privacy is in the spec from now on.
    update(own, fits=sa.func.coalesce(same.with_only_columns(other.fits).scalar_subquery(), 0))
    update(own, row.present.is_(True), site=same.with_only_columns(other.site).scalar_subquery())
    make_former(tx, own, ~row.present, stays)
    new = (
        row.model == successor,
        row.pseudonym.not_in(sa.select(other.pseudonym).where(other.model == name)),
    )
    update(*new, model=name, first_version=sa.case((row.present, version), else_=None))
