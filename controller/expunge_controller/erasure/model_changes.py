"""Changing a model, one order at a time: erase, join, retrain, follow its source, restore or retire."""

from collections.abc import Sequence

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Drifts
from expunge.protocol import wire
from expunge.runtime.clock import DAY
from expunge.v1 import Opening, Order, Outcome
from expunge.vocabulary import Action, Relation, Verdict
from expunge_controller.auditor_copies import keep_audit
from expunge_controller.erasure import envelopes
from expunge_controller.erasure.custodians import records_for_join
from expunge_controller.erasure.requests import MEMBER_IS_ASKING, TrackedRequest
from expunge_controller.incidents import record_lost_copy
from expunge_controller.models.cohorts import abandon_join, plan_join
from expunge_controller.models.lineage import Lineage, PutOff, TrackedModel
from expunge_controller.models.orders import Orders
from expunge_controller.models.retraining import NOT_RETRAINED, Retrainings
from expunge_controller.models.states import PENDING, ModelEvent
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import outdated
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import MemberRow

# An approximate erasure is measured against its own step, and drift is checked after each.
APPROXIMATE_SUBJECTS = 16
# The auditor refuses these before the holder hears of the change.
BAD_RECORDS = (Reason.BAD_INPUT, Reason.TOO_LARGE, Reason.RECORDS_MISMATCH, Reason.NOT_ALLOWED)
_BAD_ENVELOPES = (Reason.BAD_ENVELOPE, Reason.RECORDS_MISMATCH)
_USED_UP = "an erasure took it past its drift budget or move budget, or emptied it or one of its classes"
_MEMBERS = sa.select(MemberRow).filter_by(model=sa.bindparam("name"))
_AMONG = _MEMBERS.where(MemberRow.pseudonym.in_(sa.bindparam("among")))
_ASKING = _MEMBERS.with_only_columns(MemberRow.pseudonym).where(MemberRow.present, MEMBER_IS_ASKING)


