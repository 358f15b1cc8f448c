"""One answer as a customer has it: what can be checked without the auditor, and what can be shown of it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.errors import InputError
from expunge.evidence.answers import SALT_BYTES, Q, ScoredRows, pack_vectors, within
from expunge.evidence.signing import verify
from expunge.features.layout import Layout
from expunge.models.calibration import Calibration
from expunge.privacy.blinding import Vectors
from expunge.protocol import wire
from expunge.v1 import Answer, Evidence, OpenedRows, OpenedVector, Prediction, PredictRequest, Signed


@dataclass
class SignedAnswer:
    """Scores whose holder has signed them, for exactly the request that was sent."""

    signed: Signed
    statement: Answer
    classes: tuple[str, ...]
    rows: ScoredRows
    vector_scores: Floats
    calibration: Calibration | None
    """The holder's, until a check puts the auditor's in its place."""

    @classmethod
    def verify(
        cls,
        request: PredictRequest,
        layout: Layout,
        encoded: Encoded,
        blinds: Vectors | None,
        reply: Prediction,
        keys: Iterable[bytes],
    ) -> "SignedAnswer":
        """Raises `ExpungeError`, which says what is wrong with the reply."""
        if not reply.HasField("answer"):
            raise InputError("it is not signed")
        statement, classes = verify(reply.answer, Answer, keys), tuple(reply.classes)
        rows = ScoredRows(request, layout, encoded, blinds, scores := wire.unpack_array(reply.scores))
        vector_scores = np.array(list(reply.vector_scores))
        shape = len(rows.vectors), len(classes)
        if scores.shape != (len(encoded), len(classes)) or len(vector_scores) != shape[0] * shape[1]:
            raise InputError("it does not have one score a record and class")
        vector_scores = vector_scores.reshape(shape)
        if statement != rows.statement(
            statement.number, statement.version, classes, vector_scores, reply.calibration
        ):
            raise InputError("what was signed is not this request with these scores")
        calibration = Calibration.parse(reply.calibration, len(classes))
        return cls(reply.answer, statement, classes, rows, vector_scores, calibration)

    def adds_up(self, tolerance: float) -> bool:
        """Whether q's scores are those that the others imply. An answer without blinds always does."""
        if not len(self.vector_scores):
            return True
        errors = self.vector_scores[Q] - self.rows.implied_scores(self.vector_scores)
        return within(tolerance, self.rows.vectors[Q], errors)

    def opened(self, place: int, verified: Signed | None = None) -> OpenedVector:
        """One vector with the holder's scores, and with the auditor's if they are given."""
        vector, scores = pack_vectors(self.rows.vectors[place]), self.vector_scores[place].tolist()
        return OpenedVector(salt=self.rows.salt(place), vector=vector, scores=scores, verified=verified)

    def with_records(self) -> Evidence:
        """All that the holder signed, which shows the customer's records."""
        request = self.rows.request
        salts, scores = request.checking.salts[: 2 * SALT_BYTES], wire.pack_array(self.rows.scores)
        return Evidence(
            answer=self.signed,
            vectors=map(self.opened, range(len(self.vector_scores))),
            rows=OpenedRows(salts=salts, steps=request.steps, scores=scores),
        )
