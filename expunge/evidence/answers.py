"""What a holder signs with each answer. It binds the holder, and shows no record and no score.

A customer sends three blinds, r, a and b. The holder scores those, and q = a + b + Σ dᵢ recordᵢ, whose
coefficients d follow from the scores that it gave. So a holder whose answer adds up, and is false, has also
signed a false score for a, b or q. None of these three shows a record by itself.
"""

import hashlib
import secrets
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.errors import InputError
from expunge.evidence.commitments import tagged_hash
from expunge.features.layout import Layout
from expunge.privacy.blinding import Vectors, check_vectors, coefficients_from, combine, length
from expunge.v1 import Answer, Checking, PredictRequest, VectorScores

# The places of the vectors. The first three are the blinds.
R, A, B, Q = range(4)
BLINDS = 3
SALT_BYTES = 16
# One for the rows, one for their scores, and one for each vector.
SALTS = 6


def new_checking(at_least: int, blinds: Vectors | None, generation: int | None = None) -> Checking:
    """What asks a holder for a signed answer. There are no blinds for a model that is not linear."""
    packed = b"" if blinds is None else pack_vectors(blinds)
    return Checking(
        at_least=at_least, salts=secrets.token_bytes(SALTS * SALT_BYTES), blinds=packed, generation=generation
    )


def pack_vectors(vectors: Vectors) -> bytes:
    """Vectors as they travel."""
    return vectors.astype("<i8", copy=False).tobytes()


# A customer sends the same blinds many times.
@lru_cache(64)
def unpack_blinds(data: bytes, layout: Layout) -> Vectors:
    """A request's three blinds. Raises as `unpack_vectors` does."""
    return unpack_vectors(data, layout, BLINDS)


def unpack_vectors(data: bytes, layout: Layout, count: int) -> Vectors:
    """Raises `InputError` unless these are so many vectors, each of which an auditor can score."""
    if len(data) != 8 * count * layout.design_width:
        raise InputError(f"this call takes {count} × {layout.design_width} values of 8 bytes as its vectors")
    check_vectors(layout, vectors := np.frombuffer(data, "<i8").reshape(count, -1))
    return vectors


def vector_hash(vector: bytes) -> bytes:
    """How the auditor's statement names the vector that it scored."""
    return tagged_hash("vector", vector)


def rows_digest(salts: bytes, steps: bytes) -> bytes:
    """An answer's digest of its encoded records."""
    return tagged_hash("rows", salts[:SALT_BYTES], steps)


def scores_digest(salts: bytes, scores: Floats) -> bytes:
    """An answer's digest of its records' scores."""
    return tagged_hash("scores", salts[SALT_BYTES : 2 * SALT_BYTES], _doubles(scores))


def vector_digest(salt: bytes, vector: bytes, scores: Floats) -> bytes:
    """An answer's digest of one vector with its scores."""
    return tagged_hash("scored", salt, vector, _doubles(scores))


def _doubles(values: Floats) -> bytes:
    return values.astype("<f8", copy=False).tobytes()


class ScoredRows:
    """A request with its rows' scores, from which the holder and the customer make the same statement.

    `encoded` and `blinds` are the request's, unpacked. `vectors` are r, a, b and q, or none without blinds.
    """

    def __init__(
        self,
        request: PredictRequest,
        layout: Layout,
        encoded: Encoded,
        blinds: Vectors | None,
        scores: Floats,
    ) -> None:
        self.request, self.encoded, self.scores = request, encoded, scores
        self._salts = salts = request.checking.salts
        if len(salts) != SALTS * SALT_BYTES:
            raise InputError(f"a signed answer takes {SALTS} salts of {SALT_BYTES} bytes")
        self._rows, self._scores = rows_digest(salts, request.steps), scores_digest(salts, scores)
        self.vectors: Vectors = np.empty((0 if blinds is None else Q + 1, layout.design_width), np.int64)
        if blinds is not None:
            seed = hashlib.shake_256(salts[:SALT_BYTES] + self._rows + self._scores)
            self.coefficients = coefficients_from(seed.digest(2 * len(encoded)))
            self.vectors[:Q], self.expanded = blinds, layout.expand(encoded)
            self.vectors[Q] = combine(blinds[A] + blinds[B], self.coefficients, self.expanded)

    def salt(self, place: int) -> bytes:
        """The salt of the vector at this place."""
        return self._salts[(2 + place) * SALT_BYTES : (3 + place) * SALT_BYTES]

    def statement(
        self,
        number: int,
        version: bytes,
        classes: tuple[str, ...],
        vector_scores: Floats,
        calibration: Iterable[float],
    ) -> Answer:
        """What a holder signs to say that the version of this number and digest gave these scores."""
        return Answer(
            model=self.request.model,
            number=number,
            version=version,
            at_least=self.request.checking.at_least,
            classes=classes,
            calibration=calibration,
            rows=self._rows,
            scores=self._scores,
            vectors=[
                vector_digest(self.salt(place), pack_vectors(self.vectors[place]), vector_scores[place])
                for place in range(len(self.vectors))
            ],
        )

    def implied_scores(self, vector_scores: Floats) -> Floats:
        """The scores that q must have, given those of a, b and the rows."""
        return np.asarray(vector_scores[A] + vector_scores[B] + self.coefficients @ self.scores)


def agrees(true: VectorScores, vector: Vectors, scores: Floats) -> bool:
    """Whether these are, up to rounding, the scores that the auditor gave for this vector."""
    wanted = np.array(true.scores)
    return scores.shape == wanted.shape and within(true.tolerance, vector, scores - wanted)


def within(tolerance: float, vector: Vectors, errors: Floats) -> bool:
    """Whether rounding explains these errors in a vector's scores. It never explains NaN."""
    return bool(abs(errors).max(initial=0) <= tolerance * length(vector))
