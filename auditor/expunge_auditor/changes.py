"""Auditing a change to a model, such as an erasure, in the order in which the controller asks.

`check_records` says whether a subject's records are those enrolled. `open` works out what the model must
become, and only then lets its holder have the records. `audit` compares what the holder has made with that.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import envelopes
from expunge.evidence.commitments import MISMATCH, check_member, commit_records, leaf_of
from expunge.models.capabilities import Drifts
from expunge.models.kind import Rows
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Audited, Envelope, Finding, Leaf, Opening, Order, Outcome, RecordChecks, Signed
from expunge.vocabulary import Action, Audit, Relation, Role, Verdict
from expunge_auditor.change_checks import ChangeChecks, follows
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy, Judgement
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.registry import AuditedModel, Registry, relative_error_in
from expunge_auditor.repairs import LOST_CHANGE, Repairs
from expunge_auditor.snapshots import Snapshot

_AUDITED_ACTIONS = (Action.ERASE, Action.JOIN, Action.FOLLOW, Action.RESTORE, Action.RETIRE)


class ChangeAuditor:
    def __init__(
        self, party: Party, registry: Registry, inspection: Inspection, rechecks: Rechecks, repairs: Repairs
    ) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._rechecks, self._repairs = rechecks, repairs
        self._checks = ChangeChecks(registry, inspection)

    def check_records(self, encrypted: Sequence[Envelope]) -> RecordChecks:
        """Whether each envelope can be used to erase its subject from every model that holds them."""
        live = {name for name, model in self._registry.all().items() if not model.retired}
        checks = RecordChecks()
        for envelope in encrypted:
            try:
                commitment = commit_records(self._party.decrypt(envelope, envelopes.ANY_MODEL))
            except ExpungeError as error:
                commitment, refusal = b"", error.message
            else:
                rows = self._registry.memberships(envelope.pseudonym)
                wrong = any(rows[name].commitment not in (None, commitment) for name in live & rows.keys())
                refusal = MISMATCH if wrong else ""
            checks.refusals.append(refusal)
            checks.commitments.append(commitment)
        return checks

    def open(self, signed: Signed, encrypted: Sequence[Envelope]) -> list[Envelope]:
        """Open an erase or join, and return its records encrypted for the holder.

        An order to train or follow only makes its model known. Raises `Discrepancy` if the holder does not
        serve the last verified version, and `WRONG_STATE` while another change is open.
        """
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN, Action.FOLLOW, Action.TRAIN)
        if order.action in (Action.TRAIN, Action.FOLLOW):
            with self._registry.lock:
                if order.action == Action.TRAIN:
                    if (model := self._registry.for_order(order)).trained and model.version is None:
                        self._registry.save(model)
                elif not self._outcome(order):
                    self._register_follower(self._registry.for_order(order), order)
            return []
        # A join's envelopes are made for it. A request's, or escrow, must never put a subject back in.
        context = order.change_id if order.action == Action.JOIN else None
        envelopes.check_order(order, encrypted, context=context)
        openings = [self._party.decrypt(envelope, envelopes.ANY_MODEL) for envelope in encrypted]
        with self._registry.lock:
            model = self._registry.for_order(order)
            if self._outcome(order):
                return []
            self._repairs.ensure(model)
            if model.change_id not in (None, order.change_id):
                raise ExpungeError(Reason.WRONG_STATE, f"another change to {model.name} is open")
            self._check_members(order, openings, repeat=model.change_id is not None)
            if model.change_id is None:
                self._expect(model, order, openings)
                self._repairs.lost_changes.pop(model.name, None)
        holder = self._party.directory.named(model.spec.holder, Role.PROCESSOR)
        encrypt = partial(envelopes.encrypt, recipient=holder.name, public_key=holder.envelope_key)
        return [encrypt(opening, context=order.change_id, model=model.name) for opening in openings]

    def audit(self, signed: Signed) -> Outcome:
        """Judge what the holder did with an order. A repeat of an audit that passed gets the same outcome."""
        order = self._party.read_order(signed, *_AUDITED_ACTIONS)
        with self._registry.lock:
            if outcome := self._outcome(order):
                return outcome
            model = self._registry.for_order(order)
            if order.action != Action.RETIRE:
                self._repairs.ensure(model)
            if order.action in (Action.ERASE, Action.JOIN) and model.change_id != order.change_id:
                if self._repairs.made_lost_change(model):
                    raise ExpungeError(Reason.UNAVAILABLE, "this change must be opened again")
                raise ExpungeError(Reason.WRONG_STATE, "this change was not opened")
            if follows(order):
                self._register_follower(model, order)
            count = max(len(order.pseudonyms), 1)
            try:
                with holder_answers():
                    version, after, judgements = self._checks.examine(model, order, count)
            except Discrepancy as found:
                failed = model.finding(Verdict.FAILED, found.relative_error, found.message)
                outcome = self._journalled(order, Outcome(findings=[_brief(failed)] * count))
                if follows(order):
                    # Its earlier version is destroyed here, so nothing that it serves can be checked now.
                    self._rechecks.lapse(model, found.message)
                return outcome
            return self._journalled(order, self._accept(model, order, version, after, judgements))

    def cancel(self, signed: Signed) -> Outcome:
        """End a change whose records the controller has lost. It is audited if the holder has moved on."""
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN)
        with self._registry.lock:
            if outcome := self._outcome(order):
                return outcome
            model = self._registry.for_order(order)
            self._repairs.ensure(model)
            if model.change_id != order.change_id:
                if self._repairs.made_lost_change(model):
                    raise self._repairs.cannot(model.name, LOST_CHANGE)
                return Outcome()
            with suppress(Discrepancy), holder_answers():
                if self._inspection.show(model, brief=True).signed == model.standing.version:
                    model.change = _summary(order)
                    self._registry.close_change(model)
                    return Outcome()
            return self.audit(signed)

    def _outcome(self, order: Order) -> Outcome | None:
        return self._registry.outcome(order.model.name, order.change_id)

    def _check_members(self, order: Order, openings: Sequence[Opening], *, repeat: bool) -> None:
        known = self._registry.commitments(order)
        if order.action != Action.JOIN or repeat:
            for opening in openings:
                check_member(opening, known)
        elif any(known.values()):
            raise ExpungeError(Reason.ALREADY_EXISTS, "a subject is in the model already")

    def _expect(self, model: AuditedModel, order: Order, openings: Sequence[Opening]) -> None:
        """Check what the holder serves now, and store the snapshot that the change must lead to."""
        before, joining = self._registry.load(model.snapshot), order.action == Action.JOIN
        subjects = [wire.unpack_rows(opening.records, model.layout) for opening in openings]
        if model.lapse:
            raise Discrepancy(model.lapse)
        examiner = self._inspection.examiner(model)
        try:
            with holder_answers():
                predictor = examiner.confirm(before, Rows.stack(subjects).features)
        except Discrepancy as found:
            if not self._repairs.made_lost_change(model):
                self._rechecks.lapse(model, found.message)
                raise
            if model.spec.audit == Audit.Q2:
                raise self._repairs.cannot(model.name, LOST_CHANGE) from None
            predictor = examiner.verified_predictor(before)
        expected = examiner.expect(before, predictor, subjects, joining=joining)
        if len(expected.state.classes) > limits.CLASSES:
            raise InputError(f"the model would have more than {limits.CLASSES} classes", Reason.TOO_LARGE)
        with self._party.store.transaction():
            model.change_id, model.expected = order.change_id, self._registry.keep(model, expected)
            model.change = _summary(order)
            self._registry.save(model)
            if joining:
                # They count as members from now, since the expected snapshot holds them.
                self._registry.add_members(model.name, [leaf_of(opening) for opening in openings])

    def _register_follower(self, model: AuditedModel, order: Order) -> None:
        """A derived model is stored before it is made, so that no outage or failure hides it."""
        self._repairs.ensure(root := self._registry.lineage(model)[0])
        verified = root.version and root.number == order.version and not root.change_id
        if model.trained or not order.chains or not verified:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} has no such verified version to follow")
        if model.version is None:
            self._registry.save(model)
        elif model.spec.relation == Relation.OTHER:
            raise ExpungeError(
                Reason.NOT_ALLOWED, f"{model.name} cannot be made again, so it must be retired"
            )

    def _accept(
        self,
        model: AuditedModel,
        order: Order,
        version: Signed,
        after: Snapshot | None,
        judgements: list[Judgement],
    ) -> Outcome:
        """Keep the new version and destroy every earlier one."""
        if after and isinstance(model.kind, Drifts):
            model.standing.drift = model.kind.published_drift(after.state)
        commitments = self._registry.commitments(order)
        audit = Audited(
            model=model.name,
            change_id=order.change_id,
            action=order.action,
            version=version,
            leaves=[Leaf(pseudonym=p, commitment=commitments.get(p) or b"") for p in order.pseudonyms],
            findings=[_brief(model.finding(j.verdict, j.relative_error)) for j in judgements],
        )
        with self._party.store.transaction():
            if after:
                model.snapshot = self._registry.keep(model, after)
            outcome = self._registry.accept(model, self._party.signer.sign(audit))
        if model.trained:
            event = "destroyed" if model.retired else "holds"
            self._party.journal.record(event, what="snapshot", model=model.name, version=outcome.version)
        return outcome

    def _journalled(self, order: Order, outcome: Outcome) -> Outcome:
        verdicts = [(finding.verdict, relative_error_in(finding)) for finding in outcome.findings]
        facts = {"model": order.model.name, "change": order.change_id, "action": order.action}
        self._party.journal.record("audit", **facts, verdicts=verdicts, reason=outcome.findings[0].reason)
        return outcome


def _summary(order: Order) -> bytes:
    summary = Order(change_id=order.change_id, action=order.action, pseudonyms=order.pseudonyms)
    return summary.SerializeToString()


def _brief(finding: Finding) -> Finding:
    """Without the signed evidence, which only a certificate needs."""
    finding.ClearField("chains")
    finding.ClearField("version")
    return finding
