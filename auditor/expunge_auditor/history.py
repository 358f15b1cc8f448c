"""What the auditor remembers, for a controller or a holder that has just started."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import subject_tag, verify_request
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.recovery_pb2 import History, KeptRequest, ModelHistory, RecallRequest, VerifiedModel
from expunge.v1.statements_pb2 import Signed
from expunge.vocabulary import Action, Audit
from expunge_auditor.registry import AuditedModel, Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.tables import certificates, outcomes, requests


def history_for_holder(registry: Registry, holder: str) -> History:
    records = registry.all().values()
    return History(models=[_version_of(record) for record in records if record.spec.holder == holder])


def history_for_controller(party: Party, registry: Registry, request: RecallRequest) -> History:
    history, wanted = History(), set(request.models)
    issued = certificates.select().where(certificates.c.position >= min(request.log_size, 2**31 - 1))
    # The lock lets an audit that the controller asked for before it stopped come to its end.
    with registry.lock, party.store.transaction() as tx:
        known = registry.all()
        for record in sorted(known.values(), key=lambda record: len(registry.lineage(record, known))):
            history.models.append(_version_of(record))
            model = history.models[-1]
            model.chains.extend(record.standing.chains)
            if record.seal:
                model.seal.CopyFrom(Signed.FromString(record.seal))
            if record.change_id:
                model.change.CopyFrom(record.open_order)
                model.change.change_id = record.change_id
            last = record.version and registry.outcome(record.name, record.version.change_id)
            if record.version and last and last.HasField("audit"):
                model.last_audit = record.version.change_id
            if record.name in wanted:
                passed = (Outcome.FromString(row.outcome) for row in tx.rows(outcomes, model=record.name))
                model.audits.extend(outcome.audit for outcome in passed if outcome.HasField("audit"))
                model.members.extend(registry.members_of(record.name))
        history.certificates.extend(row.envelope for row in tx.all(issued.order_by(certificates.c.position)))
        waiting = sa.select(requests.c.request).where(requests.c.tag.not_in(sa.select(certificates.c.tag)))
        history.requests.extend(map(KeptRequest.FromString, tx.values(waiting)))
    return history


def keep_requests(party: Party, waiting: Sequence[KeptRequest]) -> None:
    """One that no longer verifies, as after a stolen key, could not be taken up again and is passed over."""
    rows = {}
    for kept in waiting:
        wire.unpack_time(kept.received)
        with suppress(ExpungeError):
            request = verify_request(kept.request, party.keyring)
            rows[subject_tag(request.request_id, request.pseudonym)] = kept.SerializeToString()
    with party.store.transaction() as tx:
        tx.delete(requests, tag=list(rows))
        tx.insert(requests, *({"tag": tag, "request": kept} for tag, kept in rows.items()))


def verified_model(
    party: Party, registry: Registry, repairs: Repairs, signed: Signed, asker: str
) -> VerifiedModel:
    """The last verified version of a model, for its own holder, on the controller's order."""
    order = party.read_order(signed, Action.RESTORE)
    if order.model.holder != asker or not order.chains:
        raise ExpungeError(Reason.NOT_AUTHORISED, "only its holder, under a grant, may have a model back")
    with registry.lock:
        record = registry.for_order(order)
        repairs.ensure(record)
        snapshot, verified = registry.load(record.snapshot), VerifiedModel()
        joining = set(record.open_order.pseudonyms) if record.open_order.action == Action.JOIN else ()
        verified.version.CopyFrom(record.standing.version)
        verified.members.extend(
            member for member in registry.members_of(record.name) if member.pseudonym not in joining
        )
        if record.spec.audit == Audit.Q1:
            wire.pack_state(snapshot.state, verified.state)
        return verified


def _version_of(record: AuditedModel) -> ModelHistory:
    if record.version is None:
        return ModelHistory(spec=record.spec)
    return ModelHistory(
        spec=record.spec,
        number=record.version.number,
        retired=record.retired,
        version=record.standing.version,
    )
