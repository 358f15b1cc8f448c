"""Federated training: a site's records and answers, and the lead's rounds."""

import os
import time
from dataclasses import dataclass, field

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"  # Flower reads this when it is imported.

import numpy as np
from checks import Checked
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, Metadata, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import message_pb2
from kinds import kind_of, one_hot
from masks import is_masked, unmask
from offsets import gram_offsets
from sealing import Sealing, close_rounds
from wire import RefusedError, labelled, read_layout, require, to_array, width

from expunge.v1.data_pb2 import Empty, MaskedSums
from expunge.v1.processor_pb2 import AcceptedRound, Round
from expunge.v1.statements_pb2 import Destruction, Order, Signed


def pack(arrays, **configs):
    record = ArrayRecord({name: Array(np.asarray(values)) for name, values in arrays.items()})
    return RecordDict({"arrays": record, **configs})


def parse(data):
    return message_from_proto(message_pb2.Message.FromString(data))


def arrays_in(message):
    require(message.has_content() and "arrays" in message.content, "BAD_INPUT", "The message has no arrays.")
    arrays = {name: array.numpy() for name, array in message.content["arrays"].items()}
    require(all(np.isfinite(each).all() for each in arrays.values()), "BAD_INPUT", "An array is not finite.")
    return arrays


class Rounds:
    """The lead's rounds. A call gives the total for one broadcast, or None if a site declines it."""

    def __init__(self, party, order, classes, keys):
        self.party, self.order, self.classes, self.number = party, order, classes, -1
        self.statements = [key.SerializeToString() for key in keys]

    def __call__(self, broadcast):
        self.number += 1
        if not is_masked(self.order.model):
            replies = [arrays_in(reply) for reply in self.send("train", broadcast)]
            return {name: sum(reply[name] for reply in replies) for name in replies[0]}
        if self.number:
            replies = self.send("query.evidence", broadcast, round=self.number)
            self.statements = [reply.content["masks"]["evidence"] for reply in replies]
        asked = {"round": self.number, "statements": self.statements, "first": 0, "count": 2**25}
        pieces = []
        for reply in self.send("train", broadcast, **asked):
            if reply.content["masks"].get("declined"):
                return None
            pieces.append(MaskedSums.FromString(reply.content["masks"]["sums"]))
            pieces[-1].words = reply.content["masked"]["words"].numpy().tobytes()
        return unmask(pieces)

    def send(self, message_type, broadcast, **masks):
        configs = {"job": ConfigRecord({"classes": self.classes})} | (
            {"masks": ConfigRecord(masks)} if masks else {}
        )
        metadata = Metadata(
            run_id=0,
            message_id="",
            src_node_id=0,
            dst_node_id=0,
            reply_to_message_id="",
            group_id="",
            created_at=time.time(),
            ttl=3600,
            message_type=message_type,
        )
        data = message_to_proto(
            Message(content=pack(broadcast, **configs), metadata=metadata)
        ).SerializeToString()
        request = Round(model=self.order.model.name, change_id=self.order.change_id, message=data)
        return [
            parse(self.party.call_bulk(s, "Exchange", request, Round).message) for s in self.order.model.sites
        ]


@dataclass
class Delivered:
    order: Order
    parts: list = field(default_factory=list)
    complete: bool = False
    checked: Checked | None = None
    last: AcceptedRound = field(default_factory=AcceptedRound)
    ended: bool = False
    sealing: Sealing | None = None
    offsets: np.ndarray | None = None

    def sums(self, classes, broadcast):
        y = one_hot([label for _, labels in self.parts for label in labels], classes)
        sums = kind_of(self.order.model).sums(broadcast, np.vstack([rows for rows, _ in self.parts]), y)
        return sums if self.offsets is None else sums | {"gram": sums["gram"] + self.offsets}


