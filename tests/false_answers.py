"""For tests of checked answers: scripting a party's answers, and having a holder lie."""

import numpy as np
import pytest

from expunge.client import AnswerWithheld
from expunge.errors import ExpungeError
from expunge.evidence.answers import Q
from expunge.protocol import wire
from expunge_processor import answering

DERIVED = [
    {"name": "replica", "source": "model", "relation": "replica", "holder": "a"},
    {"name": "student", "source": "model", "relation": "distilled", "holder": "a"},
]


def intercept(client, party, method, script=lambda request, honestly: honestly(request)):
    """Answer a party's calls of one method by a script. Returns the list to which each request is added."""
    server, requests = client.fleet.servers[party], []
    dispatch = server.dispatch

    def scripted(name, request, caller):
        if name != method or caller.name != "customer":
            return dispatch(name, request, caller)
        requests.append(request)
        return script(request, lambda sent: dispatch(name, sent, caller))

    server.dispatch = scripted
    return requests


def lie(client, alter, model="model"):
    """Have the holder sign whatever `alter(scores, vector_scores)` makes of the truth. Its q adds up."""
    servicer = client.fleet.servers["a"].servicer

    def script(request, honestly):
        holding, scores = servicer.holdings.get(model), wire.unpack_array(honestly(request).scores).copy()
        errors = np.zeros((4, scores.shape[1]))
        alter(scores, errors)
        scored = answering.with_blinds(
            holding, request, wire.unpack_encoded(request.steps, holding.layout), scores
        )
        vector_scores = answering.scores_of_vectors(holding.predictor, scored)
        if len(vector_scores):
            vector_scores[:Q] += errors[:Q]
            vector_scores[Q] = scored.implied_scores(vector_scores) + errors[Q]
        return answering.signed_prediction(servicer.party.signer, holding, scored, vector_scores)

    intercept(client, "a", "Predict", script)


def withheld(client, rows, model="model"):
    with pytest.raises(AnswerWithheld) as raised:
        client.predict(model, rows)
    return raised.value


def refusal(call, *arguments, **options):
    with pytest.raises(ExpungeError) as raised:
        call(*arguments, **options)
    return raised.value
