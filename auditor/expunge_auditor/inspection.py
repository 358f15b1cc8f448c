"""Asking a holder what it has, and what it serves."""

from contextlib import AbstractContextManager

import numpy as np

from expunge.arrays import Encoded, Floats
from expunge.errors import ExpungeError, Reason
from expunge.evidence.answers import BLINDS, new_checking
from expunge.evidence.commitments import commit_draws
from expunge.models.calibration import Scored
from expunge.models.capabilities import Drifts, Q2Auditable, require
from expunge.models.kind import State
from expunge.models.predictor import Predictor, distil
from expunge.privacy.blinding import draw_blinds
from expunge.protocol import wire
from expunge.runtime.config import CUSTOMER
from expunge.runtime.party import Party
from expunge.v1 import Checking, Drawn, ModelName, Shown, Version
from expunge.vocabulary import Audit, Relation, Role
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.bad_answers import judging_answers
from expunge_auditor.examiner import Api, Examiner, check_serves, synthetic
from expunge_auditor.judgement import OWN_NOISE, Discrepancy
from expunge_auditor.q1 import ParameterExaminer, SumsExaminer
from expunge_auditor.q2 import LossExaminer
from expunge_auditor.registry import Registry
from expunge_auditor.snapshots import ShownVersion


def holder_answers() -> AbstractContextManager[None]:
    """A holder that is down is waited for. One that refuses, or sends nonsense, fails its audit."""
    return judging_answers(
        refused="the holder's answer cannot be used", nonsense="the holder's state is not a model of its kind"
    )


class Inspection:
    """The auditor's calls to holders. It sends queries with a customer's credential, not its own.

    Each call lets go of the lineage's lock, and so may raise `Overlap`.
    """

    def __init__(self, party: Party, registry: Registry) -> None:
        self._party, self._registry = party, registry
        self._as_customer = party.peers_as(CUSTOMER)

    def api(self, model: AuditedModel) -> Api:
        """The model's prediction API, asked in the form that a customer who checks uses."""

        def checking() -> Checking:
            linear = self._registry.is_linear(model)
            blinds = draw_blinds(model.layout, BLINDS) if linear else None
            return new_checking(model.number, blinds, model.spec.generation)

        def predict(encoded: Encoded) -> Scored:
            with self._registry.locks.released():
                return self._as_customer.predict(model.spec.holder, model.name, encoded, checking)

        return predict

    def examiner(self, model: AuditedModel) -> Examiner:
        examiner: type[Examiner] = SumsExaminer
        if model.spec.audit == Audit.Q2:
            require(model.kind, Q2Auditable)
            examiner = LossExaminer
        elif isinstance(model.kind, Drifts):
            examiner = ParameterExaminer
        return examiner(model.kind, model.layout, self.api(model), model.resolution)

    def show(self, model: AuditedModel, *, brief: bool = False) -> ShownVersion:
        """The holder's signed version and, unless `brief`, the state that it commits to."""
        holder = self._party.peers.processor(model.spec.holder)
        with self._registry.locks.released():
            reply = holder.bulk(lambda stub: stub.Show, ModelName(model=model.name, brief=brief), Shown)
        version = self._party.keyring.verify(reply.version, Version, Role.PROCESSOR, holder.name)
        if version.model != model.name:
            raise Discrepancy("the holder signed a version of another model")
        state = State((), {}) if brief else wire.unpack_state(reply.state)
        shown = ShownVersion(reply.version, version, reply.salt, state, self._own_draws(version, reply))
        if model.trained and not (brief or version.retired or shown.commits_to(state)):
            raise Discrepancy("the state shown is not the one that the holder signed")
        return shown

    def _own_draws(self, version: Version, reply: Shown) -> Floats:
        if not version.HasField("drawn"):
            return np.zeros(0)
        drawn, draws = (
            self._party.keyring.verify(version.drawn, Drawn, Role.AUDITOR),
            wire.unpack_draws(reply.draws),
        )
        if (drawn.model, drawn.digest) != (version.model, commit_draws(draws)):
            raise Discrepancy(OWN_NOISE)
        return draws

    def check_not_served(self, model: AuditedModel) -> None:
        """Raises `Discrepancy` if a retired model still answers."""
        try:
            self.api(model)(synthetic(model.layout, 1))
        except ExpungeError as error:
            if error.reason is Reason.MODEL_RETIRED:
                return
            raise
        raise Discrepancy("the model is said to be retired, and still answers")

    def served_predictor(self, model: AuditedModel, needed: Floats | None = None) -> Predictor:
        """What a model must serve, given its trained model's verified version. Q2 has to ask that holder."""
        root, *derived = self._registry.lineage(model)
        try:
            with holder_answers():
                kept = self._registry.snapshots.load(root.snapshot)
                predictor = self.examiner(root).verified_release(kept, needed).served
        except Discrepancy:
            raise ExpungeError(
                Reason.UNAVAILABLE, f"{root.name} does not serve its verified version"
            ) from None
        for step in derived:
            if step.spec.relation == Relation.DISTILLED:
                predictor = distil(step.layout, predictor.scored)
        return predictor

    def check_follows(self, model: AuditedModel) -> None:
        """Raises `Discrepancy` unless a derived model serves what its trained model now gives."""
        complaint = f"it does not serve what {model.spec.source} now gives"
        check_serves(self.api(model), model.layout, self.served_predictor(model), model.resolution, complaint)
