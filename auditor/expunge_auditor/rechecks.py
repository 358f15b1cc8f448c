"""Looking again at served models, and revoking the certificates that no longer hold."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates as evidence
from expunge.evidence import dsse
from expunge.runtime.party import Party
from expunge.v1.auditor_pb2 import Lapses
from expunge.vocabulary import Relation
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy
from expunge_auditor.log import PAGE, Log
from expunge_auditor.registry import AuditedModel, Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.tables import certificates, log_size, reliances

# The fact that lists certificates which are in the log, and which a restore did not bring back.
# Nothing says what they rest on, so the first lapse revokes them.
UNSEEN = "unseen-certificates"


class Rechecks:
    def __init__(
        self, party: Party, registry: Registry, inspection: Inspection, log: Log, repairs: Repairs
    ) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._log, self._repairs = log, repairs

    def check_all(self) -> list[str]:
        """Returns the models that could not be checked just now."""
        unchecked = []
        for name in self._registry.all():
            try:
                checked = self.check(name)
            except Exception as error:
                # One model's trouble must not end the checks of the others.
                self._party.journal.fault(error)
                checked = False
            unchecked += [] if checked else [name]
        return unchecked

    def check(self, name: str, *, repaired: bool = False) -> bool:
        """Returns whether the model now has a result. Only a comparison that passes clears a lapse."""
        with self._registry.lock:
            record = self._registry.get(name)
            try:
                if not record.retired:
                    self._repairs.ensure(record if record.trained else self._registry.lineage(record)[0])
                if record.version is None or (record.lapse and not repaired):
                    return True
                with holder_answers():
                    compared = self._compare(record)
            except Discrepancy as found:
                self.lapse(record, found.message)
                return True
            except ExpungeError:
                return False
            if compared and record.lapse:
                record.lapse = ""
                self._registry.save(record)
            return compared or (record.spec.relation == Relation.OTHER and not record.lapse)

    def lapse(self, record: AuditedModel, reason: str) -> None:
        """Mark a model as unverified, and log a revocation of every certificate that relies on it."""
        relying = sa.select(reliances.c.position).filter_by(model=record.name)
        with self._party.store.transaction() as tx:
            record.lapse = reason
            self._registry.save(record)
            rows = tx.all(
                certificates.select().filter_by(revoked=None).where(certificates.c.position.in_(relying))
            )
            for row in rows:
                digest = evidence.digest_of(dsse.Envelope.model_validate_json(row.envelope))
                position = self._log.append(tx, evidence.log_entry("revocation", digest))
                tx.update(certificates, {"revoked": position}, position=row.position)
            for digest in tx.fact(UNSEEN).split():
                self._log.append(tx, evidence.log_entry("revocation", digest))
            tx.set_fact(UNSEEN, "")
        self._party.journal.record("lapse", model=record.name, reason=reason, revoked=len(rows))

    def lapses(self, start: int) -> Lapses:
        start = min(start, 2**31 - 1)
        query = sa.select(certificates.c.request_id, certificates.c.revoked).where(
            certificates.c.revoked >= start
        )
        with self._party.store.transaction() as tx:
            rows = tx.all(query.order_by(certificates.c.revoked).limit(PAGE))
            size = log_size(tx)
            lapsed = {name: record.lapse for name, record in self._registry.all().items() if record.lapse}
        following = rows[-1].revoked + 1 if rows else start
        return Lapses(
            models=lapsed,
            revoked_requests=[row.request_id for row in rows],
            next=following,
            log_size=size,
            troubles=list(self._repairs.troubles.values()),
        )

    def _compare(self, record: AuditedModel) -> bool:
        if record.retired:
            self._inspection.check_silent(record)
            return True
        try:
            if record.trained:
                self._compare_trained(record)
            elif self._comparable(record):
                self._inspection.check_follows(record)
            else:
                return False
        except ExpungeError as error:
            # A holder may stop serving at any time. Its retirement is audited when it is ordered.
            if error.reason is Reason.MODEL_RETIRED:
                return False
            raise
        return True

    def _compare_trained(self, record: AuditedModel) -> None:
        examiner = self._inspection.examiner(record)
        try:
            examiner.confirm(self._registry.load(record.snapshot))
        except Discrepancy:
            if record.expected is None:
                if self._repairs.made_lost_change(record):
                    raise self._repairs.cannot(record, "it has lost its record of the last change") from None
                raise
            # With a change open, the holder may already have made it.
            examiner.confirm(self._registry.load(record.expected))

    def _comparable(self, record: AuditedModel) -> bool:
        """Whether a derived model should, just now, serve what its trained model gives."""
        lineage = self._registry.lineage(record)
        root, own = lineage[0], record.version
        if any(step.spec.relation == Relation.OTHER for step in lineage) or root.change_id or root.retired:
            return False
        return root.version is not None and own is not None and own.number == root.version.number
