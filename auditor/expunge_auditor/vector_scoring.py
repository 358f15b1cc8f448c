"""Scoring customers' blinded vectors with the release that was last verified."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from expunge.arrays import Floats
from expunge.errors import ExpungeError, Reason
from expunge.evidence.answers import unpack_vectors, vector_hash
from expunge.models.calibration import numbers_of
from expunge.models.predictor import Predictor
from expunge.privacy.blinding import score_vectors
from expunge.runtime.party import Party
from expunge.v1 import ServedModel, Signed, VectorScores
from expunge.vocabulary import Role
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.inspection import Inspection
from expunge_auditor.locks import Overlap, repeated_on_overlap
from expunge_auditor.registry import Registry


@dataclass(frozen=True)
class VerifiedRelease:
    """What one verified version must serve. It is never stored."""

    model: AuditedModel
    predictor: Predictor

    @cached_property
    def tolerance(self) -> float:
        """The error in a score that rounding explains, for a vector of length 1 in any direction."""
        return self.model.resolution * self.predictor.kind.weight_norm(self.predictor.weights)

    def scores(self, vector: bytes) -> VectorScores:
        """Raises `InputError` for a vector that is malformed, too large, or outside the records' span."""
        model = self.model
        scores = score_vectors(unpack_vectors(vector, model.layout, 1)[0], self.predictor.weights)
        return VectorScores(
            model=model.name,
            number=model.number,
            version=model.last_digest,
            classes=self.predictor.classes,
            vector=vector_hash(vector),
            scores=scores.tolist(),
            tolerance=self.tolerance,
            calibration=numbers_of(self.predictor.calibration),
        )


class VectorScoring:
    """It never takes a lineage's lock, so customers and audits do not wait for each other."""

    def __init__(self, party: Party, registry: Registry, inspection: Inspection) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self._releases: dict[str, VerifiedRelease] = {}
        self._finding: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        registry.on_save.append(self._drop_replaced)

    def describe(self, name: str) -> ServedModel:
        """What a customer needs to check a model's answers. Raises unless they can be checked now."""
        model = self._in_good_standing(name)
        return ServedModel(
            holder=model.spec.holder,
            signing_keys=self._party.directory.named(model.spec.holder, Role.PROCESSOR).signing_keys,
            layout=model.spec.layout,
            schema=model.spec.schema.digest,
            linear=self._registry.is_linear(model),
            number=model.number,
            version=model.last_digest,
            generation=model.spec.generation,
        )

    @repeated_on_overlap
    def score(self, name: str, vector: bytes) -> Signed:
        """The signed `VectorScores` of a model's last verified version."""
        if not (release := self._releases.get(name)):
            if not self._registry.is_linear(model := self._in_good_standing(name)):
                raise ExpungeError(Reason.NOT_ALLOWED, f"the auditor cannot score a vector for {name}")
            with self._finding[name]:
                release = self._releases.get(name) or self._keep(model)
        return self._party.signer.sign(release.scores(vector))

    def release(self, model: AuditedModel, needed: Floats | None = None) -> VerifiedRelease:
        """Valid at least for the `needed` rows of φ. Raises `UNAVAILABLE` while the version is changing."""
        root = self._registry.lineage(model)[0]
        if root.name in self._registry.lost():
            raise ExpungeError(Reason.DAMAGED, f"the auditor has lost track of {root.name}")
        if root.retired or root.number != model.number:
            raise ExpungeError(Reason.UNAVAILABLE, f"{model.name} has yet to follow {root.name}")
        try:
            return VerifiedRelease(model, self._inspection.served_predictor(model, needed))
        finally:
            # This also explains any error, such as that its snapshot has just been destroyed.
            with self._registry.transaction():
                self._check_unchanged(root)

    def _keep(self, model: AuditedModel) -> VerifiedRelease:
        release = self.release(model)
        # No model is saved during another thread's transaction, so none is saved between these two lines.
        with self._registry.transaction():
            self._check_unchanged(model)
            self._releases[model.name] = release
        return release

    def _check_unchanged(self, model: AuditedModel) -> None:
        if _standing(self._registry.get(model.name)) != _standing(model):
            raise Overlap(model.name)

    def _drop_replaced(self, name: str, model: AuditedModel | None) -> None:
        if (release := self._releases.get(name)) and _standing(release.model) != (model and _standing(model)):
            del self._releases[name]

    def _in_good_standing(self, name: str) -> AuditedModel:
        model = self._registry.get(name)
        if model.retired:
            raise ExpungeError(Reason.MODEL_RETIRED, f"{name} is retired")
        if model.lapse:
            raise ExpungeError(Reason.AUDIT_FAILED, f"{name} has failed: {model.lapse}")
        if model.version is None:
            raise ExpungeError(Reason.WRONG_STATE, f"the auditor has verified no version of {name}")
        return model


def _standing(model: AuditedModel) -> tuple[bytes, str]:
    return model.last_digest, model.lapse
