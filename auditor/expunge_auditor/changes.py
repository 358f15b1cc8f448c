"""Auditing one order: the "before" is fixed first, and only then can the holder get the records."""

from collections.abc import Sequence
from contextlib import suppress

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import MISMATCH, commit_records, leaf_of
from expunge.models.capabilities import Drifts
from expunge.models.kind import Rows
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.data_pb2 import Envelope, Leaf, Opening
from expunge.v1.recovery_pb2 import Audited
from expunge.v1.statements_pb2 import Finding, Order, Signed
from expunge.vocabulary import Action, Audit, Relation, Role, Verdict
from expunge_auditor.change_checks import ChangeChecks, follows
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy, Judgement
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.records import unseal
from expunge_auditor.registry import AuditedModel, Registry
from expunge_auditor.repairs import Repairs
from expunge_auditor.snapshots import Snapshot

_AUDITED = (Action.ERASE, Action.JOIN, Action.FOLLOW, Action.RESTORE, Action.RETIRE)


class Changes:
    def __init__(
        self, party: Party, registry: Registry, inspection: Inspection, rechecks: Rechecks, repairs: Repairs
    ) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._rechecks, self._repairs = rechecks, repairs
        self._checks = ChangeChecks(registry, inspection)

    def open(self, signed: Signed, sealed: Sequence[Envelope]) -> list[Envelope]:
        """Work out what an erase or join must lead to, and seal its records to the holder."""
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN, Action.FOLLOW, Action.TRAIN)
        if order.action == Action.TRAIN:
            with self._registry.lock:
                if (record := self._registry.for_order(order)).trained and record.version is None:
                    self._registry.save(record)
            return []
        if order.action == Action.FOLLOW:
            with self._registry.lock:
                if not self._outcome(order):
                    self._register_follower(self._registry.for_order(order), order)
            return []
        # A join's envelopes are made for it. A request's, or escrow, must never put a subject back in.
        envelopes.check_order(order, sealed, context=order.change_id if order.action == Action.JOIN else None)
        openings = [unseal(self._party, envelope) for envelope in sealed]
        with self._registry.lock:
            record = self._registry.for_order(order)
            if self._outcome(order):
                return []
            self._repairs.ensure(record)
            if record.change_id not in (None, order.change_id):
                raise ExpungeError(Reason.WRONG_STATE, f"another change to {record.name} is open")
            self._check_members(order, openings, repeat=record.change_id is not None)
            if record.change_id is None:
                self._fix(record, order, openings)
                self._repairs.found_change(record.name)
        holder = self._party.directory.named(record.spec.holder, Role.PROCESSOR)
        return [
            envelopes.encrypt(
                opening,
                context=order.change_id,
                model=record.name,
                recipient=holder.name,
                public_key=holder.envelope_key,
            )
            for opening in openings
        ]

    def audit(self, signed: Signed) -> Outcome:
        order = self._party.read_order(signed, *_AUDITED)
        with self._registry.lock:
            if outcome := self._outcome(order):
                return outcome
            record = self._registry.for_order(order)
            if order.action != Action.RETIRE:
                self._repairs.ensure(record)
            if order.action in (Action.ERASE, Action.JOIN) and record.change_id != order.change_id:
                if self._repairs.made_lost_change(record):
                    raise ExpungeError(Reason.UNAVAILABLE, "this change must be opened again")
                raise ExpungeError(Reason.WRONG_STATE, "this change was not opened")
            if follows(order):
                self._register_follower(record, order)
            count = max(len(order.pseudonyms), 1)
            try:
                with holder_answers():
                    version, after, judgements = self._checks.examine(record, order, count)
            except Discrepancy as found:
                failed = record.finding(Verdict.FAILED, found.relative_error, found.message)
                outcome = self._recorded(order, Outcome(findings=[_brief(failed)] * count))
                if follows(order):
                    # Its earlier version is destroyed here, so nothing that it serves can be checked now.
                    self._rechecks.lapse(record, found.message)
                return outcome
            return self._recorded(order, self._accept(record, order, version, after, judgements))

    def cancel(self, signed: Signed) -> Outcome:
        """End a change whose records the controller has lost. It is audited if the holder has moved on."""
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN)
        with self._registry.lock:
            if outcome := self._outcome(order):
                return outcome
            record = self._registry.for_order(order)
            self._repairs.ensure(record)
            if record.change_id != order.change_id:
                if self._repairs.made_lost_change(record):
                    raise self._repairs.cannot(record, "it has lost its record of the last change")
                return Outcome()
            with suppress(Discrepancy), holder_answers():
                if self._inspection.show(record, brief=True).signed == record.standing.version:
                    record.change = _summary(order)
                    self._registry.close_change(record)
                    return Outcome()
            return self.audit(signed)

    def _outcome(self, order: Order) -> Outcome | None:
        return self._registry.outcome(order.model.name, order.change_id)

    def _check_members(self, order: Order, openings: Sequence[Opening], *, repeat: bool) -> None:
        known = self._registry.commitments(order)
        for opening in openings:
            commitment = known.get(opening.pseudonym)
            if order.action == Action.JOIN and not repeat:
                if commitment:
                    raise ExpungeError(Reason.ALREADY_EXISTS, "a subject is in the model already")
            elif opening.pseudonym not in known:
                raise ExpungeError(Reason.NOT_FOUND, "a subject is not in the manifest")
            elif commitment is None:
                raise ExpungeError(Reason.ALREADY_ERASED, "a subject was erased already")
            elif commitment != commit_records(opening):
                raise ExpungeError(Reason.RECORDS_MISMATCH, MISMATCH)

    def _fix(self, record: AuditedModel, order: Order, openings: Sequence[Opening]) -> None:
        before, joining = self._registry.load(record.snapshot), order.action == Action.JOIN
        subjects = [wire.unpack_rows(opening.records, record.layout) for opening in openings]
        if record.lapse:
            raise Discrepancy(record.lapse)
        examiner = self._inspection.examiner(record)
        try:
            with holder_answers():
                head = examiner.confirm(before, Rows.stack(subjects).features)
        except Discrepancy as found:
            if not self._repairs.made_lost_change(record):
                self._rechecks.lapse(record, found.message)
                raise
            if record.spec.audit == Audit.Q2:
                raise self._repairs.cannot(record, "it has lost its record of the last change") from None
            head = examiner.verified_head(before)
        expected = examiner.expect(before, head, subjects, joining=joining)
        if len(expected.state.classes) > limits.CLASSES:
            raise InputError(f"the model would have more than {limits.CLASSES} classes", Reason.TOO_LARGE)
        with self._party.store.transaction():
            record.change_id, record.expected = order.change_id, self._registry.keep(record, expected)
            record.change = _summary(order)
            self._registry.save(record)
            if joining:
                # They count as members from now, since the expected snapshot holds them.
                self._registry.add_members(record.name, [leaf_of(opening) for opening in openings])

    def _register_follower(self, record: AuditedModel, order: Order) -> None:
        """A derived model is on record before it is made, so that no outage or failure hides it."""
        self._repairs.ensure(root := self._registry.lineage(record)[0])
        if (
            record.trained
            or not order.chains
            or root.change_id
            or not root.version
            or root.version.number != order.version
        ):
            raise ExpungeError(Reason.WRONG_STATE, f"{record.name} has no such verified version to follow")
        if record.version is None:
            self._registry.save(record)
        elif record.spec.relation == Relation.OTHER:
            raise ExpungeError(
                Reason.NOT_ALLOWED, f"{record.name} cannot be made again, so it must be retired"
            )

    def _accept(
        self,
        record: AuditedModel,
        order: Order,
        version: Signed,
        after: Snapshot | None,
        judgements: list[Judgement],
    ) -> Outcome:
        """Keep the new version and destroy every earlier one."""
        if after and isinstance(record.kind, Drifts):
            record.standing.drift = record.kind.published_drift(after.state)
        commitments = self._registry.commitments(order)
        audit = Audited(
            model=record.name,
            change_id=order.change_id,
            action=order.action,
            version=version,
            leaves=[Leaf(pseudonym=p, commitment=commitments.get(p) or b"") for p in order.pseudonyms],
            findings=[_brief(record.finding(j.verdict, j.relative_error)) for j in judgements],
        )
        with self._party.store.transaction():
            if after:
                record.snapshot = self._registry.keep(record, after)
            outcome = self._registry.accept(record, self._party.signer.sign(audit))
        if record.trained:
            event = "destroyed" if record.retired else "holds"
            self._party.journal.record(event, what="snapshot", model=record.name, version=outcome.version)
        return outcome

    def _recorded(self, order: Order, outcome: Outcome) -> Outcome:
        verdicts = [
            (f.verdict, f.relative_error if f.HasField("relative_error") else None) for f in outcome.findings
        ]
        facts = {"model": order.model.name, "change": order.change_id, "action": order.action}
        self._party.journal.record("audit", **facts, verdicts=verdicts, reason=outcome.findings[0].reason)
        return outcome


def _summary(order: Order) -> bytes:
    return Order(
        change_id=order.change_id, action=order.action, pseudonyms=order.pseudonyms
    ).SerializeToString()


def _brief(finding: Finding) -> Finding:
    """Without the signed evidence, which only a certificate needs."""
    finding.ClearField("chains")
    finding.ClearField("version")
    return finding
