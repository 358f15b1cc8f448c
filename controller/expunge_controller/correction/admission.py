"""Admitting a correction: in one transaction, its records become the subject's enrolled ones."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence import escrow
from expunge.evidence.signing import peek
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import RequestState
from expunge_controller.correction import submission
from expunge_controller.erasure import envelopes
from expunge_controller.erasure.closing import kept_by_law
from expunge_controller.erasure.requests import ERASED_FIRST, UNDER_WAY, Requests, TrackedRequest
from expunge_controller.models.budget import charge_new_report
from expunge_controller.models.lineage import Lineage
from expunge_controller.models.states import RETIRED, SEALING, SERVING
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.subjects import custody, outdated
from expunge_controller.subjects.record_store import ESCROW, RAW, STAGED
from expunge_controller.tables import ADMITTED, RECEIVED, MemberRow, RequestRow


class CorrectionAdmission:
    """Each subject's corrections are admitted in their order, and one in a pass."""

    def __init__(self, party: ControllerParty, lineage: Lineage, requests: Requests) -> None:
        self._party, self._lineage, self._requests = party, lineage, requests

    def admit(self) -> bool:
        """Admit, refuse or put off each received correction. Returns whether any is no longer received."""
        done, seen = False, set[str]()
        for request in self._requests.in_phase(RECEIVED, corrections=True):
            if request.row.pseudonym in seen:
                continue
            seen.add(request.row.pseudonym)
            try:
                # No model may take the subject's records between the look at `_busy` and their change.
                with self._lineage.choosing:
                    done |= self._admit(request)
            except ExpungeError as error:
                self._requests.update(request, RequestState.WAITING, error.message)
        return done

    def enrol(
        self, tx: Transaction, request_id: str, made: pb.CorrectionSubmission | None, old: pb.Envelope | None
    ) -> None:
        """Make a correction's commitment the enrolled one, and destroy the old raw records and escrow.

        `made` has the new records, unless a restore has lost them. `old` is kept for each model that has it.
        """
        party, (request,) = self._party, self._requests.with_ids([request_id])
        row, asked = request.row, peek(pb.Signed.FromString(request.row.signed), pb.Correction)
        subject, pseudonym = subject_row(tx, row.pseudonym), row.pseudonym
        subject.commitment = asked.commitment
        outdated.mark(tx, old, pseudonym, asked.replaces, asked.commitment)
        charge_new_report(tx, self._lineage.all().values(), pseudonym)
        raw_held, escrow_held = (bool(store.having(tx, [pseudonym])) for store in (RAW, ESCROW))
        for store in (RAW, ESCROW, STAGED):
            store.remove(tx, [pseudonym])
        escrowed = []
        if made and made.parts:
            custody.replace_parts(tx, pseudonym, parts := submission.parts_in(party, made, asked))
            escrowed = custody.escrow_of(parts) if all(part.escrow for part in parts.values()) else []
        elif made:
            RAW.put(tx, {pseudonym: made.opening.SerializeToString()} if raw_held else {})
            if escrow_held or party.config.escrow:
                escrowed = [party.escrow(made.opening, max(subject.sequence, 1))]
        if escrowed:
            ESCROW.put(tx, {pseudonym: escrow.envelope_of(pseudonym, escrowed).SerializeToString()})
        tx.drop_blobs(row.submission)
        row.phase, row.submission = ADMITTED, None
        # Every admitted request's envelope opens the enrolled commitment.
        new = submission.new_envelope(party, made, asked).SerializeToString() if made else None
        for each in tx.scalars(sa.select(RequestRow).filter_by(pseudonym=pseudonym, phase=ADMITTED)):
            tx.drop_blobs(each.envelope)
            each.envelope = tx.put_blob(new) if new else None
        self._requests.update(request, RequestState.WAITING, UNDER_WAY)

    def submitted(self, tx: Transaction, row: RequestRow) -> pb.CorrectionSubmission | None:
        """The new records of a received correction, or None if they are damaged."""
        data = row.submission and tx.find_blob(row.submission)
        return pb.CorrectionSubmission.FromString(data) if data else None

    def old_records(self, tx: Transaction, row: RequestRow) -> Iterator[pb.Envelope]:
        """Whatever may open the subject's enrolled commitment, the surest first."""
        pseudonym = row.pseudonym
        for raw in RAW.get(tx, [pseudonym]).values():
            yield self._party.encrypt_to_auditor(pb.Opening.FromString(raw), row.request_id)
        admitted = sa.select(RequestRow.envelope).filter_by(pseudonym=pseudonym, phase=ADMITTED)
        stored = [
            *map(tx.find_blob, filter(None, tx.scalars(admitted))),
            ESCROW.get(tx, [pseudonym]).get(pseudonym),
        ]
        stored += [tx.find_blob(row.envelope)] if row.envelope else []
        yield from (pb.Envelope.FromString(data) for data in stored if data)

    def _admit(self, request: TrackedRequest) -> bool:
        party, row = self._party, request.row
        asked = peek(signed := pb.Signed.FromString(row.signed), pb.Correction)
        with party.store.transaction() as tx:
            enrolled, made = subject_row(tx, row.pseudonym).commitment, self.submitted(tx, row)
            if enrolled != asked.replaces:
                return self._refuse(row, "an earlier correction was refused" if enrolled else ERASED_FIRST)
            if made is None:
                return self._refuse(row, "the controller's copy of the records is damaged; ask again")
            if why := kept_by_law(request, request.holds, "correction"):
                self._requests.update(request, RequestState.REFUSED, why)
                return False
            if why := _busy(tx, self._lineage, row.pseudonym):
                self._requests.update(request, RequestState.WAITING, why)
                return False
            candidates = list(self.old_records(tx, row))
        new = submission.new_envelope(party, made, asked)
        *opened, corrected = envelopes.commitments(party, [*candidates, new])
        if corrected != asked.commitment:
            return self._refuse(row, "what the custodians supplied is not what they committed to")
        old = next((each for each, found in zip(candidates, opened, strict=True) if found == enrolled), None)
        # The auditor hears of it first, so that no restore of the controller can undo it.
        kept = pb.KeptRequests(requests=[pb.KeptRequest(request=signed, received=request.report.received)])
        party.peers.auditor.call(lambda stub: stub.KeepRequests, kept)
        with party.store.transaction() as tx:
            party.store.destroy_unlisted()
            self.enrol(tx, row.request_id, made, old)
        return True

    def _refuse(self, row: RequestRow, reason: str) -> bool:
        self._requests.refuse(row.request_id, reason)
        return True


def _busy(tx: Transaction, lineage: Lineage, pseudonym: str) -> str:
    """Why the subject's commitment must stay as it is just now, if it must."""
    names: Iterable[str] = tx.scalars(sa.select(MemberRow.model).filter_by(pseudonym=pseudonym, present=True))
    for model in (model for model in map(lineage.get, names) if model.status.stage is not RETIRED):
        if model.name in lineage.in_training:
            return f"{model.lineage} is being trained, and must be in service first"
        if model.status.stage is SEALING or (model.spec.replaces and model.status.stage is SERVING):
            return f"{model.lineage} has just been trained, and must be in service first"
        if model.change and pseudonym in model.change.pseudonyms and not model.status.ending:
            return f"an earlier change to {model.name} must end first{model.fault and f' ({model.fault})'}"
    return ""
