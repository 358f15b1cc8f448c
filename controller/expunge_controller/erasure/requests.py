"""Storing a request for an erasure or a correction, with its deadline and its report."""

import secrets
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import verify_request
from expunge.evidence.signing import peek
from expunge.protocol import wire
from expunge.runtime.clock import day_of
from expunge.runtime.storage.rows import clamp_position
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Correction, Envelope, ErasureRequest, Signed
from expunge.v1 import controller_pb2 as pb
from expunge.vocabulary import RequestState, Role
from expunge_controller import law
from expunge_controller.party import ControllerParty, subject_row
from expunge_controller.subjects import custody, holds
from expunge_controller.table_cache import TableCache
from expunge_controller.tables import (
    ADMITTED,
    CLEARED,
    CLOSED,
    RECEIVED,
    BasisRow,
    MemberRow,
    OutdatedRow,
    PartRow,
    RequestRow,
    SubjectRow,
)

PAGE = 200
UNDER_WAY = "the request is being carried out"
ERASED_FIRST = "the subject was erased before the correction was finished"
MEMBER_IS_ASKING = MemberRow.pseudonym.in_(sa.select(RequestRow.pseudonym).filter_by(phase=ADMITTED))
_LAST = sa.select(sa.func.max(RequestRow.position))
_RESTRICTED = sa.exists().where(SubjectRow.pseudonym == RequestRow.pseudonym, SubjectRow.restricted)
_OUTDATED = sa.exists().where(OutdatedRow.pseudonym == RequestRow.pseudonym)
_AT_SITES = sa.exists().where(PartRow.pseudonym == RequestRow.pseudonym, custody.LIVE)
_HELD = RequestRow.pseudonym.in_(holds.HELD)
_TRACKED = sa.select(RequestRow, _RESTRICTED, _OUTDATED, _AT_SITES, _HELD).order_by("position")
_MEMBER = sa.exists().where(MemberRow.pseudonym == RequestRow.pseudonym, MemberRow.present)
_ADMITTED = RequestRow.phase == ADMITTED
_OF_MEMBERS = _TRACKED.where(_ADMITTED, _MEMBER.where(MemberRow.model == sa.bindparam("model")))
_WITHDRAWN = sa.exists().where(
    BasisRow.pseudonym == RequestRow.pseudonym,
    BasisRow.purpose.in_(sa.bindparam("purposes")),
    BasisRow.ended.is_not(None) & ~BasisRow.erased,
)
_OUTSIDE = (
    sa.select(RequestRow.position)
    .where(_ADMITTED, ~_MEMBER.where(MemberRow.model.in_(sa.bindparam("models"))) | ~_WITHDRAWN)
    .limit(1)
)
_BY_MODEL = (
    sa.select(
        MemberRow.model, sa.func.max(RequestRow.position), sa.func.count(), sa.func.count(RequestRow.envelope)
    )
    .join(RequestRow, RequestRow.pseudonym == MemberRow.pseudonym)
    .where(_ADMITTED, MemberRow.present, RequestRow.position > sa.bindparam("after"))
    .group_by(MemberRow.model)
)
_IN_PHASE = _TRACKED.where(
    RequestRow.phase == sa.bindparam("phase"), RequestRow.correction.in_(sa.bindparam("sorts"))
).limit(sa.bindparam("limit", type_=sa.BigInteger))
_WITH_IDS = _TRACKED.where(RequestRow.request_id.in_(sa.bindparam("ids")))
_OPEN = sa.select(RequestRow.phase).where(RequestRow.phase.in_([RECEIVED, ADMITTED, CLEARED])).distinct()
_WITH_ID = sa.select(RequestRow).filter_by(request_id=sa.bindparam("id"))


