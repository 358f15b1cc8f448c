"""A training site. It holds records in memory only, from delivery until release."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from expunge import limits
from expunge.aggregation.exposure import is_masked
from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import manifest_root
from expunge.models.cohort import Cohort, SubjectRecords, trainable_classes
from expunge.models.kind import OFFSET
from expunge.models.local_training import Place
from expunge.models.offsets import MARKS, all_offsets
from expunge.models.rounds import Terms
from expunge.models.seal_sums import needs_every_round
from expunge.noise import Keyed
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import (
    AcceptedRound,
    AcceptedRounds,
    ClosedRounds,
    Delivered,
    Delivery,
    Destruction,
    Leaf,
    Order,
    Round,
    SealSums,
    Signed,
    SumsChallenge,
    TrainingName,
    TrainingTerms,
)
from expunge.vocabulary import Action
from expunge_processor.flower import apps, grid
from expunge_processor.flower.linking import Linking
from expunge_processor.rounds import LeadRecord, SiteRounds
from expunge_processor.seal_answers import SealAnswers, close_rounds, note_round, open_rounds


@dataclass
class Assignment:
    """The records that a site holds for one training."""

    order: Order
    cohort: Cohort
    linking: Linking
    complete: bool = False
    rounds: SiteRounds | None = None
    """Set once the site is prepared for a masked training."""
    offsets: Arrays = field(default_factory=dict)
    """What this site adds to the sums that become the model's state."""
    leaves: list[Leaf] = field(default_factory=list)
    """The parts of which it is the custodian."""
    accepted: list[AcceptedRound] = field(default_factory=list)
    """The rounds of the training that a seal may ask about."""
    ended: bool = False
    """Whether it answers the lead no more."""
    seal: SealAnswers | None = None
    """Set once the site is prepared for a seal."""

    def answer(self, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """`summarise`, for a round of the training."""
        sums = self.summarise(classes, broadcast)
        declined = bool(self.rounds and self.rounds.checks.declines(broadcast, sums))
        if not needs_every_round(kind := wire.unpack_kind(self.order.model)):
            self.accepted.clear()
        self.accepted.append(note_round(kind, classes, broadcast, None if declined else sums))
        return sums

    def summarise(self, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        """The site's answer to a broadcast, before any masks."""
        sums = self.cohort.summarise(wire.unpack_kind(self.order.model), classes, broadcast)
        if self.offsets.keys() <= sums.keys():
            sums |= {name: sums[name] + offset for name, offset in self.offsets.items()}
        return sums


class Site:
    def __init__(self, party: Party) -> None:
        self._party = party
        self._assignments: dict[str, Assignment] = {}
        self._dropped: set[tuple[str, str]] = set()
        self._leads: defaultdict[str, LeadRecord] = defaultdict(LeadRecord)
        self._lock = threading.Lock()

    def receive(self, delivery: Delivery) -> Delivered:
        """Take one numbered part of the records for a training. A repeated part changes nothing.

        A custodian names its classes only after the last, since a part may have a single subject.
        """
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
                cohort = Cohort(layout, Place.of(self._party.name, spec.sites))
                self._assignments[spec.name] = Assignment(order, cohort, linking)
            assignment = self._assignment(spec.name, order.change_id)
            parts = assignment.cohort.parts
            if delivery.part > len(parts):
                raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} is missing earlier records")
            if delivery.part == len(parts):
                owned = np.array(delivery.owned, dtype=np.int64)
                parts.append(SubjectRecords(encoded, np.array(labels, dtype=np.str_), owned))
                assignment.leaves += map(deepcopy, delivery.parts)
                assignment.complete = delivery.last
        if delivery.last:
            rows = sum(len(part.labels) for part in parts)
            self._party.journal.record("holds", what="records", model=spec.name, rows=rows)
        if not (delivery.last and assignment.leaves):
            return Delivered()
        found = {label for part in parts for label in part.labels.tolist()}
        return Delivered(classes=trainable_classes(wire.unpack_kind(spec), layout, found))

    def prepare(self, sent: TrainingTerms) -> Signed:
        """Take the controller's terms for a masked training or a seal, and return this site's key for it."""
        party, assignment = self._party, self._complete(self._assignment(sent.model, sent.change_id))
        order, layout = assignment.order, wire.unpack_layout(assignment.order.model.layout)
        kind, classes, width = wire.unpack_kind(order.model), tuple(sent.classes), layout.design_width
        if not 0 < len(classes) <= limits.CLASSES or max(sent.offsets.words, default=0) >= width - 1:
            raise InputError(f"the terms of {sent.model} do not fit its classes or its layout")
        trainable_classes(kind, layout, classes)
        terms = Terms(width, classes, wire.unpack_arrays(sent.given), sent.rows)
        with self._lock:
            if prepared := assignment.seal or assignment.rounds:
                return prepared.masks.key
            text = np.isin(np.arange(width), sent.offsets.words)
            source = Keyed(sent.offsets.seed or secrets.token_bytes(32))
            if sent.HasField("offsets"):
                drawn = all_offsets(kind, layout, text, classes, source, sent.offsets.subjects)
                named = {name.removeprefix(OFFSET): array for name, array in drawn.items()}
                assignment.offsets = {name: array for name, array in named.items() if name not in MARKS}
            if not sent.rounds:
                assignment.rounds = SiteRounds(
                    order, terms, party.signer, party.keyring, self._leads[sent.model]
                )
                return assignment.rounds.masks.key
            accepted = open_rounds(party, sent.rounds)
            # Two totals over nearly the same subjects would give the difference away.
            if (accepted.model, accepted.parts) != (sent.model, manifest_root(assignment.leaves)):
                message = f"{party.name} trained {sent.model} on other subjects than those of this seal"
                raise ExpungeError(Reason.RECORDS_MISMATCH, message)
            assignment.seal, assignment.ended = SealAnswers(party, order, terms, accepted), True
            return assignment.seal.masks.key

    def answer(self, sent: Round, lead: str) -> Round:
        """Compute this site's sums for one round, for the training's lead only."""
        assignment = self._assignment(sent.model, sent.change_id)
        if assignment.order.model.holder != lead:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"only its lead may train {sent.model}")
        if assignment.ended:
            raise ExpungeError(Reason.WRONG_STATE, f"{self._party.name} has ended the rounds of {sent.model}")
        rounds, masked = self._complete(assignment).rounds, is_masked(assignment.order.model)
        if masked and rounds is None:
            raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} does not have this training's terms")
        app = assignment.linking.extend(
            partial(apps.client_app, assignment.answer, rounds if masked else None)
        )
        return Round(model=sent.model, change_id=sent.change_id, message=grid.answer(app, sent.message))

    def end_rounds(self, sent: TrainingName) -> ClosedRounds:
        """Answer the lead no more, and give the controller what this site will need for the seal."""
        assignment = self._complete(self._assignment(sent.model, sent.change_id))
        assignment.ended, parts = True, manifest_root(assignment.leaves)
        accepted = AcceptedRounds(model=sent.model, parts=parts, rounds=assignment.accepted)
        return ClosedRounds(rounds=close_rounds(self._party, accepted))

    def answer_seal(self, sent: SumsChallenge) -> SealSums:
        """One piece of this site's masked answer to the auditor. After the last, it drops the records."""
        assignment = self._assignment(sent.model, sent.change_id)
        if assignment.seal is None:
            raise ExpungeError(Reason.WRONG_STATE, f"{sent.model} is not being sealed")
        rows = sum(len(part.labels) for part in assignment.cohort.parts)
        answer = assignment.seal.answer(sent, rows, assignment.summarise)
        with self._lock:
            if assignment.seal.finished and self._assignments.get(sent.model) is assignment:
                self._destroy(sent.model)
        return answer

    def release(self, model: str) -> Signed:
        """Drop a model's records, and sign that they are destroyed, and any refusal of the lead."""
        with self._lock:
            self._destroy(model)
            refusal = self._leads.get(model, LeadRecord()).refusal
        destroyed = ["records", "answers to rounds"]
        return self._party.signer.sign(Destruction(scope=model, destroyed=destroyed, refusal=refusal))

    def close(self) -> None:
        with self._lock:
            for model in list(self._assignments):
                self._drop(model)

    def _destroy(self, model: str) -> None:
        if self._drop(model):
            self._party.journal.record("destroyed", what="records", model=model)

    def _drop(self, model: str) -> bool:
        if assignment := self._assignments.pop(model, None):
            self._dropped.add((model, assignment.order.change_id))
            assignment.cohort.close()
            assignment.linking.close()
        return assignment is not None

    def _complete(self, assignment: Assignment) -> Assignment:
        if not assignment.complete:
            raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} does not have all its records")
        return assignment

    def _assignment(self, model: str, change_id: str) -> Assignment:
        assignment = self._assignments.get(model)
        if not assignment or assignment.order.change_id != change_id:
            # After a restart the records are gone, and the controller must start the training again.
            raise ExpungeError(Reason.UNAVAILABLE, f"{self._party.name} holds no records for this training")
        return assignment
