"""From consenting subjects' records to a sealed model in service."""

import secrets
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import commit_state
from expunge.models.capabilities import adopts_weights, given_for, shown_under
from expunge.models.cohort import Cohort, Part, trainable_classes
from expunge.models.head import Head
from expunge.models.training import train
from expunge.protocol import wire
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.v1 import controller_pb2 as pb
from expunge.v1 import data_pb2
from expunge.v1.auditor_pb2 import Envelopes, OpenRequest, SealRequest
from expunge.v1.data_pb2 import Empty, Opening
from expunge.v1.processor_pb2 import Delivery, Instruction, ModelName, TrainRequest
from expunge.v1.statements_pb2 import Destruction, Order, Signed
from expunge.vocabulary import Action, ModelState, Role
from expunge_controller.budget import charge, most_fits
from expunge_controller.cohorts import Cohorts, pooled
from expunge_controller.consent import Controller
from expunge_controller.grants import Grants
from expunge_controller.lineage import Lineage, Model
from expunge_controller.orders import Orders
from expunge_controller.private_terms import check_kind
from expunge_controller.tables import members


class Training:
    def __init__(self, party: Controller, grants: Grants, lineage: Lineage, orders: Orders) -> None:
        self._party, self._grants, self._lineage, self._orders = party, grants, lineage, orders
        self._cohorts = Cohorts(party, lineage)

    def train(self, model: Model) -> None:
        """One attempt. The model stays pending if anyone in it withdrew meanwhile, and is trained again."""
        party, spec = self._party, model.spec
        order = Order(change_id=secrets.token_hex(16), action=Action.TRAIN)
        signed, given = self._orders.sign(model, order), self._given(model)
        check_kind(party.config, kind := wire.unpack_kind(spec))
        # Nobody becomes a member, and so has to wait for this model, while a site or the lead is down.
        self.release(model)
        # The auditor hears of it first, so that no restore of the controller leaves it held and unknown.
        party.peers.auditor.bulk(lambda stub: stub.OpenChange, OpenRequest(order=signed), Envelopes)
        sites = self._cohorts.choose(model, everyone=adopts_weights(kind, given))
        request = TrainRequest(
            order=signed, classes=self._classes(model, sites), given=wire.pack_arrays(given)
        )
        self._cohorts.list_leaves(sites, request.manifest)
        try:
            self._deliver(model, signed, sites)
            charge(party, model, sites)
            party.peers.processor(spec.holder).bulk(lambda stub: stub.Train, request, Signed, LONG_TIMEOUT)
        finally:
            statements = self.release(model)
        with party.store.transaction() as tx:
            self._cohorts.keep_only(model, sites)
            if not self._lineage.holds_ineligible(model):
                tx.update(members, {"first_version": 0}, model=model.name, present=True)
                done = {
                    "change": order.SerializeToString(),
                    "statements": pb.Model(statements=statements).SerializeToString(),
                }
                self._lineage.update(model.name, state=ModelState.SEALING, **done)

    def has_members(self, model: Model) -> bool:
        with self._party.store.transaction() as tx:
            return tx.row(members, model=model.name) is not None

    def release(self, model: Model) -> list[Signed]:
        """Have every site destroy its records. Those that can be reached do, even if one cannot."""
        statements, errors = [], []
        for site in dict.fromkeys([*model.spec.sites, model.spec.holder]):
            try:
                peer = self._party.peers.processor(site)
                statements.append(peer.call(lambda stub: stub.Release, ModelName(model=model.name)))
                self._party.keyring.verify(statements[-1], Destruction, Role.PROCESSOR, site)
            except ExpungeError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return statements

    def seal(self, model: Model) -> None:
        party = self._party
        serve = self._orders.sign(model, Order(change_id="serve", action=Action.SERVE))
        party.peers.processor(model.spec.holder).bulk(
            lambda stub: stub.Apply, Instruction(order=serve), Signed
        )
        order = Order.FromString(model.row.change)
        order.fits = most_fits(party, model)
        request = SealRequest(order=self._orders.sign(model, order))
        self._cohorts.list_leaves(self._cohorts.present(model), request.manifest)
        seal = party.peers.auditor.bulk(lambda stub: stub.SealModel, request, Signed, LONG_TIMEOUT)
        statements = pb.Model(statements=[seal, *pb.Model.FromString(model.row.statements).statements])
        with party.store.transaction() as tx:
            tx.drop_blobs(model.row.given)
            done = {"change": None, "given": None, "statements": statements.SerializeToString()}
            self._lineage.update(model.name, state=ModelState.SERVING, **done)

    def answer(self, challenge: pb.SealChallenge) -> pb.SealAnswer:
        """Train the model again from the raw records, so that nothing is needed from its holder."""
        model = self._lineage.get(challenge.model)
        if model.state is not ModelState.SEALING:
            raise ExpungeError(Reason.WRONG_STATE, f"{model.name} is not being sealed")
        kind, layout = wire.unpack_kind(model.spec), self._party.config.layout
        cohort = Cohort(layout.width)
        for openings in self._cohorts.openings(self._cohorts.present(model)):
            records, owned = pooled(openings)
            labels = np.array(records.labels, dtype=np.str_)
            cohort.parts.append(
                Part(wire.unpack_encoded(records.steps, layout), labels, np.array(owned, dtype=np.int64))
            )
        classes = kind.classes_of({label for part in cohort.parts for label in part.labels.tolist()})
        given = wire.unpack_arrays(challenge.attested) | self._given(model)
        state = train(
            kind, layout.width + 1, classes, given, lambda sent: cohort.summarise(kind, classes, sent)
        )
        scores = Head.of(kind, state).scores(wire.unpack_encoded(challenge.probes, layout))
        shown = shown_under(model.spec.audit, kind, state)
        answer = pb.SealAnswer(
            classes=state.classes,
            scores=wire.pack_array(scores),
            commitment=commit_state(challenge.salt, shown) if challenge.salt else b"",
            shapes={name: data_pb2.Array(shape=array.shape) for name, array in shown.arrays.items()},
        )
        for name, direction in wire.unpack_arrays(challenge.directions).items():
            if (
                name in shown.arrays
                and direction.shape[:1] == (matrix := np.atleast_2d(shown.arrays[name])).shape[-1:]
            ):
                answer.products[name].CopyFrom(wire.pack_array(matrix @ direction))
        return answer

    def _classes(self, model: Model, sites: Mapping[str, str]) -> tuple[str, ...]:
        batches = self._cohorts.openings(sites)
        labels = {label for batch in batches for opening in batch for label in opening.records.labels}
        kind = wire.unpack_kind(model.spec)
        if kind.declared and not labels <= set(kind.declared):
            raise InputError("a subject's label is not among the declared classes")
        return trainable_classes(kind, self._party.config.layout.width, labels)

    def _deliver(self, model: Model, order: Signed, sites: Mapping[str, str]) -> None:
        chains = {site: self._grants.require(site, model.spec.purpose)[0] for site in model.spec.sites}
        sent = dict.fromkeys(chains, 0)

        def send(site: str, openings: list[Opening], *, last: bool) -> None:
            records, owned = pooled(openings)
            delivery = Delivery(
                order=order, chain=chains[site], part=sent[site], last=last, records=records, owned=owned
            )
            self._party.peers.processor(site).bulk(lambda stub: stub.Deliver, delivery, Empty)
            sent[site] += 1

        for openings in self._cohorts.openings(sites):
            shares: defaultdict[str, list[Opening]] = defaultdict(list)
            for opening in openings:
                shares[sites[opening.pseudonym]].append(opening)
            for site, share in shares.items():
                send(site, share, last=False)
        for site in chains:
            send(site, [], last=True)

    def _given(self, model: Model) -> Arrays:
        with self._party.store.transaction() as tx:
            given = data_pb2.State.FromString(tx.get_blob(model.row.given) if model.row.given else b"")
        return given_for(wire.unpack_kind(model.spec), self._party.config.layout) | wire.unpack_arrays(
            given.arrays
        )
