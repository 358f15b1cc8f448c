"""Auditing a change that a holder has made, and recording the version that passes."""

from contextlib import nullcontext, suppress

from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Drifts
from expunge.models.releases import noise_of
from expunge.runtime.party import Party
from expunge.v1 import Audited, Leaf, Order, Outcome, Signed
from expunge.vocabulary import Action, Verdict
from expunge_auditor.audited_model import AuditedModel, brief, relative_error_in
from expunge_auditor.change_checks import ChangeChecks, follows
from expunge_auditor.change_opening import ChangeOpener, summary_of
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy, Judgement
from expunge_auditor.locks import repeated_on_overlap
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import LOST_CHANGE, Repairs
from expunge_auditor.snapshots import Snapshot
from expunge_auditor.succession import Succession

_OPENED_ACTIONS = (Action.ERASE, Action.JOIN, Action.RECTIFY, Action.REPLACE)
_AUDITED_ACTIONS = (*_OPENED_ACTIONS, Action.FOLLOW, Action.RESTORE, Action.RETIRE)


class ChangeAuditor:
    def __init__(
        self, party: Party, registry: Registry, inspection: Inspection, rechecks: Rechecks, repairs: Repairs
    ) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._rechecks, self._repairs = rechecks, repairs
        self._succession = Succession(party, registry, inspection, repairs)
        self.opener = ChangeOpener(party, registry, inspection, rechecks, repairs, self._succession)
        self._checks = ChangeChecks(registry, inspection)

    @repeated_on_overlap
    def audit(self, signed: Signed) -> Outcome:
        """Judge what the holder did with an order. A repeat of an audit that passed gets the same outcome."""
        order = self._party.read_order(signed, *_AUDITED_ACTIONS)
        with self._registry.locked(order.model, ordered=True):
            return self._audit(order)

    def _audit(self, order: Order) -> Outcome:
        if outcome := self._registry.outcome(order.model.name, order.change_id):
            return outcome
        model = self._registry.for_order(order)
        if order.action != Action.RETIRE:
            self._repairs.ensure(model)
        if order.action in _OPENED_ACTIONS and model.change_id != order.change_id:
            if self._repairs.made_lost_change(model):
                raise ExpungeError(Reason.UNAVAILABLE, "this change must be opened again")
            raise ExpungeError(Reason.WRONG_STATE, "this change was not opened")
        if order.action in _OPENED_ACTIONS and model.change and model.change != summary_of(order):
            raise ExpungeError(Reason.WRONG_STATE, "this is not the order that was opened")
        if follows(order):
            self.opener.register_follower(model, order)
        count = max(len(order.pseudonyms), 1)
        try:
            with holder_answers():
                if order.action == Action.REPLACE and (replaced := self._succession.audit(model)):
                    return self._journalled(order, replaced)
                version, after, judgements = self._checks.examine(model, order, count)
        except Discrepancy as found:
            failed = model.finding(Verdict.FAILED, found.relative_error, found.message)
            outcome = self._journalled(order, Outcome(findings=[brief(failed)] * count))
            if follows(order):
                # Its earlier version is destroyed here, so nothing that it serves can be checked now.
                self._rechecks.lapse(model, found.message)
            return outcome
        return self._journalled(order, self._accept(model, order, version, after, judgements))

    @repeated_on_overlap
    def cancel(self, signed: Signed) -> Outcome:
        """End a change whose records the controller has lost. It is audited if the holder has moved on."""
        order = self._party.read_order(signed, Action.ERASE, Action.JOIN, Action.RECTIFY)
        with self._registry.locked(order.model, ordered=True):
            if outcome := self._registry.outcome(order.model.name, order.change_id):
                return outcome
            model = self._registry.for_order(order)
            self._repairs.ensure(model)
            if model.change_id != order.change_id:
                if self._repairs.made_lost_change(model):
                    raise self._repairs.cannot(model.name, LOST_CHANGE)
                return Outcome()
            with suppress(Discrepancy), holder_answers():
                if self._inspection.show(model, brief=True).signed == model.last_verified.version:
                    model.change = summary_of(order)
                    self._registry.close_change(model)
                    return Outcome()
            return self._audit(order)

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
            model.last_verified.drift = model.kind.published_drift(after.state)
        if after:
            model.last_verified.noise = noise_of(model.kind) if after.draws.size else 0.0
        commitments = self._registry.commitments(order)
        audit = Audited(
            model=model.name,
            change_id=order.change_id,
            action=order.action,
            version=version,
            leaves=[Leaf(pseudonym=p, commitment=commitments.get(p) or b"") for p in order.pseudonyms],
            findings=[brief(model.finding(j.verdict, j.relative_error)) for j in judgements],
            commitments=order.commitments,
        )
        signed = self._party.signer.sign(audit)
        kept = self._registry.snapshots.keeping(model, after) if after else nullcontext(model.snapshot)
        with kept as model.snapshot:
            outcome = self._registry.accept(model, signed)
        if model.trained:
            event = "destroyed" if model.retired else "holds"
            self._party.journal.record(event, what="snapshot", model=model.name, version=outcome.version)
        return outcome

    def _journalled(self, order: Order, outcome: Outcome) -> Outcome:
        verdicts = [(finding.verdict, relative_error_in(finding)) for finding in outcome.findings]
        facts = {"model": order.model.name, "change": order.change_id, "action": order.action}
        self._party.journal.record("audit", **facts, verdicts=verdicts, reason=outcome.findings[0].reason)
        return outcome
