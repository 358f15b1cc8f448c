"""Taking back from the auditor the certified and waiting requests that a restore of the controller lost."""

import itertools
from collections.abc import Iterable
from contextlib import suppress

import sqlalchemy as sa

from expunge.errors import ExpungeError
from expunge.evidence import certificates, dsse
from expunge.evidence.commitments import subject_tag
from expunge.evidence.signing import peek
from expunge.runtime.storage.store import Transaction
from expunge.v1 import controller_pb2 as pb
from expunge.v1.recovery_pb2 import KeptRequest, ModelHistory
from expunge.v1.statements_pb2 import Erasure, ErasureRequest
from expunge.vocabulary import Ground
from expunge_controller import tables
from expunge_controller.closing import Closing
from expunge_controller.consent import Controller, in_force
from expunge_controller.holds import LOST_REASON, Holds
from expunge_controller.requests import ADMITTED, CLEARED, CLOSED, RECEIVED, Requests
from expunge_controller.salvage import Salvage
from expunge_controller.tables import bases, subjects


class LostRequests:
    def __init__(
        self, party: Controller, requests: Requests, holds: Holds, closing: Closing, salvage: Salvage
    ) -> None:
        self._party, self._requests, self._holds = party, requests, holds
        self._closing, self._salvage = closing, salvage

    def take_certificate(self, tx: Transaction, text: str, likely: list[str]) -> bool:
        """Do the controller's own part of a certified erasure again. Returns whether it had been lost."""
        envelope = dsse.Envelope.model_validate_json(text)
        erasure = certificates.erasure_in(envelope)
        if row := tx.row(tables.requests, request_id=erasure.request_id):
            if row.phase in (CLEARED, CLOSED):
                return False
        elif pseudonym := _subject_of(tx, envelope, erasure, likely):
            self._requests.order(
                ErasureRequest(
                    request_id=erasure.request_id,
                    pseudonym=pseudonym,
                    ground=erasure.ground,
                    purposes=erasure.purposes,
                )
            )
        else:
            return True
        case, retained = (
            self._requests.case(erasure.request_id),
            {r.purpose: r.bases for r in erasure.retained},
        )
        rows = tx.rows(bases, pseudonym=case.pseudonym, erased=False)
        rows = [row for row in rows if row.purpose in (erasure.purposes or [row.purpose])]
        for row in rows:
            if row.ended is None and row.basis not in retained.get(row.purpose, ()):
                which = {"pseudonym": row.pseudonym, "purpose": row.purpose, "basis": row.basis}
                tx.update(bases, {"ended": erasure.received.seconds}, **which)
        report = case.report
        report.started_by, report.purposes[:] = (
            erasure.started_by,
            sorted({r.purpose for r in rows} - {*retained}),
        )
        report.received.CopyFrom(erasure.received)
        report.ClearField("retained")
        report.retained.extend(erasure.retained)
        self._closing.clear(case)
        return True

    def take_request(self, tx: Transaction, kept: KeptRequest) -> bool:
        """Take a waiting request in again, with its deadline and holds. Returns whether it had been lost."""
        request = peek(kept.request, ErasureRequest)
        if not tx.row(subjects, pseudonym=request.pseudonym):
            return False
        for hold in map(pb.Hold.FromString, kept.holds):
            if not tx.row(tables.holds, hold_id=hold.hold_id):
                hold.reason = LOST_REASON
                with suppress(ExpungeError):
                    self._holds.place(hold)
        if tx.row(tables.requests, request_id=request.request_id):
            return False
        if kept.restricted:
            tx.update(subjects, {"restricted": True}, pseudonym=request.pseudonym)
        try:
            self._requests.submit(
                kept.request, self._salvage.ciphertext_of(request), received=kept.received.seconds
            )
        except ExpungeError:
            return False
        return True

    def finish_erasures(self, tx: Transaction, model: ModelHistory, leaving: Iterable[str]) -> None:
        """Someone who was being erased when their request was lost must not be trained on again."""
        purpose, now = model.spec.purpose, self._party.clock.now()
        for pseudonym in leaving:
            live = tx.first(
                bases.select().filter_by(pseudonym=pseudonym, purpose=purpose).where(in_force(now))
            )
            asked = (
                pb.Request.FromString(row.report).purposes
                for row in tx.rows(tables.requests, pseudonym=pseudonym, phase=[RECEIVED, ADMITTED])
            )
            if live and not any(purpose in (purposes or [purpose]) for purposes in asked):
                ground = Ground.NO_LONGER_NECESSARY
                self._requests.order(ErasureRequest(pseudonym=pseudonym, ground=ground, purposes=[purpose]))


def _subject_of(tx: Transaction, envelope: dsse.Envelope, erasure: Erasure, likely: list[str]) -> str | None:
    """A certificate does not name its subject, so each pseudonym is tried. None if none is theirs."""
    tag = certificates.tag_of(envelope)

    def everyone() -> Iterable[str]:
        yield from tx.values(sa.select(subjects.c.pseudonym))

    return next(
        (p for p in itertools.chain(likely, everyone()) if subject_tag(erasure.request_id, p) == tag), None
    )
