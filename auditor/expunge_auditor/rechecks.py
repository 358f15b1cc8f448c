"""Checking again that each model serves its verified version. A model that does not has *lapsed*."""

import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import nullcontext
from functools import partial

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.runtime.party import Party
from expunge.runtime.storage.rows import clamp_position
from expunge.runtime.worker import begin
from expunge.v1 import Lapses
from expunge.vocabulary import Action, Relation
from expunge_auditor.audited_model import AuditedModel, root_of
from expunge_auditor.config import AuditorConfig
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy
from expunge_auditor.locks import Overlap, repeated_on_overlap
from expunge_auditor.log import PAGE, Log
from expunge_auditor.registry import Registry
from expunge_auditor.repairs import LOST_CHANGE, Repairs
from expunge_auditor.tables import CertificateRow

# Whom a re-check may ask: the holder of a model's trained model, and its own.
_Holders = tuple[str, str]
_STOP_SECONDS = 5
_REVOKED = sa.select(CertificateRow.request_id, CertificateRow.revoked).order_by("revoked").limit(PAGE)
_REVOKED_FROM = _REVOKED.where(CertificateRow.revoked >= sa.bindparam("start"))


class Rechecks:
    def __init__(
        self,
        party: Party[AuditorConfig],
        registry: Registry,
        inspection: Inspection,
        log: Log,
        repairs: Repairs,
    ) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._log, self._repairs = log, repairs
        self._rounds: dict[_Holders, Future[list[str]]] = {}
        self._due, self._stopping = 0.0, False

    def check_all(self) -> list[str]:
        """Re-check every model. Returns those that could not be checked just now."""
        rounds = [begin(partial(self._check_each, names)) for names in self._by_holders().values()]
        return sorted(name for each in rounds for name in each.result())

    def check_if_due(self) -> None:
        """Begin to re-check every model, if `recheck_seconds` have passed since this last did so.

        It waits for no holder. One that has yet to answer the last round is not asked again.
        """
        if time.monotonic() >= self._due:
            for holders, names in self._by_holders().items():
                if holders not in self._rounds or self._rounds[holders].done():
                    self._rounds[holders] = begin(partial(self._check_each, names))
            self._due = time.monotonic() + self._party.config.recheck_seconds

    def stop(self) -> None:
        """Begin no more re-checks, and give those under way a few seconds to end."""
        self._stopping = True
        wait(list(self._rounds.values()), _STOP_SECONDS)

    def _by_holders(self) -> dict[_Holders, list[str]]:
        known, groups = self._registry.all(), defaultdict[_Holders, list[str]](list)
        for name, model in known.items():
            groups[root_of(model, known).spec.holder, model.spec.holder].append(name)
        return groups

    def _check_each(self, names: list[str]) -> list[str]:
        return [name for name in names if self._stopping or not self._try_check(name)]

    def _try_check(self, name: str) -> bool:
        try:
            return self.check(name)
        except Exception as error:
            # A successor may have replaced its model since the round began.
            if name not in self._registry.all():
                return True
            # One model's trouble must not end the checks of the others.
            self._party.journal.fault(error)
            return False

    def check(self, name: str, *, repaired: bool = False) -> bool:
        """Re-check one model, and return whether it has a result. A lapse stays until `repaired`.

        Raises `NOT_ALLOWED` if a disputed model is said to be repaired.
        """
        try:
            return self._check(name, repaired)
        except Overlap:
            return False

    @repeated_on_overlap
    def _check(self, name: str, repaired: bool) -> bool:
        with self._registry.locked(self._registry.get(name).spec):
            model = self._registry.get(name)
            if repaired and model.disputed:
                raise ExpungeError(
                    Reason.NOT_ALLOWED,
                    f"{model.spec.holder} has given a customer a false answer from {name}, so its answers "
                    "to the auditor prove nothing; retire the model",
                )
            try:
                if not model.retired:
                    self._repairs.ensure(self._registry.lineage(model)[0])
                if model.version is None or (model.lapse and not repaired):
                    return True
                with self._registry.locks.released(), holder_answers():
                    compared = self._compare(model)
            except Discrepancy as found:
                if self._stopping:
                    # The auditor's own channels may have closed under the call.
                    return False
                self.lapse(model, found.message)
                return True
            except Overlap:
                raise
            except ExpungeError:
                return False
            if compared and model.lapse:
                model.lapse = ""
                self._registry.save(model)
            return compared or (model.spec.relation == Relation.OTHER and not model.lapse)

    def lapse(self, model: AuditedModel, reason: str) -> int:
        """Mark a model as having failed, and revoke every certificate that relies on it. Returns how many."""
        with self._registry.transaction() as tx:
            model.lapse = model.lapse if model.disputed else reason
            self._registry.save(model)
            revoked = self._log.revoke_relying_on(tx, model.name)
        self._party.journal.record("lapse", model=model.name, reason=reason, revoked=revoked)
        return revoked

    def lapses(self, start: int) -> Lapses:
        """The lapsed models, and a page of the requests revoked at log position `start` or later."""
        start = clamp_position(start)
        with self._registry.transaction() as tx:
            revoked = tx.execute(_REVOKED_FROM, {"start": start}).all()
            return Lapses(
                models={name: model.lapse for name, model in self._registry.all().items() if model.lapse},
                revoked_requests=[request_id for request_id, _ in revoked],
                next=max((position + 1 for _, position in revoked if position), default=start),
                log_size=self._log.size(),
                troubles=self._repairs.troubles(),
            )

    def _compare(self, model: AuditedModel) -> bool:
        if model.retired:
            self._inspection.check_not_served(model)
            return True
        try:
            if model.trained:
                self._compare_trained(model)
            elif self._comparable(model):
                self._inspection.check_follows(model)
            else:
                return False
        except ExpungeError as error:
            # A holder may stop serving at any time. Its retirement is audited when it is ordered.
            if error.reason is Reason.MODEL_RETIRED:
                return False
            raise
        return True

    def _compare_trained(self, model: AuditedModel) -> None:
        examiner, replacing = self._inspection.examiner(model), model.open_order.action == Action.REPLACE
        try:
            with holder_answers() if replacing else nullcontext():
                examiner.confirm(self._registry.snapshots.load(model.snapshot))
        except Discrepancy:
            if replacing:
                # Its holder may already have put the successor in its place.
                after = model.replaced_by(self._registry.get(model.change_id or ""))
                self._inspection.examiner(after).confirm(self._registry.snapshots.load(after.snapshot))
                return
            if model.expected is None:
                if self._repairs.made_lost_change(model):
                    raise self._repairs.cannot(model.name, LOST_CHANGE) from None
                raise
            # With a change open, the holder may already have made it.
            shown = self._inspection.show(model, brief=True)
            examiner.confirm(shown.as_drawn(self._registry.snapshots.load(model.expected), model.change_id))

    def _comparable(self, model: AuditedModel) -> bool:
        """Whether a derived model should, just now, serve what its trained model gives."""
        lineage = self._registry.lineage(model)
        root, audited = lineage[0], all(each.spec.relation != Relation.OTHER for each in lineage)
        settled = root.version is not None and not root.change_id and not root.retired
        return audited and settled and model.number == root.number
