"""Storing requests, changing their status, and saying where each stands."""

import time
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa
from pydantic import TypeAdapter

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.runtime.clock import Clock
from expunge.runtime.journal import Journal
from expunge.runtime.storage.store import Store, Transaction
from expunge.vocabulary import RequestState
from expunge_controller import law
from expunge_gateway.config import GatewayConfig
from expunge_gateway.connections import Connections
from expunge_gateway.identities import CUSTOMER_ID, RAW, Identity
from expunge_gateway.opendsr import callbacks, erasures
from expunge_gateway.opendsr.messages import (
    Ending,
    ErasureOptions,
    Explanation,
    RequestStatus,
    RequestType,
    Status,
    moment,
)
from expunge_gateway.people import Nobody, People
from expunge_gateway.refusals import bad_field, not_found
from expunge_gateway.tables import CallbackRow, SubjectRequestRow

_IDENTITIES, _URLS = TypeAdapter(list[Identity]), TypeAdapter(list[str])
_ENDINGS = {
    Ending.BY_SENDER: "its sender cancelled it before it began",
    Ending.UNKNOWN_SUBJECT: (
        "nobody enrolled was found under these identities, so nothing was erased. "
        "An address or a hash finds only those in the operator's data file; a raw customer id finds anyone"
    ),
    Ending.ALREADY_ERASED: "they were erased before, and the operator no longer knows their certificate",
    Ending.SEVERAL_SUBJECTS: "the identities lead to several people; send a request for each customer id",
    Ending.REFUSED: "the controller refused it, since it has nothing to erase on this ground",
}


def identities_of(tx: Transaction, row: SubjectRequestRow) -> list[Identity]:
    """None are left once the request has ended."""
    return _IDENTITIES.validate_json(tx.get_blob(row.identities)) if row.identities else []


def keep_identities(tx: Transaction, row: SubjectRequestRow, identities: Sequence[Identity]) -> None:
    """Destroy the request's identities, and keep these in their place."""
    tx.drop_blobs(row.identities)
    row.identities = tx.put_blob(_IDENTITIES.dump_json(list(identities))) if identities else None


