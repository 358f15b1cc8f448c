"""A training site. It holds records in memory only, from delivery until release."""

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np

from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.cohort import Cohort, SubjectRecords
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Delivery, Destruction, Order, Round, Signed
from expunge.vocabulary import Action
from expunge_processor.flower import apps, grid
from expunge_processor.flower.linking import Linking


@dataclass
class Assignment:
    """The records that a site holds for one training."""

    order: Order
    cohort: Cohort
    linking: Linking
    complete: bool = False


class Site:
    def __init__(self, party: Party) -> None:
        self._party = party
        self._assignments: dict[str, Assignment] = {}
        self._dropped: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def receive(self, delivery: Delivery) -> None:
        """Take one numbered part of the records for a training. A repeated part changes nothing."""
        order = self._party.read_order(delivery.order, Action.TRAIN)
        spec, layout = order.model, wire.unpack_layout(order.model.layout)
        if self._party.name not in spec.sites:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"{self._party.name} is not a site of {spec.name}")
        self._party.check_chain(delivery.chain, self._party.name, spec.purpose)
        encoded, labels = wire.unpack_encoded(delivery.records.steps, layout), delivery.records.labels
        if not len(encoded) == len(labels) == sum(delivery.owned):
            raise InputError("each record must have one label and one owner")
        with self._lock:
            # A late repeat must not bring back records that this site has signed for destroying.
            if (spec.name, order.change_id) in self._dropped:
                raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} has ended this training")
            known = self._assignments.get(spec.name)
            if delivery.part == 0 and not (known and known.order == order):
                self._drop(spec.name)
                linking = Linking(self._party, spec.holder)
                self._assignments[spec.name] = Assignment(order, Cohort(layout.width), linking)
            assignment = self._assignment(spec.name, order.change_id)
            parts = assignment.cohort.parts
            if delivery.part > len(parts):
                raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} is missing earlier records")
            if delivery.part == len(parts):
                owned = np.array(delivery.owned, dtype=np.int64)
                parts.append(SubjectRecords(encoded, np.array(labels, dtype=np.str_), owned))
                assignment.complete = delivery.last
        if delivery.last:
            rows = sum(len(part.labels) for part in parts)
            self._party.journal.record("holds", what="records", model=spec.name, rows=rows)

    def answer(self, sent: Round, lead: str) -> Round:
        """Compute this site's sums for one round, for the training's lead only."""
        assignment = self._assignment(sent.model, sent.change_id)
        if assignment.order.model.holder != lead:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"only its lead may train {sent.model}")
        if not assignment.complete:
            raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} does not have all its records")
        kind = wire.unpack_kind(assignment.order.model)
        app = assignment.linking.extend(partial(apps.client_app, kind, assignment.cohort))
        return Round(model=sent.model, change_id=sent.change_id, message=grid.answer(app, sent.message))

    def release(self, model: str) -> Signed:
        """Drop a model's records, and sign a statement that they are destroyed."""
        with self._lock:
            if self._drop(model):
                self._party.journal.record("destroyed", what="records", model=model)
        return self._party.signer.sign(Destruction(scope=model, destroyed=["records", "answers to rounds"]))

    def close(self) -> None:
        with self._lock:
            for model in list(self._assignments):
                self._drop(model)

    def _drop(self, model: str) -> bool:
        if assignment := self._assignments.pop(model, None):
            self._dropped.add((model, assignment.order.change_id))
            assignment.linking.close()
        return assignment is not None

    def _assignment(self, model: str, change_id: str) -> Assignment:
        assignment = self._assignments.get(model)
        if not assignment or assignment.order.change_id != change_id:
            # After a restart the records are gone, and the controller must start the training again.
            raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} holds no records for this training")
        return assignment
