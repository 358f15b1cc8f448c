"""A gateway's folder, opened: its parts, and the threads that work on requests and callbacks."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from expunge.runtime.clock import Clock
from expunge.runtime.journal import Journal
from expunge.runtime.party_folder import CLOCK, JOURNAL
from expunge.runtime.server import RateLimit
from expunge.runtime.storage.store import Store
from expunge.runtime.worker import Worker
from expunge_gateway import tables
from expunge_gateway.config import GatewayConfig
from expunge_gateway.connections import Connections
from expunge_gateway.links import Links
from expunge_gateway.opendsr.callbacks import Callbacks
from expunge_gateway.opendsr.fulfilment import Fulfilment
from expunge_gateway.opendsr.requests import Requests
from expunge_gateway.opendsr.signing import ResponseSigner
from expunge_gateway.predictions import Predictions
from expunge_gateway.tokens import Tokens

# How often requests and callbacks are looked at, when nothing wakes their threads.
TICK_SECONDS = 0.5
# For each link. A subject's page takes several calls to the controller.
PAGES_PER_SECOND = 20


class Gateway:
    """Its caller holds the folder's lock. The threads run inside a `with` block, which closes it all."""

    def __init__(self, folder: Path, config: GatewayConfig) -> None:
        self.folder, self.config = folder, config
        with ExitStack() as opened:
            self.connections = connections = opened.enter_context(
                closing(Connections(folder, folder / config.operator))
            )
            operator = connections.folder
            self.clock = clock = Clock(None if operator.deployed else operator.harness / CLOCK)
            self.journal = journal = opened.enter_context(closing(Journal(folder / JOURNAL, clock)))
            self.signer, self.tokens = ResponseSigner(folder, config), Tokens(folder)
            self.tokens.all()
            self.store = store = opened.enter_context(closing(Store(folder, tables.metadata)))
            # These are of calls that a crash cut off before they were answered.
            store.destroy_unlisted()
            self.predictions = Predictions(connections, folder)
            self.links = Links(store, self.tokens, clock)
            self.requests = Requests(store, config, connections, clock, journal)
            self.fulfilment = Fulfilment(store, config, connections, self.requests, journal)
            self.callbacks = opened.enter_context(
                closing(Callbacks(store, config, self.signer, journal, lambda: self.sender.wake()))
            )
            self.worker: Worker = Worker(self._work, TICK_SECONDS, journal)
            self.sender: Worker = Worker(self.callbacks.send_due, TICK_SECONDS, journal)
            self.call_limit, self.page_limit = RateLimit(config.calls_per_second), RateLimit(PAGES_PER_SECOND)
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        for worker in (self.worker, self.sender):
            worker.start()
            self._opened.callback(worker.stop)
        self.journal.record("started")
        return self

    def __exit__(self, *error: object) -> None:
        self.journal.record("stopped")
        self._opened.close()

    def _work(self) -> None:
        self.fulfilment.run_pass()
        self.sender.wake()
        self.links.destroy_expired()
        self.connections.drop_idle()
