"""Telling a request's sender of each change in its status, at allowed hosts only, until they have heard."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import sqlalchemy as sa

from expunge.runtime.journal import Journal
from expunge.runtime.storage.store import Store, Transaction
from expunge_gateway.config import GatewayConfig, host_and_port, is_loopback
from expunge_gateway.opendsr.messages import Status
from expunge_gateway.opendsr.signing import ResponseSigner
from expunge_gateway.tables import CallbackRow, SubjectRequestRow

ANSWER_SECONDS = 10
# The wait doubles from a second to an hour, so that this many attempts take a week.
LONGEST_WAIT, ATTEMPTS = 3_600, 180
SENDERS = 8
UNLISTED = "its host is not among the gateway's callback_hosts"

# Each URL hears of a request's changes in their order.
_FIRST = (
    sa.select(sa.func.min(CallbackRow.position))
    .where(CallbackRow.next_attempt.is_not(None))
    .group_by(CallbackRow.request, CallbackRow.url)
)
_DUE = sa.select(CallbackRow).where(
    CallbackRow.position.in_(_FIRST), CallbackRow.next_attempt <= sa.bindparam("now")
)


def why_not_allowed(text: str, config: GatewayConfig) -> str | None:
    """What is wrong with a callback's URL, if anything. It is parsed as the sender will parse it."""
    try:
        url = httpx.URL(text)
        host = url.raw_host.decode("ascii").lower()
    except (httpx.InvalidURL, ValueError):
        return "it is not a URL"
    if url.scheme not in ("http", "https") or not host or url.userinfo:
        return "it must be an https:// URL, with no user name or password"
    port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
    if not 0 < port < 2**16 or not {(host, None), (host, port)} & set(
        map(host_and_port, config.callback_hosts)
    ):
        return UNLISTED
    return (
        "it must be an https:// URL, unless it is on loopback"
        if url.scheme == "http" and not is_loopback(host)
        else None
    )


def urls_of(tx: Transaction, request: SubjectRequestRow) -> list[str]:
    """A request's callback URLs."""
    return list(json.loads(tx.get_blob(request.callback_urls))) if request.callback_urls else []


def queue(tx: Transaction, request: SubjectRequestRow, status: Status) -> None:
    """Call it in the transaction that changes the status, so that no crash can lose the callback."""
    text = status.model_dump_json(exclude_none=True)
    for place in range(len(urls_of(tx, request))):
        tx.add(CallbackRow(request=request.id, url=place, status=text, next_attempt=0))


class Callbacks:
    """Sends what is queued. `wake` is called when an attempt ends, since another may then be due."""

    def __init__(
        self,
        store: Store,
        config: GatewayConfig,
        signer: ResponseSigner,
        journal: Journal,
        wake: Callable[[], object],
    ) -> None:
        self._store, self._config, self._signer, self._journal, self._wake = (
            store,
            config,
            signer,
            journal,
            wake,
        )
        # A proxy or a redirect would lead to a host that is not allowed.
        self.http = httpx.Client(
            verify=ssl.create_default_context(),
            trust_env=False,
            follow_redirects=False,
            timeout=ANSWER_SECONDS,
        )
        self._senders, self._lock = ThreadPoolExecutor(SENDERS), threading.Lock()
        self._under_way: set[int] = set()

    def send_due(self) -> None:
        """Begin every attempt that is due. A receiver that is slow holds up neither this nor the requests."""
        with self._lock:
            for row in self._store.read(_DUE.order_by(CallbackRow.attempts), now=time.time()):
                if row.position not in self._under_way and len(self._under_way) < SENDERS:
                    self._under_way.add(row.position)
                    self._senders.submit(self._attempt, row)

    def close(self) -> None:
        """Wait for the attempts under way."""
        self._senders.shutdown()
        self.http.close()

    def _attempt(self, row: CallbackRow) -> None:
        try:
            self._record(row.position, self._post(row))
            recorded = True
        except Exception as error:
            self._journal.fault(error)
            recorded = False
        with self._lock:
            self._under_way.remove(row.position)
        if recorded:
            self._wake()

    def _post(self, row: CallbackRow) -> int | None:
        """The receiver's HTTP status, if it gave one. Its body is never read."""
        with self._store.transaction() as tx:
            url = urls_of(tx, tx.get_one(SubjectRequestRow, row.request))[row.url]
        # The settings may have changed since the request was taken.
        if why_not_allowed(url, self._config):
            return None
        body = json.dumps(json.loads(row.status) | {"status_callback_url": url}).encode()
        headers = {"Content-Type": "application/json", **self._signer.headers(body)}
        with suppress(httpx.HTTPError), self.http.stream("POST", url, content=body, headers=headers) as reply:
            return reply.status_code
        return None

    def _record(self, position: int, answer: int | None) -> None:
        with self._store.transaction() as tx:
            row = tx.get_one(CallbackRow, position)
            if answer and httpx.codes.is_success(answer):
                tx.delete(row)
                return
            wait, row.attempts = min(2**row.attempts, LONGEST_WAIT), row.attempts + 1
            row.next_attempt = time.time() + wait if row.attempts < ATTEMPTS else None
        self._journal.record(
            "callback-failed", request=row.request, answer=answer, given_up=not row.next_attempt
        )
