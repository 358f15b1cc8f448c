"""Waiting for the work on some subjects and models, and for nothing else that the engine has in hand."""

import time
from collections.abc import Collection, Iterable
from concurrent.futures import wait
from functools import partial
from threading import Event
from typing import NamedTuple

import sqlalchemy as sa

from expunge import limits
from expunge import v1 as pb
from expunge.errors import InputError, Reason
from expunge.runtime.worker import begin
from expunge.vocabulary import RequestState, check_id, check_name
from expunge_controller.engine import Engine, Job, Task
from expunge_controller.erasure.requests import TrackedRequest
from expunge_controller.subjects.custody import custodians_of
from expunge_controller.tables import (
    ADMITTED,
    CLEARED,
    DELETED,
    ENDING,
    HELD,
    RECEIVED,
    MemberRow,
    NoticeRow,
    RequestRow,
)

# How often a wait looks whether its own work has ended while the workers go on with that of others.
LOOK_SECONDS = 0.2
_OPEN = sa.select(RequestRow.request_id).where(RequestRow.phase.in_([RECEIVED, ADMITTED, CLEARED]))
_OF_SUBJECTS = _OPEN.where(RequestRow.pseudonym.in_(sa.bindparam("whose")))
_OF_MEMBERS = _OPEN.with_only_columns(RequestRow.pseudonym).where(
    sa.exists().where(
        MemberRow.pseudonym == RequestRow.pseudonym, MemberRow.model.in_(sa.bindparam("models"))
    )
)
_TO_NOTIFY = sa.select(NoticeRow.recipient, NoticeRow.delivered).where(
    NoticeRow.pseudonym.in_(sa.bindparam("whose"))
)


class _Left(NamedTuple):
    """What is left of the awaited work: whether a request is open, and whose tasks matter."""

    open: bool
    lineages: set[str]
    custodians: set[str]
    recipients: set[str]

    def concerns(self, task: Task) -> bool:
        match task.job:
            case Job.LINEAGE:
                return not self.lineages.isdisjoint(task.names)
            case Job.SUPPLY | Job.DESTROY:
                return self.custodians.issuperset(task.names)
            case Job.NOTIFY:
                return not self.recipients.isdisjoint(task.names)
            case Job.CONFIRM | Job.SCHEMA:
                # These follow a restore and a change of schema, which concern everyone.
                return self.open or bool(self.lineages)


def settle(engine: Engine, awaited: pb.Awaited, seconds: float) -> pb.Progress:
    """Wait at most so long until nothing more can be done for now, for what is named or for everything."""
    if not awaited.only:
        return pb.Progress(settled=engine.settle(seconds), blocked=engine.blocked())
    work, deadline = _Work(engine, awaited), time.monotonic() + seconds
    left = work.left()
    # Where nothing is named, the caller wants the engine's one look at its records.
    while any(left) or not work.pseudonyms:
        outdated = Event()
        settling = begin(
            partial(engine.settle, deadline - time.monotonic(), partial(_concerns, left, outdated))
        )
        try:
            while not wait([settling], LOOK_SECONDS).done and work.left() == left:
                pass
        finally:
            settled = settling.done() and settling.result()
            outdated.set()
        before, left = left, work.left()
        if left == before and settled:
            return pb.Progress(settled=True, blocked=work.blocked(left))
        if time.monotonic() >= deadline:
            return pb.Progress(settled=False)
    return pb.Progress(settled=True)


def _concerns(left: _Left, outdated: Event, task: Task) -> bool:
    return not outdated.is_set() and left.concerns(task)


class _Work:
    """The work that a caller has named. An unknown name has none."""

    def __init__(self, engine: Engine, awaited: pb.Awaited) -> None:
        if max(map(len, (awaited.request_ids, awaited.pseudonyms, awaited.models))) > limits.AWAITED:
            message = f"at most {limits.AWAITED:,} requests, subjects or models can be awaited at once"
            raise InputError(message, Reason.TOO_LARGE)
        self._engine, self._models = engine, set(map(check_name, awaited.models))
        requests = engine.requests.with_ids(check_id(each, "request id") for each in awaited.request_ids)
        self.pseudonyms = {check_id(each, "pseudonym") for each in awaited.pseudonyms}
        self.pseudonyms.update(request.row.pseudonym for request in requests)

    def left(self) -> _Left:
        """As the records stand now."""
        with self._engine.party.store.transaction() as tx:
            known, requests = self._engine.lineage.all(), self._open_requests()
            asking = {request.row.pseudonym for request in requests}
            named = {known[name].lineage for name in self._models if name in known}
            members = tx.by_pseudonym(MemberRow, asking)
            # Only an admitted erasure says which purposes it is about. A cleared one needs no model.
            lineages = {
                model.lineage
                for request in requests
                for model in (known[row.model] for row in members[request.row.pseudonym])
                if request.row.phase == RECEIVED
                or (request.row.phase == ADMITTED and _covers(request, model.spec.purpose))
            }
            # To repair, retire or retrain a model lets the requests go on that waited for it.
            freed = tx.scalars(_OF_MEMBERS, {"models": sorted(named)}) if named else ()
            sites = custodians_of(tx, {*asking, *freed}, HELD, DELETED, ENDING)
            notices = tx.execute(_TO_NOTIFY, {"whose": sorted(self.pseudonyms)})
            recipients = {recipient for recipient, delivered in notices if not delivered}
        return _Left(bool(requests), named | lineages, _all_in(sites.values()), recipients)

    def blocked(self, left: _Left) -> bool:
        """Whether any of it waits only for a party to answer, or has met an error."""
        engine = self._engine
        if not (left.open or left.lineages):
            return False
        waiting = (each for each in self._open_requests() if each.report.state == RequestState.WAITING)
        return engine.held_up(left.concerns) or any(
            each.row.phase != ADMITTED or engine.custodians.is_unanswered(each) for each in waiting
        )

    def _open_requests(self) -> list[TrackedRequest]:
        found = self._engine.party.store.read(_OF_SUBJECTS, whose=sorted(self.pseudonyms))
        return self._engine.requests.with_ids(found)


def _covers(request: TrackedRequest, purpose: str) -> bool:
    return request.row.correction or purpose in request.erasable


def _all_in(lists: Iterable[Collection[str]]) -> set[str]:
    return {name for names in lists for name in names}
