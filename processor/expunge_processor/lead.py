"""The lead of a training: the processor that adds up what the sites compute, and then holds the model."""

import threading
from dataclasses import replace
from functools import partial

from expunge.aggregation.exposure import is_masked
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import manifest_root
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import Order, Round, Signed, TrainRequest
from expunge.vocabulary import Action
from expunge_processor.config import ProcessorConfig
from expunge_processor.draws import fetch_draws
from expunge_processor.flower import apps, grid
from expunge_processor.holdings import Holdings


class Lead:
    def __init__(self, party: Party, holdings: Holdings) -> None:
        self.party, self.holdings = party, holdings
        # Every training's SuperLink would listen on the same port.
        self._superlink = threading.Lock()

    def train(self, request: TrainRequest) -> Signed:
        """Train and commit to the result. It is not served until the controller says so."""
        order = self.party.read_order(request.order, Action.TRAIN)
        spec = order.model
        if spec.holder != self.party.name:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"{self.party.name} is not the lead of {spec.name}")
        with self.holdings.lock(spec.name):
            known = self.holdings.find(spec.name)
            if known and known.version.change_id == order.change_id:
                return known.signed
            if known and (known.serving or known.state is None):
                raise ExpungeError(Reason.ALREADY_EXISTS, f"{spec.name} was trained already")
            self.party.check_grant(order)
            job = apps.Job(
                kind=wire.unpack_kind(spec),
                width=wire.unpack_layout(spec.layout).design_width,
                classes=tuple(request.classes),
                given=wire.unpack_arrays(request.given),
                mask_keys=tuple(request.mask_keys) if is_masked(spec) else None,
            )
            root, state = manifest_root(request.manifest), self.fit(order, job)
            draws = fetch_draws(self.party, request.order, job.kind, state)
            first = self.holdings.next_version(order, None, state, number=0, manifest=root, draws=draws)
            commitments = {leaf.pseudonym: leaf.commitment for leaf in request.manifest}
            self.holdings.commit(replace(first, serving=False), commitments, change_id=None)
            return first.signed

    def fit(self, order: Order, job: apps.Job) -> State:
        """Run the rounds, over the transport in this processor's settings."""
        results: list[State] = []
        sites = [partial(self._exchange, order, site) for site in order.model.sites]
        app, config = apps.server_app(job, results.append), self.party.config
        if isinstance(config, ProcessorConfig) and config.transport == "superlink":
            from expunge_processor.flower import superlink

            with self._superlink:
                superlink.run(app, sites, self.party, config.superlink_port)
        else:
            grid.run(app, sites)
        return results[0]

    def _exchange(self, order: Order, site: str, message: bytes) -> bytes:
        sent = Round(model=order.model.name, change_id=order.change_id, message=message)
        peer = self.party.peers.processor(site)
        return peer.bulk(lambda stub: stub.Exchange, sent, Round, LONG_TIMEOUT).message
