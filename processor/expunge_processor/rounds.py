"""A site's side of a masked training: it answers each round once, and refuses a lead that probes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from expunge.aggregation.exposure import refusal_of
from expunge.aggregation.masks import Masks, Share, signed_by_each, total_of
from expunge.arrays import Arrays
from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import commit_state
from expunge.evidence.signing import Keyring, Signer
from expunge.models.capabilities import LearnsWithNoise, round_checks
from expunge.models.kind import State
from expunge.models.rounds import FINISHED, Objection, Terms
from expunge.protocol import wire
from expunge.v1 import Order, Signed, StepEvidence
from expunge.vocabulary import Role

# The collector of evidence. No party has this name.
THE_SITES = ""
# An honest lead that starts again repeats its broadcasts, unless rounding sends it another way.
MOST_PATHS = 2


@dataclass
class LeadRecord:
    """What a site remembers of one model's lead, over all the attempts to train the model."""

    refusal: str = ""
    """Why the site answers this lead no more."""
    questions: dict[int, set[bytes]] = field(default_factory=dict)
    """The hash of every broadcast that it has answered, by the number of records that were trained on."""


@dataclass
class _Round:
    broadcast: Arrays
    evidence: Signed | None = None
    answered: bool = False
    share: Share | None = None


class SiteRounds:
    """One site's rounds of one training order. They are numbered from 0.

    A lead that breaks a rule gets `LEAD_REFUSED`, then and for ever after.
    """

    def __init__(
        self, order: Order, terms: Terms, signer: Signer, keyring: Keyring, record: LeadRecord
    ) -> None:
        self.order, self.terms, self.masks = order, terms, Masks(order, signer)
        self._signer, self._keyring, self._record = signer, keyring, record
        self.kind = wire.unpack_kind(order.model)
        self.checks = round_checks(self.kind, terms)
        self._questions: list[bytes] = []
        self._last: _Round | None = None
        self._present: _Round | None = None
        self._lock = threading.Lock()

    def evidence(self, number: int, classes: Sequence[str], broadcast: Arrays) -> Signed:
        """This site's signed `StepEvidence` on the step to a round's broadcast."""
        with self._judging():
            if (evidence := self._open(number, classes, broadcast).evidence) is None:
                raise Objection("it asks for evidence on a round that has none")
            return evidence

    def answer(
        self,
        number: int,
        classes: Sequence[str],
        broadcast: Arrays,
        statements: Sequence[Signed],
        summarise: Callable[[], Arrays],
    ) -> Share | None:
        """The masked answer to a round, or None if the site declines it. A repeat gets the same.

        The `statements` are every site's key in round 0, and afterwards any evidence.
        """
        with self._judging():
            present, question = self._open(number, classes, broadcast), self._questions[-1]
            if not present.answered:
                self._verify(number, broadcast, statements)
                own = summarise()
                if not self.checks.declines(broadcast, own):
                    whole, lead = self.kind.sums_are_whole(broadcast), self.order.model.holder
                    present.share = self.masks.share(lead, number, question, own, whole=whole)
                present.answered, self._last = True, None
            return present.share

    @contextmanager
    def _judging(self) -> Iterator[None]:
        with self._lock:
            if not self._record.refusal:
                try:
                    yield
                    return
                except Objection as objection:
                    self._record.refusal = str(objection)
            raise refusal_of(self._signer.name, self.order.model.holder, self._record.refusal)

    def _open(self, number: int, classes: Sequence[str], broadcast: Arrays) -> _Round:
        """The present round, or the next if this broadcast may follow it."""
        asked, last = self._questions, self._present
        if tuple(classes) != self.terms.classes:
            raise Objection("its classes are not those that the controller ordered")
        question = commit_state(b"", State(self.terms.classes, broadcast))
        if last and number < len(asked):
            if question != asked[number]:
                raise Objection("it asks two questions in one round, which would use the masks twice")
            if number < len(asked) - 1:
                raise ExpungeError(Reason.UNAVAILABLE, f"{self._signer.name} has gone on to a later round")
            return last
        if number >= self.checks.most_rounds:
            raise Objection(FINISHED)
        if number > len(asked) or (last and not last.answered):
            raise Objection("it has left out a round")
        self._count(question)
        present = _Round(broadcast)
        if last is None:
            self.checks.begin(broadcast)
        else:
            sums = self.checks.follow(last.broadcast, last.share.sums if last.share else None, broadcast)
            if self.checks.has_evidence:
                statement = self._statement(number, question)
                statement.sums.CopyFrom(
                    self.masks.share(THE_SITES, number, question, sums, whole=False).piece()
                )
                present.evidence = self._signer.sign(statement)
        asked.append(question)
        self._last, self._present = last, present
        return present

    def _count(self, question: bytes) -> None:
        """A lead must not gain rounds by making the training start again. A noisy fit is charged instead."""
        if not isinstance(self.kind, LearnsWithNoise):
            questions = self._record.questions.setdefault(self.terms.rows, set())
            questions.add(question)
            if len(questions) > MOST_PATHS * self.checks.most_rounds:
                raise Objection("it asks new questions each time that the training starts again")

    def _verify(self, number: int, broadcast: Arrays, statements: Sequence[Signed]) -> None:
        try:
            if self._last is None:
                return self.masks.agree(statements, self._keyring)
            if not self.checks.has_evidence:
                return None
            wanted, pieces = self._statement(number, self._questions[-1]), []
            for site, signed in signed_by_each(self.order, statements, "evidence").items():
                found = self._keyring.verify(signed, StepEvidence, Role.PROCESSOR, site)
                if any(getattr(found, f.name) != value for f, value in wanted.ListFields()):
                    raise Objection(f"the evidence of {site} is about another step")
                pieces.append(found.sums)
            total = total_of(pieces)
        except ExpungeError as error:
            raise Objection(error.message) from None
        return self.checks.confirm(self._last.broadcast, broadcast, total)

    def _statement(self, number: int, question: bytes) -> StepEvidence:
        order = self.order
        return StepEvidence(
            model=order.model.name, change_id=order.change_id, round=number, question=question
        )
