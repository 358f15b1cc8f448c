"""Auditing one order: the "before" is fixed first, and only then can the holder get the records."""

from collections.abc import Sequence

from expunge import limits, wire
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import MISMATCH, commit_records, extend_manifest
from expunge.evidence.signing import digest
from expunge.models.kind import Guarantee, Rows
from expunge.runtime.party import Party
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.data_pb2 import Envelope, Leaf, Opening
from expunge.v1.statements_pb2 import Finding, Order, Signed, Version
from expunge.vocabulary import Action, Relation, Role, Verdict
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy, Judgement
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.records import unseal
from expunge_auditor.registry import Record, Registry
from expunge_auditor.snapshots import Showing, Snapshot
from expunge_auditor.tables import members, outcomes


class Changes:
    def __init__(self, party: Party, registry: Registry, inspection: Inspection, rechecks: Rechecks) -> None:
        self._party, self._registry, self._inspection, self._rechecks = party, registry, inspection, rechecks

    def open(self, signed: Signed, sealed: Sequence[Envelope]) -> list[Envelope]:
        """Work out what an erase or join must lead to, and seal its records to the holder."""
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN, Action.FOLLOW)
        if order.action == Action.FOLLOW:
            with self._registry.lock:
                if not self._outcome(order):
                    self._register_follower(self._registry.for_order(order), order)
            return []
        envelopes.check_order(order, sealed)
        openings = [unseal(self._party, envelope) for envelope in sealed]
        with self._registry.lock:
            record = self._registry.for_order(order)
            if self._outcome(order):
                return []
            if record.change_id not in (None, order.change_id):
                raise ExpungeError(Reason.WRONG_STATE, f"another change to {record.name} is open")
            self._check_members(order, openings, repeat=record.change_id is not None)
            if record.change_id is None:
                self._fix(record, order, openings)
        holder = self._party.directory.named(record.spec.holder, Role.PROCESSOR)
        return [
            envelopes.seal(
                opening,
                context=order.change_id,
                model=record.name,
                recipient=holder.name,
                public_key=holder.envelope_key,
            )
            for opening in openings
        ]

    def audit(self, signed: Signed) -> Outcome:
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN, Action.FOLLOW, Action.RETIRE)
        with self._registry.lock:
            if outcome := self._outcome(order):
                return outcome
            record = self._registry.for_order(order)
            if order.action in (Action.ERASE, Action.JOIN) and record.change_id != order.change_id:
                raise ExpungeError(Reason.WRONG_STATE, "this change was not opened")
            if order.action == Action.FOLLOW:
                self._register_follower(record, order)
            count = max(len(order.pseudonyms), 1)
            try:
                with holder_answers():
                    version, after, judgements = self._examine(record, order, count)
            except Discrepancy as found:
                failed = record.finding(Verdict.FAILED, found.relative_error, found.message)
                outcome = self._recorded(order, Outcome(findings=[_brief(failed)] * count))
                if order.action == Action.FOLLOW:
                    # Its earlier version is destroyed here, so nothing that it serves can be checked now.
                    self._rechecks.lapse(record, found.message)
                return outcome
            return self._recorded(order, self._accept(record, order, version, after, judgements))

    def _outcome(self, order: Order) -> Outcome | None:
        with self._party.store.transaction() as tx:
            row = tx.row(outcomes, model=order.model.name, change_id=order.change_id)
        return Outcome.FromString(row.outcome) if row else None

    def _commitments(self, order: Order) -> dict[str, bytes | None]:
        with self._party.store.transaction() as tx:
            rows = tx.rows(members, model=order.model.name, pseudonym=list(order.pseudonyms))
        return {row.pseudonym: row.commitment for row in rows}

    def _check_members(self, order: Order, openings: Sequence[Opening], *, repeat: bool) -> None:
        known = self._commitments(order)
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

    def _fix(self, record: Record, order: Order, openings: Sequence[Opening]) -> None:
        before, joining = self._registry.load(record.snapshot), order.action == Action.JOIN
        subjects = [wire.unpack_rows(opening.records, record.layout) for opening in openings]
        if record.lapse:
            raise Discrepancy(record.lapse)
        examiner = self._inspection.examiner(record)
        try:
            with holder_answers():
                head = examiner.confirm(before, Rows.stack(subjects).features)
        except Discrepancy as found:
            self._rechecks.lapse(record, found.message)
            raise
        expected = examiner.expect(before, head, subjects, joining=joining)
        if len(expected.state.classes) > limits.CLASSES:
            raise InputError(f"the model would have more than {limits.CLASSES} classes", Reason.TOO_LARGE)
        with self._party.store.transaction() as tx:
            record.change_id, record.expected = order.change_id, self._registry.keep(record, expected)
            self._registry.save(record)
            if joining:
                # They count as members from now, since the expected snapshot holds them.
                tx.delete(members, model=record.name, pseudonym=list(order.pseudonyms))
                rows = (
                    {"model": record.name, "pseudonym": o.pseudonym, "commitment": commit_records(o)}
                    for o in openings
                )
                tx.insert(members, *rows)

    def _register_follower(self, record: Record, order: Order) -> None:
        """A derived model is on record before it is made, so that no outage or failure hides it."""
        root = self._registry.lineage(record)[0]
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

    def _examine(
        self, record: Record, order: Order, count: int
    ) -> tuple[Signed, Snapshot | None, list[Judgement]]:
        shown = self._inspection.show(record, brief=self._inspection.examiner(record).knows_state)
        version = shown.version
        if version.retired:
            self._inspection.check_silent(record)
            return shown.signed, None, [Judgement(Verdict.RETIRED, None)] * count
        if order.action == Action.RETIRE:
            raise Discrepancy("the holder has not retired the model")
        if version.change_id != order.change_id:
            raise Discrepancy("the holder has signed no version for this order")
        if order.action == Action.FOLLOW:
            if version.number != order.version:
                raise Discrepancy("the holder has not followed the source to its latest version")
            self._inspection.check_follows(record)
            return shown.signed, None, [Judgement(Verdict.VERIFIED, None)]
        return shown.signed, *self._judge(record, order, shown)

    def _judge(self, record: Record, order: Order, shown: Showing) -> tuple[Snapshot, list[Judgement]]:
        version, last = shown.version, record.version or Version()
        manifest = last.manifest
        if order.action == Action.JOIN:
            known = self._commitments(order)
            manifest = extend_manifest(
                manifest, [Leaf(pseudonym=p, commitment=known[p] or b"") for p in order.pseudonyms]
            )
        if (version.number, version.previous, version.manifest) != (
            last.number + 1,
            digest(record.standing.version),
            manifest,
        ):
            raise Discrepancy("the holder's version does not follow the last verified one")
        before, expected = self._registry.load(record.snapshot), self._registry.load(record.expected)
        if not expected.state.classes:
            raise Discrepancy("nothing is left of the model, and the holder has not retired it")
        after, judgements = self._inspection.examiner(record).judge(
            before, expected, shown, len(order.pseudonyms)
        )
        if record.kind.spent(after.state):
            raise Discrepancy("the model is past its drift budget, and the holder has not retired it")
        return after, judgements

    def _accept(
        self,
        record: Record,
        order: Order,
        version: Signed,
        after: Snapshot | None,
        judgements: list[Judgement],
    ) -> Outcome:
        """Keep the new version and destroy every earlier one."""
        record.standing.version.CopyFrom(version)
        if after and record.kind.guarantee is Guarantee.APPROXIMATE:
            record.standing.drift = record.kind.published_drift(after.state)
        number = (record.version or Version()).number
        findings = [_brief(record.finding(j.verdict, j.relative_error)) for j in judgements]
        outcome = Outcome(findings=findings, version=number)
        with self._party.store.transaction() as tx:
            record.snapshot = self._registry.keep(record, after) if after else None
            record.change_id = record.expected = None
            if record.retired or not record.trained:
                record.lapse = ""
            elif order.action == Action.ERASE:
                for pseudonym, judgement in zip(order.pseudonyms, judgements, strict=True):
                    erased = {
                        "verdict": judgement.verdict,
                        "relative_error": judgement.relative_error,
                        "version": number,
                    }
                    tx.update(members, {"commitment": None, **erased}, model=record.name, pseudonym=pseudonym)
            self._registry.save(record)
            tx.insert(
                outcomes,
                {"model": record.name, "change_id": order.change_id, "outcome": outcome.SerializeToString()},
            )
        if record.trained:
            event = "destroyed" if record.retired else "holds"
            self._party.journal.record(event, what="snapshot", model=record.name, version=number)
        return outcome

    def _recorded(self, order: Order, outcome: Outcome) -> Outcome:
        verdicts = [
            (f.verdict, f.relative_error if f.HasField("relative_error") else None) for f in outcome.findings
        ]
        facts = {"model": order.model.name, "change": order.change_id, "action": order.action}
        self._party.journal.record("audit", **facts, verdicts=verdicts, reason=outcome.findings[0].reason)
        return outcome


def _brief(finding: Finding) -> Finding:
    """Without the signed evidence, which only a certificate needs."""
    finding.ClearField("chains")
    finding.ClearField("version")
    return finding
