"""What the auditor remembers, for a controller or a holder that has just started."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import subject_tag
from expunge.evidence.corrections import is_correction, verify_either
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.runtime.storage.rows import clamp_position
from expunge.v1 import History, KeptRequest, ModelHistory, Outcome, RecallRequest, Signed, VerifiedModel
from expunge.vocabulary import Action, Audit
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.locks import repeated_on_overlap
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.tables import CertificateRow, KeptRequestRow, OutcomeRow

_WAITING = sa.select(KeptRequestRow.request).where(KeptRequestRow.tag.not_in(sa.select(CertificateRow.tag)))


def history_for_holder(registry: Registry, holder: str) -> History:
    """The last verified version of each model that this processor holds."""
    return History(models=[_version_of(m) for m in registry.all().values() if m.spec.holder == holder])


def history_for_controller(registry: Registry, request: RecallRequest) -> History:
    """Every model, sources first, with the waiting requests and the certificates that the caller lacks."""
    history, wanted = History(), set(request.models)
    issued = sa.select(CertificateRow.envelope).order_by(CertificateRow.position)
    lacking = issued.where(CertificateRow.position >= clamp_position(request.log_size))
    with registry.transaction() as tx:
        # A seal or an audit that it asked for before it stopped must not be stored after this answer.
        registry.locks.end_ordered_work()
        for model in sorted(registry.all().values(), key=lambda model: len(registry.lineage(model))):
            told = _version_of(model)
            told.chains.extend(model.last_verified.chains)
            if model.seal:
                told.seal.CopyFrom(Signed.FromString(model.seal))
            if model.change_id:
                told.change.CopyFrom(model.open_order)
                told.change.change_id = model.change_id
            last = model.version and registry.outcome(model.name, model.version.change_id)
            if model.version and last and last.HasField("audit"):
                told.last_audit = model.version.change_id
            if model.name in wanted:
                query = sa.select(OutcomeRow.outcome).filter_by(model=model.name)
                passed = map(Outcome.FromString, tx.scalars(query))
                told.audits.extend(outcome.audit for outcome in passed if outcome.HasField("audit"))
                told.members.extend(registry.members_of(model.name))
            history.models.append(told)
        history.certificates.extend(tx.scalars(lacking))
        history.requests.extend(map(KeptRequest.FromString, tx.scalars(_WAITING)))
        # A certificate of correction does not say which records are the right ones, and its request does.
        certified = KeptRequestRow.tag.in_(lacking.with_only_columns(CertificateRow.tag).order_by(None))
        kept = map(KeptRequest.FromString, tx.scalars(sa.select(KeptRequestRow.request).where(certified)))
        history.requests.extend(each for each in kept if is_correction(each.request))
    return history


def keep_requests(party: Party, waiting: Sequence[KeptRequest]) -> None:
    """Store waiting requests against the controller's restore. One that no longer verifies is passed over."""
    rows = {}
    for kept in waiting:
        wire.unpack_time(kept.received)
        with suppress(ExpungeError):
            request = verify_either(kept.request, party.keyring)
            rows[subject_tag(request.request_id, request.pseudonym)] = kept.SerializeToString()
    with party.store.transaction() as tx:
        tx.execute(sa.delete(KeptRequestRow).where(KeptRequestRow.tag.in_(rows)))
        tx.insert_all(KeptRequestRow, ({"tag": tag, "request": kept} for tag, kept in rows.items()))


@repeated_on_overlap
def verified_model(
    party: Party, registry: Registry, repairs: Repairs, signed: Signed, asker: str
) -> VerifiedModel:
    """The last verified version of a model, for its own holder, on the controller's order."""
    order = party.read_order(signed, Action.RESTORE)
    if order.model.holder != asker or not order.chains:
        raise ExpungeError(Reason.NOT_AUTHORISED, "only its holder, under a grant, may have a model back")
    with registry.locked(order.model):
        model = registry.for_order(order)
        repairs.ensure(model)
        snapshot, joining = registry.snapshots.load(model.snapshot), set(model.joining)
        members = [member for member in registry.members_of(model.name) if member.pseudonym not in joining]
        verified = VerifiedModel(version=model.last_verified.version, members=members)
        if snapshot.draws.size:
            verified.draws.CopyFrom(wire.pack_array(snapshot.draws))
        if model.spec.audit == Audit.Q1:
            wire.pack_state(snapshot.state, verified.state)
        return verified


def _version_of(model: AuditedModel) -> ModelHistory:
    version = model.last_verified.version if model.version else None
    number = model.number if version else None
    return ModelHistory(spec=model.spec, number=number, retired=model.retired, version=version)
