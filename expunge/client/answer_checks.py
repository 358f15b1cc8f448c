"""Checking one model's answers with the auditor, who never sees the records that they are about."""

import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum, auto

from expunge.arrays import Encoded, Floats
from expunge.client.connection import Connection
from expunge.client.saved_answers import FORMAT, AnswerWithheld
from expunge.client.signed_answers import SignedAnswer
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.answers import BLINDS, A, B, Q, R, agrees, new_checking, pack_vectors
from expunge.evidence.signing import peek
from expunge.features.layout import Layout
from expunge.models.calibration import Calibration, contradicts
from expunge.privacy.blinding import Vectors, combine, draw_blinds, draw_coefficients, draw_mixture
from expunge.protocol import wire
from expunge.protocol.specs import require_schema
from expunge.v1 import (
    Evidence,
    Prediction,
    PredictRequest,
    SavedAnswer,
    ScoreRequest,
    ServedModel,
    ServedModelRequest,
    Signed,
    VectorScores,
)

# The share of answers that are checked at random, beside those that are due.
CHECK_SHARE = 0.01
# For how long the auditor's word that a version is the latest is relied on.
CHECK_SECONDS = 5.0

_RANDOM = secrets.SystemRandom()


class Checked(StrEnum):
    """How far an answer was checked. Each includes those before it."""

    NOTHING = auto()
    SIGNATURE = auto()
    """Its holder signed it as from the version that the auditor had verified a few seconds before."""
    SCORES = auto()
    """The auditor's scores for a blinded sum of its records agree with it."""


class CannotCheck(ExpungeError):
    """An answer is due a check, and cannot have one. That blames nobody."""

    def __init__(self, reason: Reason, why: str) -> None:
        advice = "`--no-check`, or `check=False` in Python, takes it unchecked"
        super().__init__(reason, f"the answer cannot be checked, so it is withheld: {why}. {advice}")
        self.why = why


@dataclass(frozen=True)
class _Passed:
    """What the last check found."""

    version: tuple[object, ...]
    tolerance: float
    calibration: Calibration | None
    until: float


