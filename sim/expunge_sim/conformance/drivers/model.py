"""Calling a model's holder, as the auditor and as a customer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.evidence.commitments import commit_draws, commit_state
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.v1 import Drawn, ModelName, ModelSpec, Prediction, PredictRequest, Shown, Signed, Version
from expunge.vocabulary import Audit, Relation, Role
from expunge_sim.conformance.environment import AUDITOR, Environment
from expunge_sim.conformance.expectations import expect, expect_equal
from expunge_sim.conformance.people import Person, model_of
from expunge_sim.expansion_oracle import expanded
from expunge_sim.oracle import features_of

SCORE_TOLERANCE = 1e-9
EXACT: dict[str, Any] = {"relation": Relation.TRAINED, "kind": "exact", "audit": Audit.Q1}


class RemoteModel:
    """A model at its holder. Each `expect_` method raises `Failed` if the model is otherwise."""

    def __init__(self, env: Environment, spec: ModelSpec) -> None:
        self.env, self.spec, self.name, self.holder = env, spec, spec.name, spec.holder
        self.layout = wire.unpack_layout(spec.layout)

    def version(self, signed: Signed) -> Version:
        """Verify that the holder signed a version of this model, and return it."""
        version = self.env.keyring.verify(signed, Version, Role.PROCESSOR, self.holder)
        expect_equal("the version's model", version.model, self.name)
        return version

    def show(self, *, brief: bool = False) -> Shown:
        request = ModelName(model=self.name, brief=brief)
        return self.env.client(self.holder, AUDITOR).call("Show", request, Shown)

    def state(self) -> State:
        """The state that the holder shows. Raises `Failed` unless it is the one that the holder signed."""
        shown = self.show()
        state, signed = wire.unpack_state(shown.state), self.version(shown.version).commitment
        expect(signed == commit_state(shown.salt, state), "the version does not commit to the state shown")
        return state

    def draws(self) -> Floats:
        """Those of the release. Raises `Failed` unless they are the ones that the version names."""
        if self.spec.source:
            source = ModelSpec(name=self.spec.source, holder=self.spec.source_holder, layout=self.spec.layout)
            return RemoteModel(self.env, source).draws()
        shown = self.show()
        draws, version = wire.unpack_draws(shown.draws), self.version(shown.version)
        if draws.size or version.HasField("drawn"):
            drawn = self.env.keyring.verify(version.drawn, Drawn, Role.AUDITOR)
            expect(
                drawn.digest == commit_draws(draws), "the draws shown are not those that the version names"
            )
        return draws

    def features(self, encoded: Encoded) -> Floats:
        """φ, as the protocol page defines it for this model's layout."""
        return features_of(expanded(self.layout, encoded))

    def weights(self, people: Sequence[Person]) -> Floats:
        """Those that the release must have, if the model is of just these people."""
        return model_of(people, self.spec.settings.get("l2", 1.0), self.draws(), self.layout)[1]

    def predict(self, encoded: bytes | None = None) -> Prediction:
        encoded = wire.pack_encoded(self.layout.synthesise(1, self.env.rng)) if encoded is None else encoded
        request = PredictRequest(model=self.name, steps=encoded)
        return self.env.client(self.holder, Role.CUSTOMER).call("Predict", request, Prediction)

    def expect_shows(self, people: Sequence[Person]) -> None:
        """The state must be, bit for bit, what training on just these people gives."""
        state, wanted = self.state(), model_of(people, layout=self.layout)[0]
        names = sorted(wanted.arrays.keys() - ({"moments"} if self.spec.audit == Audit.Q2 else set()))
        expect_equal("the classes shown", state.classes, wanted.classes)
        expect_equal("the arrays shown", sorted(state.arrays), names)
        for name in names:
            expect_equal(f"the shape of {name}", state.arrays[name].shape, wanted.arrays[name].shape)
            same = state.arrays[name].tobytes() == wanted.arrays[name].tobytes()
            expect(same, f"{name} is not, bit for bit, the sum over the records that the model should hold")

    def expect_scores(self, classes: Sequence[str], weights: Floats) -> None:
        queries = self.layout.synthesise(32, self.env.rng)
        answer, wanted = self.predict(wire.pack_encoded(queries)), self.features(queries) @ weights
        scores = wire.unpack_array(answer.scores)
        expect_equal("the classes served", tuple(answer.classes), tuple(classes))
        expect_equal("the shape of the scores", scores.shape, wanted.shape)
        error = np.abs(scores - wanted).max()
        expect(error <= SCORE_TOLERANCE, f"the scores served are up to {error:.1e} away from φᵀW")

    def expect_serves(self, people: Sequence[Person]) -> None:
        self.expect_scores(
            sorted({label for person in people for label in person.labels}), self.weights(people)
        )

    def expect_holds(self, people: Sequence[Person]) -> None:
        self.expect_shows(people)
        self.expect_serves(people)
