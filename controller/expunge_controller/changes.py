"""Bringing each model in line with the requests: erase, join, follow or retire. One change at a time."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from expunge import limits, wire
from expunge.errors import ExpungeError, Reason
from expunge.models.kind import Guarantee
from expunge.runtime.clock import DAY
from expunge.v1.auditor_pb2 import Outcome
from expunge.v1.data_pb2 import Envelope, Opening
from expunge.v1.statements_pb2 import Order
from expunge.vocabulary import Action, ModelState, Relation, Verdict
from expunge_controller.consent import Controller, seal_to_auditor
from expunge_controller.joins import Joins
from expunge_controller.lineage import Lineage, Model
from expunge_controller.orders import Orders
from expunge_controller.requests import ADMITTED, Case, Requests
from expunge_controller.shelves import RAW
from expunge_controller.tables import members, requests

# An approximate erasure is measured against its own step, and drift is checked after each.
APPROXIMATE_SUBJECTS = 16
# The auditor refuses these before the holder hears of the change.
_BAD_RECORDS = (Reason.BAD_INPUT, Reason.TOO_LARGE, Reason.RECORDS_MISMATCH, Reason.NOT_ALLOWED)


class Changes:
    def __init__(self, party: Controller, lineage: Lineage, requests: Requests, orders: Orders) -> None:
        self._party, self._lineage, self._requests, self._orders = party, lineage, requests, orders
        self._joins = Joins(party, lineage)

    def erase_or_join(self, model: Model, cases: Sequence[Case]) -> bool:
        """Finish the open change to a trained model, or make the next one."""
        order = model.change or self._plan_erasure(model, cases) or self._joins.plan(model)
        if order is None:
            return False
        try:
            outcome = self._orders.carry_out(model, order, self._envelopes(order, cases))
        except ExpungeError as error:
            if order.action != Action.JOIN or error.reason not in _BAD_RECORDS:
                raise
            self._joins.abandon(model, order, error.message)
            return True
        with self._party.store.transaction() as tx:
            if not self._record(model, outcome):
                return True
            for pseudonym, finding in zip(order.pseudonyms, outcome.findings, strict=True):
                erased = {"present": False, "erased_version": outcome.version, "verdict": finding.verdict}
                values = erased if order.action == Action.ERASE else {"first_version": outcome.version}
                tx.update(members, values, model=model.name, pseudonym=pseudonym)
        return True

    def follow(self, model: Model, known: Mapping[str, Model]) -> bool:
        """Have a derived model catch up with its source."""
        source, root = known[model.spec.source], known[model.root]
        behind = model.state is ModelState.PENDING or model.row.version < root.row.version
        if not (behind and root.steady and source.steady and source.row.version == root.row.version):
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
        approximate = wire.unpack_kind(model.spec).guarantee is Guarantee.APPROXIMATE
        pseudonyms = pseudonyms[: APPROXIMATE_SUBJECTS if approximate else limits.CHANGE_SUBJECTS]
        if not pseudonyms:
            return None
        order = self._lineage.open_change(model, Action.ERASE, pseudonyms)
        served = [case.row.request_id for case in cases if case.pseudonym in pseudonyms]
        self._party.journal.record("change", model=model.name, change=order.change_id, requests=served)
        return order

    def _envelopes(self, order: Order, cases: Sequence[Case]) -> list[Envelope]:
        if order.action == Action.ERASE:
            suppliers = {case.pseudonym: case for case in cases if case.row.envelope}
            return [self._requests.envelope(suppliers[pseudonym]) for pseudonym in order.pseudonyms]
        with self._party.store.transaction() as tx:
            raw = RAW.get(tx, order.pseudonyms)
        return [
            seal_to_auditor(self._party, Opening.FromString(raw[p]), order.change_id)
            for p in order.pseudonyms
        ]

    def _record(self, model: Model, outcome: Outcome) -> bool:
        """Store what the audit found. Returns whether the model serves a new, verified version."""
        finding = outcome.findings[0]
        if finding.verdict == Verdict.FAILED:
            error = finding.relative_error if finding.HasField("relative_error") else None
            self._lineage.update(model.name, failure=finding.reason, relative_error=error)
            return False
        if finding.verdict == Verdict.RETIRED:
            with self._party.store.transaction() as tx:
                self._lineage.retire(model.name, "its drift budget is spent, or nobody is left in it")
                tx.drop_blobs(model.row.given)
                self._lineage.update(
                    model.name, state=ModelState.RETIRED, change=None, given=None, join_wanted=False
                )
            self._party.journal.record(
                "retired", model=model.name, reason=self._lineage.get(model.name).row.retirement
            )
            return False
        drift = finding.drift if finding.HasField("drift") else None
        self._lineage.update(
            model.name, state=ModelState.SERVING, change=None, version=outcome.version, drift=drift
        )
        self._party.journal.record("version", model=model.name, version=outcome.version, drift=drift)
        return True
