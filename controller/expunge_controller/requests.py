"""The record of erasure requests: taking them in, their deadlines, and what is said of them."""

import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import verify_request
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.runtime.clock import day_of
from expunge.v1 import controller_pb2 as pb
from expunge.v1.data_pb2 import Envelope
from expunge.v1.statements_pb2 import ErasureRequest, Signed
from expunge.vocabulary import RequestState, Role
from expunge_controller import law
from expunge_controller.consent import Controller, purpose_named, subject_row
from expunge_controller.holds import Holds
from expunge_controller.tables import requests

RECEIVED, ADMITTED, CLEARED, CLOSED = "received", "admitted", "cleared", "closed"
PAGE = 200
UNDER_WAY = "the request is being carried out"
_LAST = sa.select(sa.func.max(requests.c.position))


@dataclass(frozen=True)
class Case:
    """A request that is being worked on."""

    row: Any
    report: pb.Request
    holds: list[pb.Hold]
    restricted: bool = False
    """Whether the controller started it for a restricted subject, whose data must be kept (Art. 18(2))."""

    @property
    def pseudonym(self) -> str:
        return str(self.row.pseudonym)

    @property
    def signed(self) -> Signed:
        return Signed.FromString(self.row.signed)

    @property
    def blocking(self) -> list[pb.Hold]:
        return [
            hold
            for hold in self.holds
            if set(hold.purposes or self.report.purposes) & set(self.report.purposes)
        ]

    @property
    def free(self) -> set[str]:
        """The purposes to erase that no hold or restriction covers."""
        scope = set() if self.restricted else set(self.report.purposes)
        return scope.difference(*(hold.purposes or scope for hold in self.holds))


@cache
def _in_phase(phase: str, limit: int | None) -> sa.Executable:
    return requests.select().filter_by(phase=phase).order_by(requests.c.position).limit(limit)