class ModelChecks:
    """Asks for one model's answers. Threads may share it."""

    def __init__(self, connection: Connection, model: str) -> None:
        self._peers, self._retry, self.model = connection.peers, connection.retry, model
        self.served = self._describe()
        self._passed: _Passed | None = None
        self._has_failed = False
        self._layouts: dict[int, Layout] = {}
        # A blind is used again until a check spends it. No two requests have the same one at once.
        self._unspent: defaultdict[int, deque[Vectors]] = defaultdict(deque)

    def ask(self, encoded: Encoded, share: float, schema: str = "") -> tuple[SignedAnswer, Checked]:
        """One call to the holder. Raises `AnswerWithheld`, or `CannotCheck`, which may be transient."""
        served, layout = self._for(encoded, schema)
        blinds = self._take_blinds(served.generation, layout) if served.linear else None
        checking = new_checking(served.number, blinds, served.generation)
        request = PredictRequest(model=self.model, steps=wire.pack_encoded(encoded), checking=checking)
        reply = self._call(request)
        answer = self._verified(
            lambda keys: SignedAnswer.verify(request, layout, encoded, blinds, reply, keys), reply
        )
        if (number := answer.statement.number) < checking.at_least:
            failure = f"it is from version {number}, and the auditor has verified version {checking.at_least}"
            raise self._withheld(failure, Evidence(answer=answer.signed))
        if not (passed := self._passed) or self._is_due(answer, passed, share):
            return answer, self._check(answer)
        answer.calibration = passed.calibration
        if blinds is not None:
            self._unspent[served.generation].append(blinds)
        return answer, Checked.SIGNATURE

    def saved(self, evidence: Evidence, failure: str = "") -> SavedAnswer:
        """An answer of this model, as it is kept."""
        holder = self.served.holder
        return SavedAnswer(format=FORMAT, model=self.model, holder=holder, failure=failure, evidence=evidence)

    def _for(self, encoded: Encoded, schema: str) -> tuple[ServedModel, Layout]:
        """The model, which is looked up again if these records do not fit it, and its layout."""
        for again in (False, True):
            served = self.served = self._describe() if again else self.served
            layout = self._layouts.get(served.generation) or wire.unpack_layout(served.layout)
            self._layouts = {served.generation: layout}
            fits = encoded.ndim == 2 and encoded.shape[1] == layout.width
            if fits and (not schema or served.schema in (schema, "")):
                return served, layout
        require_schema(self.model, served.schema, schema)
        raise InputError(f"a record must have {layout.width} features")

    def _take_blinds(self, generation: int, layout: Layout) -> Vectors:
        try:
            return self._unspent[generation].pop()
        except IndexError:
            return draw_blinds(layout, BLINDS)

    def _call(self, request: PredictRequest) -> Prediction:
        try:
            return self._peers.processor(self.served.holder).call(lambda stub: stub.Predict, request)
        except ExpungeError as error:
            if error.reason is not Reason.WRONG_STATE:
                raise
            self.served = self._describe()
            raise CannotCheck(
                Reason.UNAVAILABLE,
                f"{self.served.holder} is not at the version that the auditor has verified",
            ) from None

    def _verified(self, verify: Callable[[list[bytes]], SignedAnswer], reply: Prediction) -> SignedAnswer:
        with suppress(ExpungeError):
            return verify(self._keys)
        # The holder may have a new signing key.
        self.served = self._describe()
        try:
            return verify(self._keys)
        except ExpungeError as error:
            raise self._withheld(error.message, Evidence(answer=reply.answer)) from None

    def _is_due(self, answer: SignedAnswer, passed: _Passed, share: float) -> bool:
        if self._has_failed or passed.version != _version_of(answer):
            return True
        return (
            time.monotonic() > passed.until
            or _RANDOM.random() < share
            or not answer.adds_up(passed.tolerance)
        )

    def _check(self, answer: SignedAnswer) -> Checked:
        # Until a check passes, every answer is due one.
        self._passed, until = None, time.monotonic() + CHECK_SECONDS
        if not len(answer.rows.vectors):
            self.served = self._describe()
            self._require_verified(answer, self.served)
            self._passed = _Passed(_version_of(answer), 0.0, answer.calibration, until)
            return Checked.SIGNATURE
        rows, secret = answer.rows, draw_coefficients(len(answer.rows.encoded))
        vector = combine(rows.vectors[R], secret, rows.expanded)
        true = peek(self._score(answer, vector), VectorScores)
        if not _gives(true, answer, vector, answer.vector_scores[R] + secret @ rows.scores):
            raise self._withheld("it is not what the verified version gives", self._prove(answer))
        if not answer.adds_up(true.tolerance):
            raise self._withheld("its scores contradict each other", self._prove(answer))
        answer.calibration = Calibration.parse(true.calibration, len(answer.classes))
        self._passed = _Passed(_version_of(answer), true.tolerance, answer.calibration, until)
        return Checked.SCORES

    def _prove(self, answer: SignedAnswer) -> Evidence:
        """Two signatures that contradict each other, if there are such. Failing that, the records.

        The auditor sees a and b, or else q. With all three it could work out the records.
        """
        vectors, scores = answer.rows.vectors, answer.vector_scores

        def verified(vector: Vectors) -> Signed:
            return self._retry(lambda: self._score(answer, vector, final=True))

        secret = draw_mixture()
        with suppress(ExpungeError):
            true = peek(verified(mixed := secret @ vectors[[A, B]]), VectorScores)
            for place in (Q,) if _gives(true, answer, mixed, secret @ scores[[A, B]]) else (A, B):
                signed = verified(vectors[place])
                if not _gives(peek(signed, VectorScores), answer, vectors[place], scores[place]):
                    return Evidence(answer=answer.signed, vectors=[answer.opened(place, signed)])
        return answer.with_records()

    def _score(self, answer: SignedAnswer, vector: Vectors, *, final: bool = False) -> Signed:
        request = ScoreRequest(model=self.model, vector=pack_vectors(vector))
        with _needed_for_check():
            signed = self._peers.auditor.call(lambda stub: stub.ScoreVector, request)
        self._require_verified(answer, peek(signed, VectorScores), final=final)
        return signed

    def _require_verified(
        self, answer: SignedAnswer, latest: ServedModel | VectorScores, *, final: bool = False
    ) -> None:
        """Unless this answer is `final`, the error lets the caller ask again, for the auditor's version."""
        self.served.number, signed = latest.number, answer.statement
        if (signed.number, signed.version) != (latest.number, latest.version):
            why = f"it is from a version {signed.number} of {self.model} that the auditor has not verified"
            raise CannotCheck(Reason.WRONG_STATE if final else Reason.UNAVAILABLE, why)

    def _describe(self) -> ServedModel:
        request = ServedModelRequest(model=self.model)
        with _needed_for_check():
            served = self._peers.auditor.call(lambda stub: stub.GetServedModel, request)
        self._keys = list(served.signing_keys)
        return served

    def _withheld(self, failure: str, evidence: Evidence) -> AnswerWithheld:
        self._has_failed = True
        return AnswerWithheld(self.saved(evidence, failure))


def _version_of(answer: SignedAnswer) -> tuple[object, ...]:
    """All that the answers of one version have in common."""
    signed = answer.statement
    return signed.number, signed.version, answer.classes, tuple(signed.calibration)


def _gives(true: VectorScores, answer: SignedAnswer, vector: Vectors, scores: Floats) -> bool:
    miscalibrated = contradicts(answer.statement.calibration, true.calibration)
    return tuple(true.classes) == answer.classes and not miscalibrated and agrees(true, vector, scores)


@contextmanager
def _needed_for_check() -> Iterator[None]:
    """A model that is unknown or retired has no answer to withhold."""
    try:
        yield
    except ExpungeError as error:
        if error.reason in (Reason.NOT_FOUND, Reason.MODEL_RETIRED):
            raise
        raise CannotCheck(error.reason, error.message) from None
