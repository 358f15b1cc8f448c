"""Ruling on a customer's evidence that a holder signed a false answer."""

import numpy as np

from expunge import limits
from expunge.arrays import Floats
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import answers
from expunge.evidence.signing import peek
from expunge.models.calibration import contradicts, numbers_of
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Answer, Evidence, OpenedRows, OpenedVector, Ruling, VectorScores
from expunge.vocabulary import Relation, Role
from expunge_auditor.audited_model import DISPUTED, AuditedModel
from expunge_auditor.judgement import MARGIN
from expunge_auditor.rechecks import Rechecks
from expunge_auditor.registry import Registry
from expunge_auditor.vector_scoring import VectorScoring, VerifiedRelease

REPLACED = "it answered from a version that it knew had been replaced"
FALSE_CLASSES = "it signed classes that the verified version does not have"
FALSE_SCORES = "it signed scores that the verified version does not give"
FALSE_CALIBRATION = "it signed a calibration that the verified version does not have"


class Disputes:
    """Evidence is believed only as far as the holder and the auditor signed it. None of it is kept."""

    def __init__(self, party: Party, registry: Registry, scoring: VectorScoring, rechecks: Rechecks) -> None:
        self._party, self._registry, self._scoring, self._rechecks = party, registry, scoring, rechecks

    def rule(self, evidence: Evidence) -> Ruling:
        """Revoke all that relies on the model. Raises `BAD_PROOF` unless the answer is proved false."""
        model = self._registry.get(peek(evidence.answer, Answer).model)
        name, holder = model.name, model.spec.holder
        answer = self._party.keyring.verify(evidence.answer, Answer, Role.PROCESSOR, holder)
        if not (finding := self._finding(model, answer, evidence)):
            raise ExpungeError(Reason.BAD_PROOF, "the evidence does not show that the answer is false")
        with self._registry.locked(model.spec):
            model = self._registry.get(name)
            ruling = Ruling(model=name, holder=holder, finding=finding, retired=model.retired)
            if not (model.retired or model.disputed):
                ruling.revoked = self._rechecks.lapse(model, f"{DISPUTED} ({finding})")
        return ruling

    def _finding(self, model: AuditedModel, answer: Answer, evidence: Evidence) -> str:
        if answer.number < min(answer.at_least, model.number):
            return REPLACED
        if len(evidence.vectors) > answers.Q + 1:
            raise InputError(f"an answer has at most {answers.Q + 1} vectors")
        # Those that the auditor has scored come first, since they need no release.
        for opened in sorted(evidence.vectors, key=lambda opened: not opened.HasField("verified")):
            if finding := self._vector_finding(model, answer, opened):
                return finding
        return self._rows_finding(model, answer, evidence.rows) if evidence.HasField("rows") else ""

    def _vector_finding(self, model: AuditedModel, answer: Answer, opened: OpenedVector) -> str:
        vector, scores = answers.unpack_vectors(opened.vector, model.layout, 1), np.array(opened.scores)
        if answers.vector_digest(opened.salt, opened.vector, scores) not in answer.vectors:
            raise ExpungeError(Reason.BAD_PROOF, "a vector or its scores are not those that were signed")
        if opened.HasField("verified"):
            true = self._party.keyring.verify(opened.verified, VectorScores, Role.AUDITOR)
        elif self._registry.is_linear(model):
            true = self._release(model, answer).scores(opened.vector)
        else:
            raise ExpungeError(Reason.BAD_PROOF, f"the auditor cannot score a vector for {model.name}")
        about = (answer.model, answer.version, answers.vector_hash(opened.vector))
        if (true.model, true.version, true.vector) != about:
            raise ExpungeError(Reason.BAD_PROOF, "the auditor's scores are of another version or vector")
        if true.classes != answer.classes:
            return FALSE_CLASSES
        if not answers.agrees(true, vector[0], scores):
            return FALSE_SCORES
        return FALSE_CALIBRATION if contradicts(answer.calibration, true.calibration) else ""

    def _rows_finding(self, model: AuditedModel, answer: Answer, rows: OpenedRows) -> str:
        encoded, scores = wire.unpack_encoded(rows.steps, model.layout), wire.unpack_array(rows.scores)
        digests = answers.rows_digest(rows.salts, rows.steps), answers.scores_digest(rows.salts, scores)
        # A digest does not cover the scores' shape, which is therefore taken from what is signed.
        if digests != (answer.rows, answer.scores) or scores.shape != (len(encoded), len(answer.classes)):
            raise ExpungeError(Reason.BAD_PROOF, "the rows or their scores are not those that were signed")
        if len(encoded) > limits.PREDICTION_ROWS:
            raise InputError(f"an answer has at most {limits.PREDICTION_ROWS} records", Reason.TOO_LARGE)
        release = self._release(model, answer, features := model.layout.design(encoded))
        if release.predictor.classes != tuple(answer.classes):
            return FALSE_CLASSES
        true = release.predictor.scores(encoded)
        # Scores that are not linear may be far larger than the weights.
        rounding = release.tolerance * np.linalg.norm(features, axis=1)[:, None] + model.resolution * abs(
            true
        )
        if (abs(scores - true) > MARGIN * rounding).any():
            return FALSE_SCORES
        return (
            FALSE_CALIBRATION
            if contradicts(answer.calibration, numbers_of(release.predictor.calibration))
            else ""
        )

    def _release(self, model: AuditedModel, answer: Answer, needed: Floats | None = None) -> VerifiedRelease:
        if any(each.spec.relation == Relation.OTHER for each in self._registry.lineage(model)):
            raise ExpungeError(
                Reason.BAD_PROOF, f"{model.name} has the relation other, so its holder may have changed it"
            )
        if model.version is None or answer.version != model.last_digest:
            raise ExpungeError(
                Reason.BAD_PROOF,
                f"the answer is not from the version of {model.name} that was last verified, "
                "and the auditor keeps no other to compare it with",
            )
        return self._scoring.release(model, needed)