class Requests:
    def __init__(self, party: Controller, holds: Holds) -> None:
        self._party, self._holds = party, holds
        self._changed = threading.Condition()
        self._changes = 0

    def submit(self, signed: Signed, ciphertext: bytes = b"", *, received: int | None = None) -> str:
        """Take a request in durably. It takes effect once its records have been checked."""
        party, now = self._party, received or self._party.clock.now()
        request = verify_request(signed, party.keyring)
        if len(ciphertext) > limits.ENVELOPE_BYTES:
            raise InputError("the envelope is larger than any subject's records", Reason.TOO_LARGE)
        if len(set(request.purposes)) < len(request.purposes):
            raise InputError("a request names each purpose only once")
        for name in request.purposes:
            purpose_named(party, name)
        with party.store.transaction() as tx:
            if known := tx.row(requests, request_id=request.request_id):
                if peek(Signed.FromString(known.signed), ErasureRequest) != request:
                    raise ExpungeError(Reason.ALREADY_EXISTS, "this id belongs to a different request")
                return request.request_id
            subject_row(tx, request.pseudonym)
            envelope = Envelope(
                pseudonym=request.pseudonym, context=request.request_id, ciphertext=ciphertext
            )
            report = pb.Request(
                request_id=request.request_id,
                pseudonym=request.pseudonym,
                state=RequestState.WAITING,
                reason=UNDER_WAY,
                ground=request.ground,
                started_by=Role.CONTROLLER if signed.signer else Role.SUBJECT,
                purposes=request.purposes,
                received=wire.pack_time(now),
            )
            row = {
                "request_id": request.request_id,
                "position": (tx.value(_LAST) or 0) + 1,
                "pseudonym": request.pseudonym,
                "signed": signed.SerializeToString(),
                "phase": RECEIVED,
                "envelope": tx.put_blob(envelope.SerializeToString()) if ciphertext else None,
                "due": law.due(now),
                "report": report.SerializeToString(),
            }
            tx.insert(requests, row)
        self._journal(report)
        return request.request_id

    def order(self, request: ErasureRequest) -> str:
        """An erasure that the controller starts itself."""
        request.request_id, request.public_key = request.request_id or secrets.token_hex(16), b""
        return self.submit(self._party.signer.sign(request))

    def extend(self, request_id: str, cause: str) -> None:
        """Art. 12(3): once, by two months, and the subject must be told within the first."""
        if cause not in law.EXTENSION_CAUSES:
            raise InputError(f"a deadline is extended for {' or '.join(law.EXTENSION_CAUSES)}")
        with self._party.store.transaction() as tx:
            row = self._row(request_id)
            if row.extended:
                return
            if row.phase == CLOSED:
                raise ExpungeError(Reason.WRONG_STATE, "the request has been answered")
            if self._party.clock.now() > row.due:
                raise ExpungeError(Reason.WRONG_STATE, f"an extension had to be given by {day_of(row.due)}")
            # All of the subject's open requests, or another's deadline would still retire the models.
            others = requests.select().filter_by(pseudonym=row.pseudonym, extended="")
            for other in tx.all(
                others.where(requests.c.phase != CLOSED, requests.c.due >= self._party.clock.now())
            ):
                due = law.due(pb.Request.FromString(other.report).received.seconds, extended=True)
                tx.update(requests, {"due": due, "extended": cause}, request_id=other.request_id)

    def cases(self, phase: str, *, limit: int | None = None) -> list[Case]:
        """Oldest first."""
        with self._party.store.transaction() as tx:
            return self._cases(tx.all(_in_phase(phase, limit)))

    def closed(self, request_ids: Sequence[str]) -> list[Case]:
        with self._party.store.transaction() as tx:
            rows = tx.rows(requests, request_id=list(request_ids))
            return self._cases([row for row in rows if row.phase == CLOSED])

    def admitted(self, pseudonym: str) -> list[Any]:
        """A subject's rows. Asked for the phase too, SQLite would go through everyone's."""
        with self._party.store.transaction() as tx:
            return [row for row in tx.rows(requests, pseudonym=pseudonym) if row.phase == ADMITTED]

    def _cases(self, rows: Sequence[Any]) -> list[Case]:
        if not rows:
            return []
        holds = [hold for hold in self._holds.all() if not hold.ended]
        reports = [pb.Request.FromString(row.report) for row in rows]
        with self._party.store.transaction() as tx:
            restricted = {
                report.request_id
                for report in reports
                if report.started_by == Role.CONTROLLER and subject_row(tx, report.pseudonym).restricted
            }
        return [
            Case(
                row, report, [h for h in holds if h.pseudonym == row.pseudonym], row.request_id in restricted
            )
            for row, report in zip(rows, reports, strict=True)
        ]

    def case(self, request_id: str) -> Case:
        return self._cases([self._row(request_id)])[0]

    def update(self, case: Case, state: RequestState, reason: str, **columns: object) -> None:
        """Store the case's report, as its caller has changed it, with this state."""
        case.report.state, case.report.reason = state, reason
        report = case.report.SerializeToString()
        if report == case.row.report and not columns:
            return
        with self._party.store.transaction() as tx:
            if columns.get("envelope", case.row.envelope) != case.row.envelope:
                tx.drop_blobs(case.row.envelope)
            tx.update(requests, {"report": report, **columns}, request_id=case.row.request_id)
        if reason != UNDER_WAY:
            self._journal(case.report)
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def view(self, request_id: str, wait: float = 0) -> pb.Request:
        """A request's state, after waiting at most so many seconds for it to end."""
        deadline = time.monotonic() + wait
        while True:
            seen = self._changes
            view = self._view(self._row(request_id))
            if view.state != RequestState.WAITING or time.monotonic() >= deadline:
                return view
            with self._changed:
                if self._changes == seen:
                    self._changed.wait(deadline - time.monotonic())

    def page(self, start: int) -> pb.Requests:
        query = (
            requests.select()
            .where(requests.c.position >= min(start, 2**31 - 1))
            .order_by(requests.c.position)
        )
        with self._party.store.transaction() as tx:
            rows = tx.all(query.limit(PAGE + 1))
        page = pb.Requests(
            requests=map(self._view, rows[:PAGE]), next=rows[PAGE].position if rows[PAGE:] else 0
        )
        for request in page.requests:
            request.ClearField("certificate")
        return page

    def _row(self, request_id: str) -> Any:
        with self._party.store.transaction() as tx:
            if row := tx.row(requests, request_id=request_id):
                return row
        raise ExpungeError(Reason.NOT_FOUND, "there is no such request")

    def _view(self, row: Any) -> pb.Request:
        view = pb.Request.FromString(row.report)
        view.due.seconds, view.extended = row.due, row.extended
        view.overdue = (
            view.state in (RequestState.WAITING, RequestState.FAILED) and self._party.clock.now() > row.due
        )
        if view.state == RequestState.REFUSED and row.phase == ADMITTED:
            (case,) = self._cases([row])
            view.reason += "".join(f" Reason: {hold.reason}" for hold in case.blocking)
        return view

    def _journal(self, report: pb.Request) -> None:
        verdicts = [(finding.model, finding.processor, finding.verdict) for finding in report.findings]
        facts = {"request": report.request_id, "ground": report.ground, "started_by": report.started_by}
        self._party.journal.record(
            "request", **facts, state=report.state, reason=report.reason, verdicts=verdicts
        )
