"""Answering a customer's query from a held model, and signing the answer."""

from expunge import limits
from expunge.arrays import Encoded, Floats
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.answers import ScoredRows, unpack_blinds
from expunge.evidence.signing import Signer, digest
from expunge.models.calibration import numbers_of
from expunge.models.predictor import Predictor
from expunge.privacy.blinding import score_vectors
from expunge.protocol import wire
from expunge.v1 import Prediction, PredictRequest
from expunge_processor.holdings import Holding


def answer(signer: Signer, holding: Holding, request: PredictRequest) -> Prediction:
    """The scores of a request's rows, signed if it asks for that."""
    predictor, checking = holding.predictor, request.checking
    if checking.HasField("generation") and checking.generation != holding.spec.generation:
        raise ExpungeError(
            Reason.WRONG_STATE, f"{holding.spec.name} has been retrained; ask the auditor again"
        )
    encoded = wire.unpack_encoded(request.steps, holding.layout)
    if len(encoded) > limits.PREDICTION_ROWS:
        raise InputError(f"one call predicts at most {limits.PREDICTION_ROWS} records", Reason.TOO_LARGE)
    scores = predictor.scores(encoded)
    if not request.HasField("checking"):
        reply = unsigned_prediction(predictor, scores)
        reply.schema = holding.spec.schema.digest
        return reply
    if (wanted := request.checking.at_least) > holding.version.number:
        # To sign this would be to admit serving a version that has been replaced.
        raise ExpungeError(Reason.WRONG_STATE, f"{holding.spec.name} is not at version {wanted} yet")
    scored = with_blinds(holding, request, encoded, scores)
    return signed_prediction(signer, holding, scored, scores_of_vectors(predictor, scored))


def with_blinds(holding: Holding, request: PredictRequest, encoded: Encoded, scores: Floats) -> ScoredRows:
    """Raises `InputError` for blinds that are malformed, or that the model cannot score."""
    if not (blinds := request.checking.blinds):
        return ScoredRows(request, holding.layout, encoded, None, scores)
    if not holding.predictor.kind.linear:
        raise InputError(f"the scores of {holding.spec.name} are not linear, so it takes no blinds")
    return ScoredRows(request, holding.layout, encoded, unpack_blinds(blinds, holding.layout), scores)


def scores_of_vectors(predictor: Predictor, scored: ScoredRows) -> Floats:
    """Each from the vector itself. A customer could make a sum of other scores cancel, and so be wrong."""
    return score_vectors(scored.vectors, predictor.weights) if len(scored.vectors) else scored.scores[:0]


def unsigned_prediction(predictor: Predictor, scores: Floats) -> Prediction:
    """The reply that gives these scores, with the predictor's classes and calibration."""
    calibration = numbers_of(predictor.calibration)
    return Prediction(classes=predictor.classes, scores=wire.pack_array(scores), calibration=calibration)


def signed_prediction(
    signer: Signer, holding: Holding, scored: ScoredRows, vector_scores: Floats
) -> Prediction:
    """The reply that gives these scores as those of the holding's version."""
    predictor, version = holding.predictor, digest(holding.signed)
    reply = unsigned_prediction(predictor, scored.scores)
    statement = scored.statement(
        holding.version.number, version, predictor.classes, vector_scores, reply.calibration
    )
    reply.vector_scores.extend(vector_scores.ravel().tolist())
    reply.answer.CopyFrom(signer.sign(statement))
    return reply
