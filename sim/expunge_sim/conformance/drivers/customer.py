"""Asking for signed answers and for the auditor's scores, as a customer who checks."""

from collections.abc import Sequence

import numpy as np

from expunge import v1 as pb
from expunge.client.signed_answers import SignedAnswer
from expunge.errors import ExpungeError
from expunge.evidence.answers import BLINDS, new_checking, pack_vectors
from expunge.privacy.blinding import LARGEST, Vectors, draw_blinds, length, score_vectors
from expunge.protocol import wire
from expunge.vocabulary import Role
from expunge_sim.conformance.drivers.model import SCORE_TOLERANCE, RemoteModel
from expunge_sim.conformance.environment import AUDITOR
from expunge_sim.conformance.expectations import Failed, expect
from expunge_sim.conformance.people import Person


def predict(
    model: RemoteModel, checking: pb.Checking, records: int = 5
) -> tuple[pb.PredictRequest, pb.Prediction]:
    """A request about random records, and the holder's reply."""
    steps = wire.pack_encoded(model.layout.synthesise(records, model.env.rng))
    request = pb.PredictRequest(model=model.name, steps=steps, checking=checking)
    return request, model.env.client(model.holder, Role.CUSTOMER).call("Predict", request, pb.Prediction)


def signed_answer(
    model: RemoteModel, at_least: int = 0, *, blinded: bool = True, records: int = 5
) -> SignedAnswer:
    """Raises `Failed` unless the holder signs the request and its scores as the protocol says."""
    blinds = draw_blinds(model.layout, BLINDS) if blinded else None
    request, reply = predict(model, new_checking(at_least, blinds), records)
    encoded, keys = (
        wire.unpack_encoded(request.steps, model.layout),
        model.env.entry(model.holder).signing_keys,
    )
    try:
        return SignedAnswer.verify(request, model.layout, encoded, blinds, reply, keys)
    except ExpungeError as error:
        raise Failed(f"the answer is not as it should be: {error}") from None


def expect_scores_vectors(model: RemoteModel, people: Sequence[Person]) -> None:
    """The holder must score r, a, b and q with the release of a model of just these people."""
    answer, weights = signed_answer(model), model.weights(people)
    for name, vector, scores in zip("rabq", answer.rows.vectors, answer.vector_scores, strict=True):
        error = np.abs(scores - score_vectors(vector, weights)).max() / length(vector)
        expect(error <= SCORE_TOLERANCE, f"the scores of {name} are wrong by {error:.1e} of its length")


def bad_vectors(model: RemoteModel, count: int) -> dict[str, bytes]:
    """So many vectors, spoilt in each of the ways for which they must be refused."""
    good = draw_blinds(model.layout, count)
    unbalanced = good.copy()
    unbalanced[-1, model.layout.summed_starts[0]] += 1
    huge = good * (2 * LARGEST // np.abs(good).max() + 1)
    return {
        "a vector that is cut short": pack_vectors(good)[:-8],
        "a vector whose block does not add up to its constant": pack_vectors(unbalanced),
        "a vector with an entry over 2^50": pack_vectors(huge),
    }


def score(model: RemoteModel, vector: Vectors | bytes) -> pb.Signed:
    """The auditor's signed `VectorScores`."""
    data = vector if isinstance(vector, bytes) else pack_vectors(vector)
    request = pb.ScoreRequest(model=model.name, vector=data)
    return model.env.client(AUDITOR, Role.CUSTOMER).call("ScoreVector", request, pb.Signed)


def dispute(model: RemoteModel, evidence: pb.Evidence) -> pb.Ruling:
    """The auditor's ruling."""
    return model.env.client(AUDITOR, Role.CUSTOMER).call("Dispute", evidence, pb.Ruling)