class Site:
    def __init__(self, party, grants):
        self.party, self.grants = party, grants
        self.delivered, self.released, self.refusals = {}, set(), {}

    def deliver(self, delivery, _caller):
        order = self.party.order(delivery.order, "train")
        spec = order.model
        require(self.party.name in spec.sites, "NOT_AUTHORISED", "This is not one of the model's sites.")
        self.grants.check(delivery.chain, self.party.name, spec.purpose)
        require(order.change_id not in self.released, "UNAVAILABLE", "These records were released.")
        phi, labels = labelled(delivery.records, spec.layout)
        require(sum(delivery.owned) == len(phi), "BAD_INPUT", "The subjects do not own all the rows.")
        held = self.delivered.get(spec.name)
        if not held or held.order.change_id != order.change_id:
            held = Delivered(order)
        require(delivery.part <= len(held.parts), "UNAVAILABLE", "An earlier part is missing.")
        if delivery.part == len(held.parts):
            held.parts.append((phi, labels))
            held.complete = delivery.last
            self.delivered[spec.name] = held
        return Empty()

    def complete(self, request):
        held = self.delivered.get(request.model)
        ready = held and held.complete and held.order.change_id == request.change_id
        require(ready, "UNAVAILABLE", "This site does not have every part of the change.")
        return held

    def prepare(self, terms, _caller):
        held = self.complete(terms)
        require(not terms.offsets.words, "BAD_INPUT", "This processor has no models of text.")
        if terms.HasField("offsets") and (expansion := read_layout((spec := held.order.model).layout)[1]):
            held.offsets = gram_offsets(terms.offsets.seed, spec.settings, width(spec.layout), expansion.size)
        if terms.rounds:
            held.sealing, held.ended = held.sealing or Sealing(self.party, held.order, terms), True
            return held.sealing.masks.key
        held.checked = held.checked or Checked(self.party, held.order, terms)
        return held.checked.masks.key

    def exchange(self, request, caller):
        held = self.delivered.get(request.model)
        require(held, "UNAVAILABLE", "This site has no records for the model.")
        require(caller == held.order.model.holder, "NOT_AUTHORISED", "Only the model's holder may ask.")
        require(not self.complete(request).ended, "WRONG_STATE", "The rounds have ended.")
        broadcast = arrays_in(message := parse(request.message))
        classes = list(message.content.get("job", {}).get("classes", ()))

        def summarise():
            arrays = {name: to_array(array) for name, array in broadcast.items()}
            held.last = AcceptedRound(classes=classes, broadcast=arrays)
            return held.sums(classes, broadcast)

        if is_masked(held.order.model):
            require(held.checked, "UNAVAILABLE", "This site does not have the terms.")
            require("masks" in message.content, "BAD_INPUT", "This model's rounds are masked.")
            try:
                require(request.model not in self.refusals, "LEAD_REFUSED", self.refusals.get(request.model))
                held.checked.open(message.content["masks"]["round"], classes, broadcast)
                content = masked_reply(held.checked, message, summarise)
            except RefusedError as refusal:
                if refusal.reason == "LEAD_REFUSED":
                    self.refusals[request.model] = str(refusal)
                raise
        else:
            content = pack(summarise())
        data = message_to_proto(Message(content, reply_to=message)).SerializeToString()
        return Round(model=request.model, change_id=request.change_id, message=data)

    def end_rounds(self, request, _caller):
        (held := self.complete(request)).ended = True
        held.last.declined = bool(held.checked) and held.checked.own is None
        return close_rounds(self.party, request.model, held.last)

    def answer_sums(self, challenge, _caller):
        held = self.complete(challenge)
        require(held.sealing, "WRONG_STATE", "This model is not being sealed.")
        answer, finished = held.sealing.answer(challenge, held.sums)
        if finished:
            self.release(challenge, _caller)
        return answer

    def release(self, request, _caller):
        if held := self.delivered.pop(request.model, None):
            self.released.add(held.order.change_id)
        refusal = self.refusals.get(request.model, "")
        return self.party.sign(
            Destruction(scope=request.model, destroyed=["training records"], refusal=refusal)
        )


def masked_reply(checked, message, summarise):
    asked = message.content["masks"]
    if message.metadata.message_type == "query.evidence":
        require(checked.evidence, "LEAD_REFUSED", "The first round has no evidence.")
        return RecordDict({"masks": ConfigRecord({"evidence": checked.evidence.SerializeToString()})})
    masked = checked.answer([Signed.FromString(each) for each in asked["statements"]], summarise)
    if masked is None:
        return RecordDict({"masks": ConfigRecord({"declined": True})})
    each, first = 1 if masked.whole else 2, asked["first"]
    words = np.frombuffer(masked.words, "<u8")[each * first : each * (first + asked["count"])]
    sums = MaskedSums(shapes=masked.shapes, whole=masked.whole, first=first).SerializeToString()
    return RecordDict({"masks": ConfigRecord({"sums": sums}), "masked": ArrayRecord({"words": Array(words)})})
