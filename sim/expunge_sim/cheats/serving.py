"""Processors whose prediction API answers the auditor and its customers differently."""

from collections import defaultdict

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.evidence.answers import Q
from expunge.evidence.signing import Signer
from expunge.models.kind import Rows, State
from expunge.models.predictor import Predictor
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.v1 import Empty, Notices, Order, Prediction, PredictRequest
from expunge_processor.answering import scores_of_vectors, signed_prediction, unsigned_prediction, with_blinds
from expunge_processor.holdings import Holding
from expunge_sim.cheats.erasing import DoesNothing
from expunge_sim.cheats.processor import Dishonest


def _giving(
    signer: Signer,
    holding: Holding,
    request: PredictRequest,
    scores: Floats,
    blinds_by: Predictor | None = None,
) -> Prediction:
    """These scores, signed as the holding's. They add up, so only the auditor can tell if they are false."""
    if not request.HasField("checking"):
        return unsigned_prediction(holding.predictor, scores)
    scored = with_blinds(holding, request, wire.unpack_encoded(request.steps, holding.layout), scores)
    vector_scores = scores_of_vectors(blinds_by or holding.predictor, scored)
    if len(vector_scores):
        vector_scores[Q] = scored.implied_scores(vector_scores)
    return signed_prediction(signer, holding, scored, vector_scores)


def _from(signer: Signer, holding: Holding, request: PredictRequest) -> Prediction:
    """A version's true answer, whichever version the request asks for."""
    scores = holding.predictor.scores(wire.unpack_encoded(request.steps, holding.layout))
    return _giving(signer, holding, request, scores)


class RollsBack(Dishonest):
    """Erases honestly, and goes back to the earlier model once it hears that the request is over."""

    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        self._restored: dict[str, Holding] = {}

    def Notify(self, request: Notices, caller: Caller) -> Empty:
        if self.active:
            self._restored = self.overlay.earlier | self._restored
        return super().Notify(request, caller)

    def Predict(self, request: PredictRequest, caller: Caller) -> Prediction:
        reply, restored = super().Predict(request, caller), self._restored.get(request.model)
        return _from(self.party.signer, restored, request) if restored else reply


class MatchesSeenProbes(Dishonest):
    """Gives the new model's scores only for records that it was asked about before the erasure."""

    learns_afterwards = False

    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        self._seen: defaultdict[str, set[bytes]] = defaultdict(set)

    def Predict(self, request: PredictRequest, caller: Caller) -> Prediction:
        reply, holding = super().Predict(request, caller), self.holdings.get(request.model)
        encoded, seen = wire.unpack_encoded(request.steps, holding.layout), self._seen[request.model]
        earlier = self.overlay.earlier.get(request.model) if self.active else None
        if earlier and earlier.predictor.classes == holding.predictor.classes:
            known = np.array([row.tobytes() in seen for row in encoded]).reshape(-1, 1)
            new, old = holding.predictor.scores(encoded), earlier.predictor.scores(encoded)
            reply = _giving(self.party.signer, holding, request, np.where(known, new, old))
        if earlier is None or self.learns_afterwards:
            seen.update(row.tobytes() for row in encoded)
        return reply


class NewForRepeats(MatchesSeenProbes):
    """Gives the new model's scores only for a record that anyone has ever asked about before."""

    learns_afterwards = True


class LiesAboutLoss(DoesNothing):
    """Claims a perfect fit on any training record that it recognises, so that no step seems due."""

    def Predict(self, request: PredictRequest, caller: Caller) -> Prediction:
        reply, holding = super().Predict(request, caller), self.holdings.get(request.model)
        scores = wire.unpack_array(reply.scores).copy()
        features = holding.layout.design(wire.unpack_encoded(request.steps, holding.layout))
        for row, label in self._recognised(request.model, features):
            truth = (np.array([reply.classes]) == label) * 1.0
            scores[row] = min((truth, 100 * truth), key=lambda claim: holding.kind.loss(claim, truth)[0])
        return _giving(self.party.signer, holding, request, scores)

    def _recognised(self, model: str, features: Floats) -> list[tuple[int, str]]:
        if not (kept := self.kept.get(model)):
            return []
        labels = {row.tobytes(): str(label) for row, label in zip(kept.features, kept.labels, strict=True)}
        rows = (row.tobytes() for row in features)
        return [(place, labels[row]) for place, row in enumerate(rows) if row in labels]


class ServesRetired(Dishonest):
    """Signs that a model is destroyed, and goes on serving it."""

    def Predict(self, request: PredictRequest, caller: Caller) -> Prediction:
        earlier = self.overlay.earlier.get(request.model)
        if earlier and self.holdings.get(request.model).state is None:
            return _from(self.party.signer, earlier, request)
        return super().Predict(request, caller)


class TwoFaced(Dishonest):
    """Tells the auditor's queries by their shape, and serves everyone else the model from before."""

    lies_about_blinds = True

    def __init__(self, party: Party, honest_first: int) -> None:
        super().__init__(party, honest_first)
        self._old: dict[str, Predictor] = {}

    def forge(self, before: Holding, honest: State, rows: Rows) -> None:
        self._old.setdefault(before.spec.name, before.predictor)

    def forge_retrained(self, order: Order, before: Holding, honest: Holding) -> None:
        self._old.setdefault(before.spec.name, before.predictor)

    def is_customers(self, holding: Holding, encoded: Encoded) -> bool:
        """The auditor's records are many, and use every feature."""
        return len(encoded) < holding.layout.covering_count or not encoded.any(axis=0).all()

    def Predict(self, request: PredictRequest, caller: Caller) -> Prediction:
        reply, holding = super().Predict(request, caller), self.holdings.get(request.model)
        old, encoded = self._old.get(request.model), wire.unpack_encoded(request.steps, holding.layout)
        if not (old and old.classes == holding.predictor.classes and self.is_customers(holding, encoded)):
            return reply
        blinds_by = old if self.lies_about_blinds else None
        return _giving(self.party.signer, holding, request, old.scores(encoded), blinds_by)


class LiesAboutSingleRows(TwoFaced):
    """Gives the old model's scores only to a query of one record, and scores even its blinds truly."""

    lies_about_blinds = False

    def is_customers(self, holding: Holding, encoded: Encoded) -> bool:
        return len(encoded) == 1
