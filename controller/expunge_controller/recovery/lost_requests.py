"""Taking back from the auditor the certified and waiting requests that a restore of the controller lost."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence import certificates, dsse
from expunge.evidence.commitments import subject_tag
from expunge.evidence.signing import peek
from expunge.runtime.storage.store import Transaction
from expunge.vocabulary import Ground
from expunge_controller.erasure.closing import Closing
from expunge_controller.erasure.requests import Requests
from expunge_controller.party import ControllerParty
from expunge_controller.recovery.lost_records import ciphertext_of
from expunge_controller.subjects import holds
from expunge_controller.subjects.eligibility import eligible, enrolled, in_force
from expunge_controller.tables import CLEARED, CLOSED, BasisRow, HoldRow, RequestRow, SubjectRow


class LostRequests:
    """Records them again, within one transaction."""

    def __init__(self, party: ControllerParty, tx: Transaction, requests: Requests, closing: Closing) -> None:
        self._party, self._tx, self._requests, self._closing = party, tx, requests, closing

    def take_certificate(self, text: str, likely: list[str]) -> bool:
        """Do the controller's own part of a certified erasure again. Returns whether it had been lost."""
        tx, envelope = self._tx, dsse.Envelope.model_validate_json(text)
        erasure, tag = certificates.predicate_in(envelope), certificates.tag_of(envelope)
        if not isinstance(erasure, pb.Erasure):
            return False
        request_id, retained = erasure.request_id, {r.purpose: r.bases for r in erasure.retained}
        if (known := tx.get(RequestRow, request_id)) and known.phase in (CLEARED, CLOSED):
            return False
        if not known:
            # A certificate does not name its subject, so each pseudonym is tried.
            matches = (p for p in self._pseudonyms(likely) if subject_tag(request_id, p) == tag)
            if not (pseudonym := next(matches, None)):
                return True
            asked = pb.ErasureRequest(request_id=request_id, pseudonym=pseudonym, ground=erasure.ground)
            asked.purposes.extend(erasure.purposes)
            self._requests.start_as_controller(asked)
        (request,) = self._requests.with_ids([request_id])
        bases = tx.scalars(sa.select(BasisRow).filter_by(pseudonym=request.row.pseudonym, erased=False))
        rows = [row for row in bases if not erasure.purposes or row.purpose in erasure.purposes]
        for row in rows:
            if row.ended is None and row.basis not in retained.get(row.purpose, ()):
                row.ended = erasure.received.seconds
        report = request.report
        report.started_by = erasure.started_by
        report.purposes[:] = sorted({row.purpose for row in rows} - retained.keys())
        report.received.CopyFrom(erasure.received)
        report.ClearField("retained")
        report.retained.extend(erasure.retained)
        signed_for = bool(peek(erasure.destruction, pb.Destruction).custodians)
        self._closing.clear(tx, [request], signed_for=signed_for)
        return True

    def take_request(self, kept: pb.KeptRequest) -> bool:
        """Take a waiting request in again, with its deadline and holds. Returns whether it had been lost."""
        tx, request = self._tx, peek(kept.request, pb.ErasureRequest)
        if not (subject := tx.get(SubjectRow, request.pseudonym)):
            return False
        for hold in map(pb.Hold.FromString, kept.holds):
            if not tx.get(HoldRow, hold.hold_id):
                hold.reason = holds.LOST_REASON
                with suppress(ExpungeError):
                    holds.place(self._party, hold)
        if tx.get(RequestRow, request.request_id):
            return False
        subject.restricted |= kept.restricted
        with suppress(ExpungeError):
            ciphertext = ciphertext_of(self._party, request.request_id)
            self._requests.receive(kept.request, ciphertext, received=kept.received.seconds)
            return True
        return False

    def finish_erasures(self, purpose: str, leaving: Iterable[str]) -> None:
        """Start a request for each who was being erased when theirs was lost, or they could be trained on."""
        live, ground = enrolled(purpose).where(in_force(self._party.clock.now())), Ground.NO_LONGER_NECESSARY
        reports = sa.select(RequestRow.report).where(
            RequestRow.phase.not_in([CLEARED, CLOSED]), ~RequestRow.correction
        )
        for pseudonym in (p for p in leaving if self._tx.scalars(live.filter_by(pseudonym=p)).first()):
            asked = map(pb.Request.FromString, self._tx.scalars(reports.filter_by(pseudonym=pseudonym)).all())
            if not any(not report.purposes or purpose in report.purposes for report in asked):
                request = pb.ErasureRequest(pseudonym=pseudonym, ground=ground, purposes=[purpose])
                self._requests.start_as_controller(request)

    def restrict(self, left_out: Iterable[tuple[str, str]]) -> int:
        """Keep out of training each who has no request. They may have been restricted. Returns how many."""
        count, now = 0, self._party.clock.now()
        for pseudonym, purpose in left_out:
            if self._tx.scalars(eligible(purpose, now).where(SubjectRow.pseudonym == pseudonym)).first():
                self._tx.get_one(SubjectRow, pseudonym).restricted, count = True, count + 1
        return count

    def _pseudonyms(self, likely: list[str]) -> Iterator[str]:
        yield from likely
        yield from self._tx.scalars(sa.select(SubjectRow.pseudonym)).all()