class Requests:
    """Each change is on the disk, with its callbacks, before anyone is told of it."""

    def __init__(
        self, store: Store, config: GatewayConfig, connections: Connections, clock: Clock, journal: Journal
    ) -> None:
        self._store, self._config, self._connections = store, config, connections
        self._clock, self._journal = clock, journal
        self.controller_id = connections.folder.directory.controller.name
        self.revocations = erasures.Revocations()
        self.obstacles: dict[str, str] = {}
        """By request, why the last attempt to take it further failed."""

    def receive(
        self,
        request_id: str,
        kind: RequestType,
        identities: Sequence[Identity],
        options: ErasureOptions,
        urls: Sequence[str] = (),
        wait: float = 0,
    ) -> SubjectRequestRow:
        """Store a request that begins after `wait` seconds. A repeat returns the first, and adds nothing."""
        now, urls, purposes = self._clock.now(), list(dict.fromkeys(urls)), sorted(set(options.purposes))
        with self._store.transaction() as tx:
            if (known := tx.get(SubjectRequestRow, request_id)) is None:
                row = SubjectRequestRow(
                    id=request_id,
                    type=kind,
                    status=RequestStatus.PENDING,
                    received=now,
                    due=law.due(now),
                    begins=time.time() + wait,
                    asked_ground=options.ground or "",
                    purposes=purposes,
                    identities=None,
                    callback_urls=tx.put_blob(_URLS.dump_json(urls)) if urls else None,
                )
                keep_identities(tx, row, identities)
                tx.add(row)
                self._journal.record("request", request=row.id, type=row.type, status=row.status)
                return row
            terms = known.type, known.asked_ground, known.purposes, callbacks.urls_of(tx, known)
            kept = identities_of(tx, known)
        if terms != (kind, options.ground or "", purposes, urls) or not self._same_person(
            known, kept, identities
        ):
            raise bad_field("subject_request_id", "it belongs to a different request", Reason.ALREADY_EXISTS)
        return known

    def _same_person(
        self, row: SubjectRequestRow, kept: Sequence[Identity], given: Sequence[Identity]
    ) -> bool:
        """Not even a hash of the identities outlives a request, so a late repeat is looked up afresh."""
        if set(kept) == set(given) or row.ending == Ending.BY_SENDER:
            return True
        if row.status == RequestStatus.PENDING:
            return False
        found = People(self._connections, self._config.email_column).find(given)
        if found is Nobody.UNKNOWN_SUBJECT and row.pseudonyms:
            # An address or a hash leads nowhere once its row has left the data file. An id is always known.
            return any((each.identity_type, each.identity_format) != (CUSTOMER_ID, RAW) for each in given)
        return isinstance(found, Nobody) or list(found.pseudonyms) == row.pseudonyms

    def get(self, request_id: str) -> SubjectRequestRow:
        """Raises `NOT_FOUND`."""
        with self._store.transaction() as tx:
            if row := tx.get(SubjectRequestRow, request_id):
                return row
        raise not_found("there is no such request")

    def with_status(self, *statuses: RequestStatus) -> Sequence[SubjectRequestRow]:
        """Oldest first."""
        query = sa.select(SubjectRequestRow).where(SubjectRequestRow.status.in_(statuses))
        return self._store.read(query.order_by(SubjectRequestRow.begins))

    def cancel(self, request_id: str) -> None:
        """Only a pending request can be cancelled. To cancel it twice is no error."""
        with self._store.transaction() as tx:
            if (row := self.get(request_id)).status == RequestStatus.PENDING:
                self.change(tx, row, RequestStatus.CANCELLED, Ending.BY_SENDER)
            elif row.ending != Ending.BY_SENDER:
                message = f"the request is {row.status}, and only a pending one can be cancelled"
                raise bad_field("subject_request_id", message, Reason.WRONG_STATE)

    def change(
        self,
        tx: Transaction,
        row: SubjectRequestRow,
        status: RequestStatus,
        ending: Ending | None = None,
        reports: Sequence[pb.Request] = (),
    ) -> None:
        """Set a request's status, and queue its callbacks, which say what the controller's `reports` kept.

        One that ends loses its identities.
        """
        row.status, row.ending = status, ending or ""
        if status in (RequestStatus.COMPLETED, RequestStatus.CANCELLED):
            keep_identities(tx, row, ())
        callbacks.queue(tx, row, self._status(row, status, self._explanation(row, reports)))
        self._journal.record("request", request=row.id, type=row.type, status=status, ending=ending)

    def status(self, row: SubjectRequestRow) -> Status:
        """With what the controller says now, if it answers. A revocation counts from when it knows of it."""
        status, reports, doubt = RequestStatus(row.status), list[pb.Request](), None
        if row.type == RequestType.ERASURE:
            with suppress(ExpungeError):
                reports = self.reports(row)
        if status is RequestStatus.COMPLETED and (doubt := self.doubt(row, reports)):
            status = RequestStatus.IN_PROGRESS
        said = self._explanation(row, reports, doubt or self.obstacles.get(row.id))
        due = max([row.due, *(each.due.seconds for each in reports if each.state != RequestState.ERASED)])
        failed = sa.select(sa.func.count()).where(CallbackRow.request == row.id, CallbackRow.attempts > 0)
        with self._store.transaction() as tx:
            said.undelivered_callbacks, urls = (
                tx.scalar(failed) or None,
                callbacks.urls_of(tx, self.get(row.id)),
            )
        causes = ((url, callbacks.why_not_allowed(url, self._config)) for url in urls)
        said.blocked_callbacks = [f"{url}: {why}" for url, why in causes if why] or None
        return self._status(row, status, said).model_copy(update={"expected_completion_time": moment(due)})

    def reports(self, row: SubjectRequestRow) -> list[pb.Request]:
        """What the controller says of the erasures that answer a request, or so far of its own."""
        client = self._connections.operator
        return list(map(client.request, row.erasures)) or erasures.own_requests(client, row)

    def handover(self, row: SubjectRequestRow) -> bytes | None:
        """What the custodians answered to a portability request, if they were asked."""
        with self._store.transaction() as tx:
            return tx.get_blob(row.handover) if row.handover else None

    def doubt(self, row: SubjectRequestRow, reports: Sequence[pb.Request]) -> str | None:
        """Why a completed erasure no longer has all its certificates, if that is so."""
        revoked = "the auditor has revoked the certificate"
        if any(each.state != RequestState.ERASED for each in reports):
            return revoked
        try:
            shown = erasures.certified(self._connections.operator, row, reports) if reports else []
        except ExpungeError as error:
            return error.message
        return revoked if self.revocations.any_of([*row.certificates, *shown]) else None

    def _explanation(
        self, row: SubjectRequestRow, reports: Sequence[pb.Request], obstacle: str | None = None
    ) -> Explanation:
        ending = Ending(row.ending) if row.ending else None
        unfinished = "; ".join(each.reason for each in reports if each.state != RequestState.ERASED)
        return Explanation(
            reason=ending,
            message=unfinished or obstacle or (_ENDINGS[ending] if ending else None),
            retained={kept.purpose: list(kept.bases) for r in reports[:1] for kept in r.retained} or None,
        )

    def _status(self, row: SubjectRequestRow, status: RequestStatus, said: Explanation) -> Status:
        done = status is RequestStatus.COMPLETED
        count = len(row.erasures) if row.type == RequestType.ERASURE else min(len(row.pseudonyms), 1)
        return Status(
            controller_id=self.controller_id,
            subject_request_id=row.id,
            request_status=status,
            expected_completion_time=moment(row.due),
            results_url=f"{self._config.base_url}/v2/requests/{row.id}/results" if done else None,
            results_count=count if done else None,
            extensions={self._config.domain: said} if said != Explanation() else None,
        )