class ModelChanges:
    """Plans each order, has it carried out, and records what its audit found.

    A method that returns a bool says whether it did anything. `admitted` is its members' admitted requests.
    """

    def __init__(
        self, party: ControllerParty, lineage: Lineage, orders: Orders, retrainings: Retrainings
    ) -> None:
        self._party, self._lineage, self._orders, self._retrainings = party, lineage, orders, retrainings

    def change(self, model: TrackedModel, admitted: Sequence[TrackedRequest], *, may_retrain: bool) -> bool:
        """Finish the open change to a trained model, or make the next: a retraining, an erasure or a join.

        Raises `PutOff` if that is a retraining, unless it `may_retrain`.
        """
        retrainings = self._retrainings
        if model.change and model.change.action == Action.REPLACE:
            retrainings.replace(model)
            return True
        forgets, wanted = model.forgets, retrainings.wanted(model)
        waiting = self._stuck if forgets else self._leaving
        if not (wanted and wanted.needed) and waiting(model, admitted) and retrainings.is_possible(model):
            retrainings.want(model.name)
            return True
        # While the operator's retraining waits for a party or for its turn, erasures go on beside it.
        first = wanted and not model.change and (wanted.needed or (may_retrain and not model.row.obstacle))
        if not first and forgets and self.erase_or_join(model, admitted):
            return True
        if wanted and not may_retrain:
            raise PutOff
        if wanted:
            retrainings.advance(model, wanted)
        return bool(wanted)

    def erase_or_join(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> bool:
        """Finish the open erasure or join, or make the next one. Erasures go before joins."""
        order = model.change or self._plan_erasure(model, admitted)
        if not (order := order or plan_join(self._party, self._lineage, model)):
            return False
        erasing = order.action == Action.ERASE
        outcome = self._erase(model, order) if erasing else self._join(model, order)
        with self._party.store.transaction() as tx:
            members = tx.scalars(_AMONG, {"name": model.name, "among": list(order.pseudonyms)}).all()
            if outcome is None or not self.record(model, outcome):
                return True
            verdicts = dict(zip(order.pseudonyms, (f.verdict for f in outcome.findings), strict=True))
            for row in members:
                if erasing:
                    row.present, row.erased_version = False, outcome.version
                    row.verdict = verdicts[row.pseudonym]
                else:
                    row.first_version = outcome.version
        return True

    def follow(self, model: TrackedModel) -> bool:
        """Have a derived model catch up with its source."""
        root, pending = self._lineage.get(model.root), model.status.stage is PENDING
        if not ((pending or model.row.version < root.row.version) and self._can_follow(model)):
            return False
        # An unfinished copy may have been taken from an earlier version.
        stale = not pending or (model.change and model.change.version < root.row.version)
        if stale and model.spec.relation == Relation.OTHER:
            self._lineage.retire(model.name, f"{root.name} has changed, and this model cannot be made again")
            return True
        if pending and not model.change and self._lineage.holds_ineligible(root):
            return False
        order = Order(change_id=f"follow-{root.row.version}", action=Action.FOLLOW, version=root.row.version)
        self._lineage.set_change(model.name, order)
        self.record(model, self._orders.carry_out(model, order))
        return True

    def restore(self, model: TrackedModel) -> bool:
        """Have a holder replace its damaged copy with the verified version, or make a derived model again."""
        root = self._lineage.get(model.root)
        if model.spec.relation == Relation.OTHER:
            if model.row.version < root.row.version:
                return self.follow(model)
            message = f"{model.spec.holder} has lost it, and it cannot be made again"
            raise ExpungeError(Reason.DAMAGED, message)
        if not model.trained and not self._can_follow(model):
            return False
        # A repeated id gets its first answer, so another version takes another id.
        change_id = f"{model.status.restore_id}-{root.row.version}"
        order = Order(change_id=change_id, action=Action.RESTORE, version=root.row.version)
        outcome = self._orders.carry_out(model, order)
        with self._party.store.transaction():
            # A trained model's open change goes on from the restored version.
            restored = self.record(model, outcome, change=model.row.change if model.trained else None)
            self._lineage.apply(model.name, ModelEvent.RESTORED)
            record_lost_copy(self._party, model.spec, blocking=not restored)
        return True

    def retire(self, model: TrackedModel) -> None:
        """Have the holder destroy the model."""
        self.record(model, self._orders.carry_out(model, Order(change_id="retire", action=Action.RETIRE)))

    def overdue(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> str:
        """Why a model must go, if a member's request falls due within a day and nothing can take them out."""
        if not self._stuck(model, admitted):
            return ""
        if not (model.fault or model.row.obstacle) and self._retrainings.is_possible(model):
            return ""
        lack = "its subject's records were not available" if model.forgets else "its subject was still in it"
        return f"a request fell due, and {lack}{_retraining_refusal(model)}"

    def _stuck(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> list[str]:
        """The members whose request falls due within a day, and whom only a retraining could take out."""
        last_day, wanted = self._party.clock.now() + DAY, self._retrainings.wanted(model)
        due = [request for request in admitted if request.row.due < last_day]
        in_place = due and model.forgets and not (wanted and wanted.needed)
        return self._leaving(
            model, [request for request in due if not (in_place and request.envelope_for(model.name))]
        )

    def _can_follow(self, model: TrackedModel) -> bool:
        """Whether a derived model's source is whole, and serves the trained model's latest version."""
        source, root = self._lineage.get(model.spec.source), self._lineage.get(model.root)
        whole = not (root.status.restore_id or source.status.restore_id)
        return whole and root.steady and source.steady and source.row.version == root.row.version

    def _plan_erasure(self, model: TrackedModel, admitted: Sequence[TrackedRequest]) -> Order | None:
        pseudonyms = self._leaving(
            model, [request for request in admitted if request.envelope_for(model.name)]
        )
        if not pseudonyms:
            return None
        approximate = isinstance(wire.unpack_kind(model.spec), Drifts)
        pseudonyms = pseudonyms[: APPROXIMATE_SUBJECTS if approximate else limits.CHANGE_SUBJECTS]
        keep_serving = approximate and self._retrainings.is_possible(model)
        order = self._lineage.open_change(model.name, Action.ERASE, pseudonyms, keep_serving=keep_serving)
        served = [
            r.row.request_id for r in admitted if r.row.pseudonym in pseudonyms and not r.row.correction
        ]
        self._party.journal.record("change", model=model.name, change=order.change_id, requests=served)
        return order

    def _leaving(self, model: TrackedModel, requests: Sequence[TrackedRequest]) -> list[str]:
        """The subjects of these requests who must leave the model, oldest request first."""
        wanted = dict.fromkeys(r.row.pseudonym for r in requests if model.spec.purpose in r.erasable)
        present = set(self._party.store.read(_ASKING, name=model.name) if wanted else ())
        return [pseudonym for pseudonym in wanted if pseudonym in present]

    def _erase(self, model: TrackedModel, order: Order) -> Outcome | None:
        """None if the change was given up: for a retraining, or because someone's records are damaged."""
        party, named = self._party, set(order.pseudonyms)
        with party.store.transaction() as tx:
            found = envelopes.of_admitted(party, named)
            whose = {envelope.pseudonym: envelope for envelope in found.values()}
            held = whose | outdated.envelopes(tx, model.name, named)
        if (whose := {p: envelope for p, envelope in held.items() if envelope}).keys() == named:
            try:
                return self._orders.carry_out(model, order, [whose[p] for p in order.pseudonyms])
            except ExpungeError as error:
                if error.reason is Reason.DRIFT_SPENT:
                    with party.store.transaction():
                        self._lineage.set_change(model.name, None)
                        self._retrainings.want(model.name)
                    return None
                if error.reason not in _BAD_ENVELOPES or not envelopes.discard_unusable(
                    party, found, model.name, named
                ):
                    raise
        return self.cancel(model, order)

    def cancel(self, model: TrackedModel, order: Order) -> Outcome | None:
        """Give the open change up. If the holder had carried it out, it is audited instead."""
        if (outcome := self._orders.cancel(model, order)).findings:
            return outcome
        self._lineage.set_change(model.name, None)
        return None

    def _join(self, model: TrackedModel, order: Order) -> Outcome | None:
        """None if the change was given up, because the model cannot take someone's records."""
        party = self._party
        with party.store.transaction() as tx:
            raw = RAW.get(tx, order.pseudonyms)
        found = {p: party.encrypt_to_auditor(Opening.FromString(raw[p]), order.change_id) for p in raw}
        found |= records_for_join(party, self._orders.sign(model, order), order)
        if len(found) < len(order.pseudonyms):
            if (outcome := self._orders.cancel(model, order)).findings:
                return outcome
            with party.store.transaction() as tx:
                sites = custodians_of(tx, set(order.pseudonyms) - found.keys()).values()
            names = " or ".join(sorted({site for own in sites for site in own}))
            lack = f"{names} is down, or has" if names else "the controller has"
            abandon_join(party, model.name, order, f"{lack} lost some of the records")
            return None
        try:
            return self._orders.carry_out(model, order, [found[p] for p in order.pseudonyms])
        except ExpungeError as error:
            if error.reason not in BAD_RECORDS:
                raise
            abandon_join(party, model.name, order, error.message)
            return None

    def record(self, model: TrackedModel, outcome: Outcome, change: bytes | None = None) -> bool:
        """Store what the audit found. Returns whether the model serves a new, verified version."""
        party, lineage, finding = self._party, self._lineage, outcome.findings[0]
        with party.store.transaction() as tx:
            if outcome.HasField("audit"):
                keep_audit(tx, outcome.audit)
            if finding.verdict == Verdict.FAILED:
                error = finding.relative_error if finding.HasField("relative_error") else None
                lineage.fail(model, finding.reason, error)
                return False
            if finding.verdict == Verdict.RETIRED:
                lineage.retire(model.name, _USED_UP + _retraining_refusal(model))
                status = lineage.get(model.name).status
                row = lineage.apply(model.name, ModelEvent.DESTROYED)
                tx.drop_blobs(row.given)
                row.change, row.given, row.join_wanted = None, None, False
                if status.restore_id:
                    record_lost_copy(party, model.spec, blocking=False)
                party.journal.record("retired", model=model.name, reason=status.retirement)
                return False
            row = lineage.apply(model.name, ModelEvent.AUDIT_PASSED)
            row.change, row.version = change, outcome.version
            row.drift = finding.drift if finding.HasField("drift") else None
            party.journal.record("version", model=model.name, version=row.version, drift=row.drift)
            return True


def _retraining_refusal(model: TrackedModel) -> str:
    return f"; {model.row.refusal}" if model.row.refusal.startswith(NOT_RETRAINED) else ""
