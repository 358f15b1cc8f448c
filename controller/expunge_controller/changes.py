"""Bringing each model in line, one change at a time: erase, join, follow, restore or retire."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Drifts
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.data_pb2 import Opening
from expunge.v1.statements_pb2 import Order
from expunge.vocabulary import Action, ModelState, Relation, Verdict
from expunge_controller.consent import Controller, seal_to_auditor
from expunge_controller.envelopes import RequestEnvelopes
from expunge_controller.history import keep_audit
from expunge_controller.holders import lost_copy
from expunge_controller.joins import Joins
from expunge_controller.lineage import Lineage, Model
from expunge_controller.orders import Orders
from expunge_controller.requests import ADMITTED, Case
from expunge_controller.shelves import RAW
from expunge_controller.tables import members, requests
from expunge_controller.troubles import note_trouble

# An approximate erasure is measured against its own step, and drift is checked after each.
APPROXIMATE_SUBJECTS = 16
# The auditor refuses these before the holder hears of the change.
_BAD_RECORDS = (Reason.BAD_INPUT, Reason.TOO_LARGE, Reason.RECORDS_MISMATCH, Reason.NOT_ALLOWED)
_SPENT = "an erasure took it past its drift budget or move budget, or emptied it or one of its classes"
_BAD_ENVELOPES = (Reason.BAD_ENVELOPE, Reason.RECORDS_MISMATCH)


def _can_follow(source: Model, root: Model) -> bool:
    whole = not (root.row.restoring or source.row.restoring)
    return whole and root.steady and source.steady and source.row.version == root.row.version


class Changes:
    def __init__(
        self, party: Controller, lineage: Lineage, envelopes: RequestEnvelopes, orders: Orders
    ) -> None:
        self._party, self._lineage, self._envelopes, self._orders = party, lineage, envelopes, orders
        self._joins = Joins(party, lineage)

    def erase_or_join(self, model: Model, cases: Sequence[Case]) -> bool:
        """Finish the open change to a trained model, or make the next one."""
        order = model.change or self._plan_erasure(model, cases) or self._joins.plan(model)
        if order is None:
            return False
        outcome = (
            self._erase(model, order, cases) if order.action == Action.ERASE else self._join(model, order)
        )
        with self._party.store.transaction() as tx:
            if outcome is None or not self._record(model, outcome):
                return True
            for pseudonym, finding in zip(order.pseudonyms, outcome.findings, strict=True):
                erased = {"present": False, "erased_version": outcome.version, "verdict": finding.verdict}
                values = erased if order.action == Action.ERASE else {"first_version": outcome.version}
                tx.update(members, values, model=model.name, pseudonym=pseudonym)
        return True

    def restore(self, model: Model, known: Mapping[str, Model]) -> bool:
        """Have a holder replace its damaged copy with the verified version, or make a derived model again."""
        source, root = known.get(model.spec.source), known[model.root]
        if model.spec.relation == Relation.OTHER:
            if model.row.version < root.row.version:
                return self.follow(model, known)
            raise ExpungeError(
                Reason.DAMAGED, f"{model.spec.holder} has lost it, and it cannot be made again"
            )
        if source and not _can_follow(source, root):
            return False
        # A repeated id gets its first answer, so another version takes another id.
        change_id = f"{model.row.restoring}-{root.row.version}"
        order = Order(change_id=change_id, action=Action.RESTORE, version=root.row.version)
        outcome = self._orders.carry_out(model, order)
        with self._party.store.transaction():
            # A trained model's open change goes on from the restored version.
            restored = self._record(model, outcome, change=model.row.change if model.trained else None)
            self._lineage.update(model.name, restoring=None)
            note_trouble(self._party, lost_copy(model), blocking=not restored, owner=model.spec.holder)
        return True

    def _erase(self, model: Model, order: Order, cases: Sequence[Case]) -> Outcome | None:
        """None if the change was given up, because someone's records are damaged. The others' go on."""
        named = set(order.pseudonyms)
        sealed = self._envelopes.read([case for case in cases if case.pseudonym in named])
        whose = {envelope.pseudonym: envelope for envelope in sealed.values()}
        if whose.keys() == named:
            try:
                return self._orders.carry_out(model, order, [whose[p] for p in order.pseudonyms])
            except ExpungeError as error:
                if error.reason not in _BAD_ENVELOPES or not (refusals := self._envelopes.refusals(sealed)):
                    raise
            for request_id, refusal in refusals.items():
                text = f"the records for request {request_id} cannot be used: {refusal}"
                note_trouble(self._party, text, blocking=False)
                self._envelopes.replace(request_id, escrow=False)
        if (outcome := self._orders.cancel(model, order)).findings:
            return outcome
        self._lineage.update(model.name, change=None)
        return None

    def _join(self, model: Model, order: Order) -> Outcome | None:
        """None if the change was given up, because the model cannot take someone's records."""
        with self._party.store.transaction() as tx:
            raw = RAW.get(tx, order.pseudonyms)
        if len(raw) < len(order.pseudonyms):
            if (outcome := self._orders.cancel(model, order)).findings:
                return outcome
            self._joins.abandon(model, order, "the controller has lost some of the records")
            return None
        openings = (Opening.FromString(raw[pseudonym]) for pseudonym in order.pseudonyms)
        try:
            return self._orders.carry_out(
                model, order, [seal_to_auditor(self._party, opening, order.change_id) for opening in openings]
            )
        except ExpungeError as error:
            if error.reason not in _BAD_RECORDS:
                raise
            self._joins.abandon(model, order, error.message)
            return None

    def follow(self, model: Model, known: Mapping[str, Model]) -> bool:
        """Have a derived model catch up with its source."""
        source, root = known[model.spec.source], known[model.root]
        behind = model.state is ModelState.PENDING or model.row.version < root.row.version
        if not (behind and _can_follow(source, root)):
            return False
        if model.spec.relation == Relation.OTHER and (
            model.state is not ModelState.PENDING or self._stale(model, root)
        ):
            self._lineage.retire(model.name, f"{root.name} has changed, and this model cannot be made again")
            return True
        if model.state is ModelState.PENDING and not model.change and self._lineage.holds_ineligible(root):
            return False
        order = Order(change_id=f"follow-{root.row.version}", action=Action.FOLLOW, version=root.row.version)
        self._lineage.update(model.name, change=order.SerializeToString())
        self._record(model, self._orders.carry_out(model, order))
        return True

    def retire(self, model: Model) -> None:
        self._record(model, self._orders.carry_out(model, Order(change_id="retire", action=Action.RETIRE)))

    def out_of_time(self, model: Model, cases: Sequence[Case]) -> bool:
        """Without a subject's records, the only way to take them out of a model is to destroy it."""
        last_day = self._party.clock.now() + DAY
        due = [case for case in cases if not case.row.envelope and case.row.due < last_day]
        return bool(self._present(model, due))

    def _stale(self, model: Model, root: Model) -> bool:
        """Whether an unfinished copy may have been taken from an earlier version."""
        return model.change is not None and model.change.version < root.row.version

    def _present(self, model: Model, cases: Sequence[Case]) -> list[str]:
        """The subjects of these cases who must leave the model, oldest request first."""
        wanted = list(dict.fromkeys(case.pseudonym for case in cases if model.spec.purpose in case.free))
        if not wanted:
            return []
        asking = sa.select(requests.c.pseudonym).filter_by(phase=ADMITTED)
        query = sa.select(members.c.pseudonym).filter_by(model=model.name, present=True)
        with self._party.store.transaction() as tx:
            present = set(tx.values(query.where(members.c.pseudonym.in_(asking))))
        return [pseudonym for pseudonym in wanted if pseudonym in present]

    def _plan_erasure(self, model: Model, cases: Sequence[Case]) -> Order | None:
        pseudonyms = self._present(model, [case for case in cases if case.row.envelope])
        approximate = isinstance(wire.unpack_kind(model.spec), Drifts)
        pseudonyms = pseudonyms[: APPROXIMATE_SUBJECTS if approximate else limits.CHANGE_SUBJECTS]
        if not pseudonyms:
            return None
        order = self._lineage.open_change(model, Action.ERASE, pseudonyms)
        served = [case.row.request_id for case in cases if case.pseudonym in pseudonyms]
        self._party.journal.record("change", model=model.name, change=order.change_id, requests=served)
        return order

    def _record(self, model: Model, outcome: Outcome, change: bytes | None = None) -> bool:
        """Store what the audit found. Returns whether the model serves a new, verified version."""
        with self._party.store.transaction() as tx:
            if outcome.HasField("audit"):
                keep_audit(tx, outcome.audit)
            return self._record_finding(model, outcome, change)

    def _record_finding(self, model: Model, outcome: Outcome, change: bytes | None) -> bool:
        finding = outcome.findings[0]
        if finding.verdict == Verdict.FAILED:
            error = finding.relative_error if finding.HasField("relative_error") else None
            self._lineage.update(model.name, failure=finding.reason, relative_error=error)
            return False
        if finding.verdict == Verdict.RETIRED:
            with self._party.store.transaction() as tx:
                self._lineage.retire(model.name, _SPENT)
                tx.drop_blobs(model.row.given)
                self._lineage.update(
                    model.name,
                    state=ModelState.RETIRED,
                    change=None,
                    given=None,
                    join_wanted=False,
                    restoring=None,
                )
                if model.row.restoring:
                    note_trouble(self._party, lost_copy(model), blocking=False, owner=model.spec.holder)
            self._party.journal.record(
                "retired", model=model.name, reason=self._lineage.get(model.name).row.retirement
            )
            return False
        drift = finding.drift if finding.HasField("drift") else None
        self._lineage.update(
            model.name, state=ModelState.SERVING, change=change, version=outcome.version, drift=drift
        )
        self._party.journal.record("version", model=model.name, version=outcome.version, drift=drift)
        return True
