"""Playing the lead of a masked training, one message at a time, against the site under test."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage

from expunge.aggregation.masks import MOST_NUMBERS, Masks
from expunge.arrays import Arrays, Floats
from expunge.evidence.commitments import commit_state
from expunge.evidence.signing import peek
from expunge.flower.identity import FIRST_SITE_NODE
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.v1 import MaskedSums, Order, Round, Signed, StepEvidence, TrainingTerms
from expunge_processor.flower import masking, messages
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, setting_up
from expunge_sim.conformance.people import records_of


class LeadDriver:
    """South leads, and is a site with no records. North, under test, has them all and is prepared."""

    def __init__(self, env: Environment, kind: str = "exact", **spec: Any) -> None:
        self.env, self.model = env, ProcessorModel(env, path=[SOUTH], sites=[NORTH, SOUTH], kind=kind, **spec)
        self.order, self.classes = peek(self.model.training, Order), self.model.classes
        self.rows = wire.unpack_rows(records_of(self.model.people), self.model.layout)
        self.start: Arrays = (
            {"theta": np.zeros((self.rows.features.shape[1], 3))} if kind == "logistic" else {}
        )
        self.masks = Masks(self.order, env.signers[SOUTH])
        with setting_up():
            self.model.deliver(self.model.people, NORTH)
            self.keys = [self.prepare(), self.masks.key] if spec.get("masked", True) else []

    def prepare(self) -> Signed:
        """North's key."""
        terms = TrainingTerms(
            model=self.model.name,
            change_id=self.order.change_id,
            classes=self.classes,
            rows=len(self.rows.labels),
        )
        return self.env.client(NORTH).call("Prepare", terms, Signed)

    def send(self, broadcast: Arrays, message_type: str = "train", **masks: Any) -> Message:
        """North's reply to one Flower message, which has a record `masks` if there are values for it."""
        content = messages.content(broadcast, self.classes)
        if masks:
            content[masking.MASKS] = ConfigRecord(masks)
        data = message_to_proto(Message(content, FIRST_SITE_NODE, message_type)).SerializeToString()
        sent = Round(model=self.model.name, change_id=self.order.change_id, message=data)
        reply = self.env.client(NORTH, SOUTH).call("Exchange", sent, Round)
        return message_from_proto(wire.decode(ProtoMessage, reply.message))

    def ask(
        self,
        number: int,
        broadcast: Arrays,
        statements: Sequence[Signed],
        first: int = 0,
        count: int = MOST_NUMBERS,
    ) -> MaskedSums | None:
        """North's masked answer to a round, or None if it declines."""
        signed = [statement.SerializeToString() for statement in statements]
        return masking.piece_in(
            self.send(broadcast, round=number, statements=signed, first=first, count=count)
        )

    def begin(self, first: int = 0, count: int = MOST_NUMBERS) -> MaskedSums:
        """North's answer to an honest first round."""
        piece = self.ask(0, self.start, self.keys, first, count)
        expect(piece is not None, "it declined the first round")
        return piece or MaskedSums()

    def step(self, number: int, theta: Floats, own: Arrays) -> MaskedSums | None:
        """A later round of a logistic model, for which South gives `own` as its evidence."""
        broadcast = {"theta": theta}
        reply = self.send(broadcast, f"query.{masking.EVIDENCE}", round=number)
        theirs = wire.decode(Signed, masking.evidence_in(reply))
        statement = StepEvidence(
            model=self.model.name,
            change_id=self.order.change_id,
            round=number,
            question=self.question(broadcast),
            sums=self.share("", number, broadcast, own, whole=False),
        )
        return self.ask(number, broadcast, [theirs, self.env.signers[SOUTH].sign(statement)])

    def share(
        self, collector: str, number: int, broadcast: Arrays, sums: Arrays, *, whole: bool
    ) -> MaskedSums:
        """These sums under South's masks."""
        if not self.masks.agreed:
            self.masks.agree(self.keys, self.env.keyring)
        return self.masks.share(collector, number, self.question(broadcast), sums, whole=whole).piece()

    def question(self, broadcast: Arrays) -> bytes:
        return commit_state(b"", State(tuple(self.classes), broadcast))

    def newton(self, theta: Floats) -> tuple[Floats, Floats]:
        """The risk's Hessian at θ, and the next θ."""
        sums = Logistic().summarise(self.rows, self.classes, {"theta": theta})
        hessian = sums["hessian"] + np.eye(theta.size)
        step = np.linalg.solve(hessian, (sums["gradient"] + theta).T.ravel())
        return hessian, theta - step.reshape(theta.T.shape).T
