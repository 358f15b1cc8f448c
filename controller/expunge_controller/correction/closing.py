"""Ending a correction: once no model holds the old records, destroy the rest, and sign for that."""

from collections.abc import Mapping, Sequence

from expunge.runtime.clock import DAY, day_of
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Destruction
from expunge.vocabulary import RequestState
from expunge_controller import notices
from expunge_controller.correction.model_changes import obstacle_to
from expunge_controller.erasure.closing import Closing
from expunge_controller.erasure.requests import UNDER_WAY, Requests, TrackedRequest
from expunge_controller.incidents import record_incident
from expunge_controller.models.lineage import Lineage, TrackedModel
from expunge_controller.models.retraining import Retrainings
from expunge_controller.models.states import PENDING, RETIRED
from expunge_controller.party import ControllerParty
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.tables import ADMITTED, CLEARED, RECEIVED, UNCONFIRMED, MemberRow, RequestRow

# So long before its deadline, a correction that still waits is listed among the troubles.
WARNING_DAYS = 7


class CorrectionClosing:
    """Takes corrections from admitted to cleared. `Closing.certify` then closes them as it does erasures."""

    def __init__(
        self,
        party: ControllerParty,
        lineage: Lineage,
        requests: Requests,
        closing: Closing,
        retrainings: Retrainings,
    ) -> None:
        self._party, self._lineage, self._requests = party, lineage, requests
        self._closing, self._retrainings = closing, retrainings

    def review(self) -> bool:
        """Report what each admitted correction waits for, and clear those that wait for nothing."""
        ready = []
        with self._party.store.transaction() as tx:
            admitted = self._requests.in_phase(ADMITTED, corrections=True)
            whose = [request.row.pseudonym for request in admitted]
            members, unasked = tx.by_pseudonym(MemberRow, whose), custodians_of(tx, whose, UNCONFIRMED)
            for request in admitted:
                state, reason = self._progress(request, {m.model: m for m in members[request.row.pseudonym]})
                if state is RequestState.RECTIFIED and (sites := unasked[request.row.pseudonym]):
                    state, reason = RequestState.WAITING, f"{' and '.join(sites)} must first say what it has"
                if state is RequestState.RECTIFIED:
                    ready.append(request)
                else:
                    self._requests.update(request, state, reason)
                    self._warn(request)
            for request in self._requests.in_phase(RECEIVED, corrections=True):
                self._warn(request)
            if ready:
                self._party.store.destroy_unlisted()
                self.clear(tx, ready)
        return bool(ready)

    def clear(self, tx: Transaction, requests: Sequence[TrackedRequest]) -> None:
        """Destroy each envelope, tell the recipients, and sign. The statement names the custodians."""
        whose = [request.row.pseudonym for request in requests]
        sites = custodians_of(tx, whose)
        self._closing.destroy_old_records(tx)
        notices.post(tx, self._lineage, RequestState.RECTIFIED, [(pseudonym, ()) for pseudonym in whose])
        for request in requests:
            row = tx.get_one(RequestRow, request.row.request_id)
            tx.drop_blobs(row.envelope)
            statement = Destruction(
                scope=row.request_id, destroyed=["envelope", "the records before the correction"]
            )
            statement.custodians.extend(sites[row.pseudonym])
            row.phase, row.envelope = CLEARED, None
            row.destruction = self._party.signer.sign(statement).SerializeToString()
            self._requests.update(request, RequestState.WAITING, UNDER_WAY)

    def _progress(
        self, request: TrackedRequest, members: Mapping[str, MemberRow]
    ) -> tuple[RequestState, str]:
        """Fill in any failed findings, and return the state and reason. `RECTIFIED` means ready to clear."""
        known, failures, waits = self._closing.models(), [], []
        request.report.ClearField("findings")
        for model in (model for model in known.values() if model.root in members):
            if _is_current(request, model, known[model.root]):
                continue
            where = f"{model.name} at {model.spec.holder}"
            named = model.change is not None and request.row.pseudonym in model.change.pseudonyms
            if model.fault and (named or model.status.lapse or model.row.retraining or not model.trained):
                failures.append(self._closing.blame(request, model))
            elif model.fault:
                waits.append(f"{where} failed an earlier audit, and must be repaired or retired")
            elif model.row.obstacle:
                waits.append(f"{where} waits, because {model.row.obstacle}")
            else:
                possible = model.trained and self._retrainings.is_possible(model)
                why = "" if model.status.ending else obstacle_to(request, model, retrainable=possible)
                waits.append(why and f"{where} still holds the old records: {why}")
        if failures:
            return RequestState.FAILED, "; ".join(failures)
        if waits:
            return RequestState.WAITING, "; ".join(filter(None, waits)) or UNDER_WAY
        return RequestState.RECTIFIED, ""

    def _warn(self, request: TrackedRequest) -> None:
        row = request.row
        if (
            request.report.state != RequestState.REFUSED
            and row.due < self._party.clock.now() + WARNING_DAYS * DAY
        ):
            text = f"correction {row.request_id} falls due on {day_of(row.due)}, and is not carried out"
            record_incident(self._party, f"{text}, so the old records are still in use")


def _is_current(request: TrackedRequest, model: TrackedModel, root: TrackedModel) -> bool:
    """Whether a model that the subject is or was in is known to hold none of their old records."""
    if model.status.lapse:
        return False
    if model.status.stage is RETIRED or (
        model.status.stage is PENDING and not (model.trained or model.change)
    ):
        return True
    stale = root.name in request.outdated or root.status.stage is RETIRED
    return model.status.audited and not stale and model.row.version >= root.row.version
