"""The models that this processor holds, and the orders that change them."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from threading import Lock

import answers
import numpy as np
from derived import copied, distilled
from grants import grants_of
from hashes import digest, manifest_root, records_commitment, state_commitment, tagged
from kinds import kind_of
from model import Model, load_all, save
from rounds import Rounds
from wire import features, from_array, labelled, require, to_array, width

from expunge.v1.auditor_pb2 import Draws, DrawsRequest
from expunge.v1.data_pb2 import State
from expunge.v1.processor_pb2 import Prediction, Shown
from expunge.v1.statements_pb2 import Order, Signed, Version


class Holder:
    def __init__(self, party, grants):
        self.party, self.grants = party, grants
        self.lock = Lock()  # Held by changes. Readers need none.
        self.folder = party.folder / "models"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.models = load_all(self.folder)

    def _model(self, name):
        require(name in self.models, "NOT_FOUND", "There is no such model.")
        return self.models[name]

    def _serving(self, name):
        model = self._model(name)
        require(model.stage != "retired", "MODEL_RETIRED", "The model is retired.")
        require(model.stage == "serving", "WRONG_STATE", "The model is not serving yet.")
        return model

    def _signed(self, model, order, before=None):
        """The model with a new version, which follows that of `before`."""
        following = before.number + 1 if before else 0
        version = Version(
            model=model.spec.name,
            number=order.version if order.action == "follow" else following,
            previous=digest(before.version) if before else b"",
            change_id=order.change_id,
            commitment=state_commitment(model.salt, model.shown()) if model.state else b"",
            manifest=model.manifest,
            retired=model.stage == "retired",
            drawn=model.drawn,
        )
        return replace(model, version=self.party.sign(version))

    def _draw(self, signed_order, count):
        request = DrawsRequest(order=signed_order, count=count)
        return self.party.call_bulk(self.party.auditor, "GetDraws", request, Draws)

    def _keep(self, model, order):
        before = self.models.get(order.model.name, model)
        model = replace(model, answers=before.answers | {order.change_id: model.version})
        save(self.folder, model)
        self.models[order.model.name] = model
        return model.version

    def train(self, request, _caller):
        order = self.party.order(request.order, "train")
        spec, classes = order.model, list(request.classes)
        require(spec.holder == self.party.name, "NOT_AUTHORISED", "This is not the model's holder.")
        self.grants.check_order(order)
        with self.lock:
            before = self.models.get(spec.name)
            if before and order.change_id in before.answers:
                return before.answers[order.change_id]
            require(not before or before.stage == "trained", "ALREADY_EXISTS", "The model already exists.")
            rounds = Rounds(self.party, order, classes, request.mask_keys)
            state = kind_of(spec).train(rounds, width(spec.layout) + 1, classes)
            for name, array in request.given.items():
                if (own := name.removeprefix("offset.")) != name:
                    state[own] = np.asarray(state.get(own, 0) + from_array(array))
            leaves = {leaf.pseudonym: leaf.commitment for leaf in request.manifest}
            model = Model(spec, "trained", leaves=leaves, manifest=manifest_root(leaves))
            return self._keep(
                self._signed(model.with_state(classes, state, partial(self._draw, request.order)), order),
                order,
            )

    def apply(self, instruction, _caller):
        actions = {
            "serve": self._serve,
            "erase": self._erase,
            "join": self._join,
            "rectify": self._rectify,
            "follow": self._follow,
            "replace": self._replace,
            "retire": self._retire,
        }
        order = self.party.order(instruction.order, *actions)
        if order.model.holder != self.party.name:
            return self._pass_on(order, instruction)
        with self.lock:
            model = self.models.get(order.model.name)
            if model and order.change_id in model.answers:
                return model.answers[order.change_id]
            if model and model.stage == "retired":
                return model.version
            return self._keep(actions[order.action](order, instruction), order)

    def _pass_on(self, order, instruction):
        routed = instruction.HasField("route") and instruction.route < len(order.chains)
        holders = [grant.holder for grant in grants_of(order.chains[instruction.route])] if routed else []
        require(self.party.name in holders[:-1], "NOT_AUTHORISED", "This processor is not on the route.")
        return self.party.call_bulk(holders[holders.index(self.party.name) + 1], "Apply", instruction, Signed)

    def _serve(self, order, _instruction):
        return replace(self._model(order.model.name), stage="serving")

    def _retire(self, order, _instruction):
        return self._signed(Model(order.model, "retired"), order, self.models.get(order.model.name))

    def _replace(self, order, instruction):
        self.grants.check_order(order)
        model, successor = self._model(order.model.name), self._serving(order.change_id)
        place = (successor.spec.replaces, successor.spec.generation)
        require(place == (model.spec.name, model.spec.generation + 1), "WRONG_STATE", "It is no successor.")
        spec = deepcopy(successor.spec)
        spec.name, spec.replaces = model.spec.name, ""
        draw = partial(self._draw, instruction.order)
        after = replace(successor, spec=spec).with_state(successor.classes, successor.state, draw)
        ending = Order(model=successor.spec, change_id="retire")
        self._keep(self._retire(ending, None), ending)
        return self._signed(after, order, model)

    def _erase(self, order, instruction):
        model, leaves, phi, labels = self._open(order, instruction.envelopes)
        self._check_leaves(model, leaves)
        after = kind_of(model.spec).erase(model.classes, model.state, phi, labels)
        if not after:
            return self._retire(order, instruction)
        left = {pseudonym: leaf for pseudonym, leaf in model.leaves.items() if pseudonym not in leaves}
        draw = partial(self._draw, instruction.order)
        changed = model.with_state(*after, draw, leaves=left, erased=model.erased.union(leaves))
        return self._signed(changed, order, model)

    def _join(self, order, instruction):
        self.grants.check_order(order)
        model, leaves, phi, labels = self._open(order, instruction.envelopes)
        require(model.leaves.keys().isdisjoint(leaves), "ALREADY_EXISTS", "A subject is in the manifest.")
        changed = model.with_state(
            *kind_of(model.spec).join(model.classes, model.state, phi, labels),
            partial(self._draw, instruction.order),
            leaves=model.leaves | leaves,
            erased=model.erased.difference(leaves),
            manifest=tagged("manifest", model.manifest, manifest_root(leaves)),
        )
        return self._signed(changed, order, model)

    def _rectify(self, order, instruction):
        self.grants.check_order(order)
        count = len(order.pseudonyms)
        model, old, *leaving = self._open(order, instruction.envelopes[:count])
        _, new, *entering = self._open(order, instruction.envelopes[count:])
        self._check_leaves(model, old)
        require(list(new.values()) == list(order.commitments), "RECORDS_MISMATCH", "Other new records.")
        kind = kind_of(model.spec)
        changed = model.with_state(
            *kind.erase(*kind.join(model.classes, model.state, *entering), *leaving),
            partial(self._draw, instruction.order),
            leaves=model.leaves | new,
            manifest=tagged("manifest", model.manifest, manifest_root(new)),
        )
        return self._signed(changed, order, model)

    def _check_leaves(self, model, leaves):
        for pseudonym, commitment in leaves.items():
            require(pseudonym not in model.erased, "ALREADY_ERASED", "A subject is already erased.")
            require(pseudonym in model.leaves, "NOT_FOUND", "A subject is not in the manifest.")
            require(model.leaves[pseudonym] == commitment, "RECORDS_MISMATCH", "The records are false.")

    def _open(self, order, envelopes):
        """The model of an order with records, and the subjects' leaves, φ and labels."""
        model, named = self._model(order.model.name), list(order.pseudonyms)
        require(0 < len(named) == len(set(named)) <= 128, "BAD_INPUT", "Name 1 to 128 subjects, once each.")
        require(model.state and model.stage == "serving", "WRONG_STATE", "It is derived, or not serving.")
        addressed = [(envelope.pseudonym, envelope.context) for envelope in envelopes]
        expected = [(pseudonym, order.change_id) for pseudonym in named]
        require(addressed == expected, "BAD_ENVELOPE", "The envelopes are not those of the order.")
        openings = [self.party.open(envelope, model.spec.name) for envelope in envelopes]
        require([each.pseudonym for each in openings] == named, "RECORDS_MISMATCH", "Another's records.")
        rows, labels = zip(*(labelled(each.records, model.spec.layout) for each in openings), strict=True)
        leaves = {each.pseudonym: records_commitment(each) for each in openings}
        return model, leaves, np.vstack(rows), [label for own in labels for label in own]

    def _follow(self, order, instruction):
        spec, before = order.model, self.models.get(order.model.name)
        self.grants.check_order(order)
        require(not before or before.number < order.version, "WRONG_STATE", "It has reached that version.")
        if spec.relation == "distilled":
            return self._signed(distilled(self.party, spec), order, before)
        return self._signed(copied(self.party, spec, instruction.order), order, before)

    def show(self, request, _caller):
        model = self._model(request.model)
        state, draws = model.shown() if model.state else None, to_array(model.draws) if model.drawn else None
        return Shown(version=model.version, state=state, salt=model.salt, draws=draws)

    def copy(self, signed, caller):
        order = self.party.order(signed, "follow", "restore")
        allowed = order.model.relation in ("replica", "other") and order.model.holder == caller
        require(allowed, "NOT_AUTHORISED", "Only the holder of a replica may copy.")
        self.grants.check_order(order)
        model = self._serving(order.model.source)
        require(model.number == order.version, "WRONG_STATE", "The model is at another version.")
        return State(classes=model.classes, arrays={model.weights_name: to_array(model.weights)})

    def predict(self, request, _caller):
        model = self._serving(request.model)
        phi = features(request.steps, model.spec.layout)
        require(len(phi) <= 1024, "TOO_LARGE", "Ask about at most 1,024 records.")
        reply = Prediction(classes=model.classes, scores=to_array(phi @ model.weights))
        if request.HasField("checking"):
            answers.sign(self.party, model, request, phi, reply)
        return reply
