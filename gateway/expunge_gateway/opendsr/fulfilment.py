"""Carrying requests out. A pass compares each with the controller's records, and does what is missing.

Nothing in memory is needed for the next pass, and the controller takes a repeat of a request as the same
one. So after a crash the gateway simply makes another pass.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.runtime.journal import Journal
from expunge.runtime.storage.store import Store
from expunge.vocabulary import Ground, RequestState
from expunge_gateway.config import GatewayConfig
from expunge_gateway.connections import Connections
from expunge_gateway.identities import CUSTOMER_ID, RAW, Identity
from expunge_gateway.opendsr import erasures
from expunge_gateway.opendsr.messages import Ending, RequestStatus, RequestType
from expunge_gateway.opendsr.requests import Requests, identities_of, keep_identities
from expunge_gateway.people import Nobody, People, Person
from expunge_gateway.tables import SubjectRequestRow

PENDING, IN_PROGRESS, COMPLETED, CANCELLED = RequestStatus

_ANY_CERTIFIED = (
    sa.select(SubjectRequestRow.id).filter_by(status=COMPLETED, type=RequestType.ERASURE).limit(1)
)


class _Certified(NamedTuple):
    row: SubjectRequestRow
    reports: list[pb.Request]
    digests: list[str]


def identity_of(person: Person) -> Identity:
    """The one by which the folder knows them."""
    return Identity(identity_type=CUSTOMER_ID, identity_format=RAW, identity_value=person.subject)


class Fulfilment:
    """A request that cannot go on holds up no other, and is tried again in every pass."""

    def __init__(
        self,
        store: Store,
        config: GatewayConfig,
        connections: Connections,
        requests: Requests,
        journal: Journal,
    ) -> None:
        self._store, self._config, self._connections = store, config, connections
        self._requests, self._journal = requests, journal
        self._turn = threading.Lock()
        self._revocations_seen = 0

    def run_pass(self) -> None:
        """Take every request as far as it can go now."""
        self.advance(self._requests.with_status(PENDING, IN_PROGRESS))
        if self._store.read(_ANY_CERTIFIED):
            with self._turn, suppress(ExpungeError):
                self._follow_log()

    def advance(self, rows: Sequence[SubjectRequestRow]) -> None:
        """Take these as far as they can go now."""
        people = People(self._connections, self._config.email_column)
        certified = list[_Certified]()
        for row in (row for row in rows if row.status == IN_PROGRESS or row.begins <= time.time()):
            with self._turn, self._noting_obstacle([row]):
                if (row := self._requests.get(row.id)).status == PENDING:
                    row = self._begin(row, people)
                if row.status == IN_PROGRESS and (reports := self._erase(row)):
                    digests = erasures.certified(self._connections.operator, row, reports)
                    certified.append(_Certified(row, reports, digests))
        if certified:
            with self._turn, self._noting_obstacle([each.row for each in certified]):
                self._complete(certified)

    @contextmanager
    def _noting_obstacle(self, rows: Sequence[SubjectRequestRow]) -> Iterator[None]:
        obstacles = self._requests.obstacles
        try:
            yield
        except ExpungeError as error:
            obstacles |= {row.id: error.message for row in rows}
        except Exception as error:
            message = f"the gateway met a fault ({type(error).__name__}), and is trying again"
            if obstacles.get(rows[0].id) != message:
                self._journal.fault(error)
            obstacles |= {row.id: message for row in rows}
        else:
            for row in rows:
                obstacles.pop(row.id, None)

    def _begin(self, row: SubjectRequestRow, people: People) -> SubjectRequestRow:
        """Leave `pending`, unless the request was cancelled meanwhile. No erasure is sent before this."""
        with self._store.transaction() as tx:
            identities = identities_of(tx, self._requests.get(row.id))
        found = people.find(identities)
        erasure, ground = row.type == RequestType.ERASURE, row.asked_ground
        if erasure and isinstance(found, Person) and not ground:
            accesses = filter(None, map(self._connections.operator.access, found.pseudonyms))
            ground = erasures.ground_for(accesses, row.purposes)
        ported = row.type == RequestType.PORTABILITY and isinstance(found, Person) and found
        handover = self._hand_over(ported) if ported else None
        with self._store.transaction() as tx:
            if (row := self._requests.get(row.id)).status != PENDING:
                return row
            row.handover = tx.put_blob(handover) if handover else None
            if isinstance(found, Person):
                row.pseudonyms, row.ground = list(found.pseudonyms), ground
                keep_identities(tx, row, [identity_of(found)] if erasure else ())
                self._requests.change(tx, row, IN_PROGRESS if erasure else COMPLETED)
            elif erasure or found is Nobody.SEVERAL_SUBJECTS:
                self._requests.change(tx, row, CANCELLED, Ending(found))
            else:
                self._requests.change(tx, row, COMPLETED)
            return row

    def _hand_over(self, person: Person) -> bytes | None:
        """Have any custodians write out a person's records. What comes back has no record and no id."""
        if not self._connections.folder.scenario.custodians:
            return None
        with self._connections.by_id() as client:
            return replace(client.export(person.subject), subject="").json().encode()

    def _erase(self, row: SubjectRequestRow) -> list[pb.Request]:
        """Returns the controller's reports on the requests that answer this one, once all say `erased`."""
        client, answering = self._connections.operator, row.erasures
        if not answering:
            if len(own := erasures.own_requests(client, row)) < len(row.pseudonyms):
                self._submit(row)
                own = erasures.own_requests(client, row)
            if not all(each.state == RequestState.ERASED or erasures.refused_for_good(each) for each in own):
                return []
            refused = any(erasures.refused_for_good(each) and each.retained for each in own)
            answering = [] if refused else erasures.answering(client, row, own)
            with self._store.transaction() as tx:
                (row := self._requests.get(row.id)).erasures = answering
                if not answering:
                    self._requests.change(tx, row, CANCELLED, Ending.REFUSED, own)
        reports = list(map(client.request, answering))
        return reports if all(each.state == RequestState.ERASED for each in reports) else []

    def _submit(self, row: SubjectRequestRow) -> None:
        with self._store.transaction() as tx:
            (identity,) = identities_of(tx, row)
        with self._connections.by_id() as client:
            try:
                client.request_erasure(identity.identity_value, Ground(row.ground), row.purposes, key=row.id)
            except ExpungeError as error:
                # Someone else's request has erased them since this one began, and it will answer this one.
                if error.reason is not Reason.ALREADY_ERASED:
                    raise

    def _complete(self, certified: Sequence[_Certified]) -> None:
        """The operator's folder must first lose what it has of these people, as after `expunge erase`."""
        self._follow_log()
        standing = [each for each in certified if not self._requests.revocations.any_of(each.digests)]
        whole = [(row, each) for row, reports, _ in standing for each in reports if each.complete]
        with self._store.transaction() as tx:
            # One that was completed before has no identity left, and no kit to strip.
            kits = [
                (own, each) for row, each in whole for own in identities_of(tx, self._requests.get(row.id))
            ]
        if whole:
            with self._connections.by_id() as client:
                for identity, report in kits:
                    client.kits.strip(identity.identity_value, report)
                client.discard_erased([report for _, report in whole])
        with self._store.transaction() as tx:
            for done in standing:
                if (row := self._requests.get(done.row.id)).status == IN_PROGRESS:
                    row.certificates = done.digests
                    self._requests.change(tx, row, COMPLETED, reports=done.reports)

    def _follow_log(self) -> None:
        """A completed erasure whose certificate is revoked is in progress again."""
        revocations = self._requests.revocations
        revocations.follow(self._connections.operator)
        if len(revocations) == self._revocations_seen:
            return
        with self._store.transaction() as tx:
            for row in self._requests.with_status(COMPLETED):
                if revocations.any_of(row.certificates):
                    self._requests.change(tx, row, IN_PROGRESS)
        self._revocations_seen = len(revocations)