@dataclass(frozen=True)
class TrackedRequest:
    """A request's row, its report (what `GetRequest` answers), and its subject's holds, as when read."""

    row: RequestRow
    report: pb.Request
    holds: list[pb.Hold]
    restricted: bool
    """Whether the controller started it for a restricted subject, whose data must be kept (Art. 18(2))."""
    outdated: Mapping[str, OutdatedRow]
    """By trained model, where the subject is held with records that a correction has replaced."""
    at_sites: bool
    """Whether the subject has custodians."""

    @property
    def wants_supply(self) -> bool:
        """Whether it is an erasure without records, which the subject's custodians could supply."""
        return self.at_sites and not (self.row.envelope or self.row.correction)

    def envelope_for(self, model: str) -> str | None:
        """The blob of the records that a trained model holds of the subject, if the controller has those."""
        return (self.outdated.get(model) or self.row).envelope

    @property
    def blocking(self) -> list[pb.Hold]:
        """The holds that cover any of its purposes."""
        purposes = set(self.report.purposes)
        return [hold for hold in self.holds if purposes.intersection(hold.purposes or purposes)]

    @property
    def erasable(self) -> set[str]:
        """The purposes to erase that no hold or restriction covers."""
        scope = set() if self.restricted else set(self.report.purposes)
        return scope.difference(*(hold.purposes or scope for hold in self.holds))


class Asking(NamedTuple):
    """Of the admitted requests of one model's members: the last position, and whether any has no records."""

    position: int
    lacking: bool


def corrections_of(tx: Transaction, pseudonym: str) -> list[tuple[RequestRow, Correction]]:
    """A subject's corrections, oldest first, but for those that ended in a refusal."""
    own = sa.select(RequestRow).filter_by(pseudonym=pseudonym, correction=True).order_by("position")
    rows = (row for row in tx.scalars(own) if row.phase != CLOSED or row.destruction)
    return [(row, peek(Signed.FromString(row.signed), Correction)) for row in rows]


def latest_commitment(tx: Transaction, subject: SubjectRow) -> bytes | None:
    """The subject's commitment once every received correction is admitted. None if they are erased."""
    commitment = subject.commitment
    for row, correction in corrections_of(tx, subject.pseudonym):
        if row.phase == RECEIVED and correction.replaces == commitment:
            commitment = correction.commitment
    return commitment


class Requests:
    """Stores requests, and tells those who wait for one when it ends."""

    def __init__(self, party: ControllerParty) -> None:
        self._party = party
        # By request id, what its waiters wait on. It is used only within a transaction.
        self._ended = WeakValueDictionary[str, threading.Event]()
        self._open_phases = TableCache(party.store, RequestRow, lambda tx: set(tx.scalars(_OPEN)))

    def submit(self, submission: pb.Submission) -> pb.Request:
        """Take in a request that its subject signed."""
        if submission.request.signer:
            raise ExpungeError(Reason.BAD_SIGNATURE, "this call takes a request signed by its subject")
        return self.receive(submission.request, submission.ciphertext)

    def start_as_controller(self, request: ErasureRequest) -> pb.Request:
        """Sign and take in a request that the controller starts itself."""
        request.request_id, request.public_key = request.request_id or secrets.token_hex(16), b""
        return self.receive(self._party.signer.sign(request))

    def receive(self, signed: Signed, ciphertext: bytes = b"", *, received: int | None = None) -> pb.Request:
        """Store a request, with any encrypted records, and return its report. A repeat adds nothing."""
        party, request = self._party, verify_request(signed, self._party.keyring)
        request_id, pseudonym = request.request_id, request.pseudonym
        if len(ciphertext) > limits.ENVELOPE_BYTES:
            raise InputError("the envelope is larger than any subject's records", Reason.TOO_LARGE)
        if len(set(request.purposes)) < len(request.purposes):
            raise InputError("a request names each purpose only once")
        for name in request.purposes:
            party.config.purpose(name)
        envelope = Envelope(pseudonym=pseudonym, context=request_id, ciphertext=ciphertext)
        return self.store(signed, request, envelope if ciphertext else None, received=received)

    def repeated(self, signed: Signed, request_id: str) -> pb.Request | None:
        """The report of the request with this id, if there is one. Raises if that is a different request."""
        return self.view_of(known) if (known := self._earlier(signed, request_id)) else None

    def _earlier(self, signed: Signed, request_id: str) -> RequestRow | None:
        known: RequestRow
        for known in self._party.store.read(_WITH_ID, id=request_id):
            first = Signed.FromString(known.signed)
            if (first.payload_type, first.payload) != (signed.payload_type, signed.payload):
                raise ExpungeError(Reason.ALREADY_EXISTS, "this id belongs to a different request")
            return known
        return None

    def store(
        self,
        signed: Signed,
        request: ErasureRequest | Correction,
        envelope: Envelope | None,
        *,
        received: int | None = None,
        submission: pb.CorrectionSubmission | None = None,
    ) -> pb.Request:
        """Store a request that was checked, unless it is stored already, and return its report."""
        store, now = self._party.store, received or self._party.clock.now()
        erasure = request if isinstance(request, ErasureRequest) else ErasureRequest()
        report = pb.Request(
            request_id=request.request_id,
            pseudonym=request.pseudonym,
            state=RequestState.WAITING,
            reason=UNDER_WAY,
            ground=erasure.ground,
            started_by=Role.CONTROLLER if signed.signer else Role.SUBJECT,
            purposes=erasure.purposes,
            correction=erasure is not request,
            received=wire.pack_time(now),
        )

        added = False

        def check(tx: Transaction) -> RequestRow | None:
            if not (known := self._earlier(signed, report.request_id)):
                subject_row(tx, report.pseudonym)
            return known

        def add(blob: str, tx: Transaction) -> RequestRow:
            nonlocal added
            if known := self._earlier(signed, report.request_id):
                return known
            row = RequestRow(
                request_id=report.request_id,
                position=(tx.scalars(_LAST).first() or 0) + 1,
                pseudonym=report.pseudonym,
                signed=signed.SerializeToString(),
                phase=RECEIVED,
                envelope=tx.list_blob(blob) if blob else None,
                correction=report.correction,
                submission=tx.put_blob(submission.SerializeToString()) if submission else None,
                due=law.due(now),
                report=report.SerializeToString(),
            )
            tx.add(row)
            added = True
            return row

        if known := store.shared(check):
            return self.view_of(known)
        with store.new_blob(envelope.SerializeToString()) if envelope else nullcontext("") as blob:
            stored = store.shared(partial(add, blob))
        if added:
            self._journal(report)
        return self.view_of(stored)

    def extend(self, request_id: str, cause: str) -> pb.Request:
        """Extend the deadline under Art. 12(3): once, by two months, and only within the first month."""
        if cause not in law.EXTENSION_CAUSES:
            raise InputError(f"a deadline is extended for {' or '.join(law.EXTENSION_CAUSES)}")
        with self._party.store.transaction() as tx:
            row, now = self._row(request_id), self._party.clock.now()
            if row.extended:
                return self.view_of(row)
            if row.phase == CLOSED:
                raise ExpungeError(Reason.WRONG_STATE, "the request has been answered")
            if now > row.due:
                raise ExpungeError(Reason.WRONG_STATE, f"an extension had to be given by {day_of(row.due)}")
            # All of the subject's open requests, or another's deadline would still retire the models.
            own = sa.select(RequestRow).filter_by(pseudonym=row.pseudonym, extended="")
            for each in tx.scalars(own.where(RequestRow.phase != CLOSED, RequestRow.due >= now)):
                received = pb.Request.FromString(each.report).received.seconds
                each.due, each.extended = law.due(received, extended=True), cause
            return self.view_of(row)

    def in_phase(
        self, phase: str, *, limit: int | None = None, corrections: bool | None = None
    ) -> list[TrackedRequest]:
        """Oldest first: only the `corrections`, only the erasures, or by default both."""
        if phase != CLOSED and not self.any_in(phase):
            return []
        sorts = [False, True] if corrections is None else [corrections]
        return self._tracked(_IN_PHASE, phase=phase, sorts=sorts, limit=limit or sys.maxsize)

    def any_in(self, phase: str) -> bool:
        """Whether any request is in a phase before `CLOSED`. It needs no query while none has changed."""
        return phase in self._open_phases.get()

    def of_members(self, model: str) -> list[TrackedRequest]:
        """The admitted requests of those who are in a trained model, oldest first."""
        return self._tracked(_OF_MEMBERS, model=model) if self.any_in(ADMITTED) else []

    def by_model(self, after: int) -> dict[str, Asking]:
        """The trained models whose members have admitted requests at a later position than `after`."""
        if not self.any_in(ADMITTED):
            return {}
        with self._party.store.transaction() as tx:
            rows = tx.execute(_BY_MODEL, {"after": after})
            return {model: Asking(last, supplied < count) for model, last, count, supplied in rows}

    def any_outside(self, models: Iterable[str], purposes: Iterable[str]) -> bool:
        """Whether any admitted request's subject is in none of these models, or keeps all these purposes."""
        return bool(self._party.store.read(_OUTSIDE, models=list(models), purposes=list(purposes)))

    def refuse(self, request_id: str, reason: str) -> None:
        """Close a correction for good, and destroy the records that it has."""
        with self._party.store.transaction() as tx:
            (request,) = self.with_ids([request_id])
            tx.drop_blobs(request.row.envelope, request.row.submission)
            request.row.phase, request.row.envelope, request.row.submission = CLOSED, None, None
            request.report.ClearField("findings")
            self.update(request, RequestState.REFUSED, reason)

    def with_ids(self, request_ids: Iterable[str]) -> list[TrackedRequest]:
        """Those that exist, oldest first. A row can be changed only in the transaction that read it."""
        return self._tracked(_WITH_IDS, ids=list(request_ids))

    def update(self, request: TrackedRequest, state: RequestState, reason: str) -> None:
        """Store the request's report, as the caller has changed it, with this state."""
        request.report.state, request.report.reason = state, reason
        if state is RequestState.REFUSED and request.row.phase == CLOSED:
            request.report.refused.seconds = self._party.clock.now()
        if (report := request.report.SerializeToString()) == request.row.report:
            return
        with self._party.store.transaction() as tx:
            tx.get_one(RequestRow, request.row.request_id).report = report
            if state is not RequestState.WAITING and (ended := self._ended.pop(request.row.request_id, None)):
                ended.set()
        if reason != UNDER_WAY:
            self._journal(request.report)

    def view(self, request_id: str, wait: float = 0) -> pb.Request:
        """A request's report, after waiting at most so many seconds for it to end."""
        deadline = time.monotonic() + wait
        while True:
            with self._party.store.transaction():
                view = self.view_of(self._row(request_id))
                if view.state != RequestState.WAITING or time.monotonic() >= deadline:
                    return view
                ended = self._ended.setdefault(request_id, threading.Event())
            ended.wait(deadline - time.monotonic())

    def page(self, start: int, *, corrections: bool = False) -> pb.Requests:
        """The reports of erasures or `corrections` from position `start` on, without certificates."""
        query = sa.select(RequestRow).where(RequestRow.position >= clamp_position(start))
        query = query.filter_by(correction=corrections)
        rows = self._party.store.read(query.order_by(RequestRow.position).limit(PAGE + 1))
        following = rows[PAGE].position if len(rows) > PAGE else 0
        page = pb.Requests(requests=map(self.view_of, rows[:PAGE]), next=following)
        for request in page.requests:
            request.ClearField("certificate")
        return page

    def _row(self, request_id: str) -> RequestRow:
        if rows := self._party.store.read(_WITH_ID, id=request_id):
            return rows[0]
        raise ExpungeError(Reason.NOT_FOUND, "there is no such request")

    def _tracked(
        self, query: sa.Select[RequestRow, bool, bool, bool, bool], **values: object
    ) -> list[TrackedRequest]:
        with self._party.store.transaction() as tx:
            rows = tx.execute(query, values).all()
            tracked, in_force = [], holds.listed(self._party) if any(held for *_, held in rows) else []
            old = tx.by_pseudonym(OutdatedRow, (row.pseudonym for row, _, outdated, *_ in rows if outdated))
        for row, restricted, _, at_sites, _ in rows:
            report = pb.Request.FromString(row.report)
            own = [hold for hold in in_force if hold.pseudonym == row.pseudonym]
            kept = restricted and report.started_by == Role.CONTROLLER
            by_model = {each.model: each for each in old[row.pseudonym]}
            tracked.append(TrackedRequest(row, report, own, kept, by_model, at_sites))
        return tracked

    def view_of(self, row: RequestRow) -> pb.Request:
        """A row's report, with its deadline as it is now."""
        view, late = pb.Request.FromString(row.report), self._party.clock.now() > row.due
        view.due.seconds, view.extended = row.due, row.extended
        view.overdue = late and view.state in (RequestState.WAITING, RequestState.FAILED)
        if view.state == RequestState.REFUSED and row.phase == ADMITTED:
            (request,) = self.with_ids([row.request_id])
            view.reason += "".join(f" Reason: {hold.reason}" for hold in request.blocking)
        return view

    def _journal(self, report: pb.Request) -> None:
        verdicts = [(finding.model, finding.processor, finding.verdict) for finding in report.findings]
        facts = {key: getattr(report, key) for key in ("ground", "started_by", "state", "reason")}
        event = "correction" if report.correction else "request"
        self._party.journal.record(event, request=report.request_id, **facts, verdicts=verdicts)
