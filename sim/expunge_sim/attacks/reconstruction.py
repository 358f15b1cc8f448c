"""Rebuilding each erased person's record, from two versions of a model or from the one that is left."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from expunge import attacks
from expunge.arrays import Floats
from expunge.attacks import Likeness, Model, Sample
from expunge.attacks.separation import proportion
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import State
from expunge_operator.results import Json
from expunge_sim.attacks.plan import Variant
from expunge_sim.attacks.scene import Scene, Target
from expunge_sim.attacks.trial import Trial, score

# A person is singled out when fewer than this share of others resemble the rebuilt record as much.
SINGLED_OUT = 0.01


class Reconstruction(Trial):
    """People leave one at a time. Someone with several records is compared by their mean."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.present = scene.members
        self._likenesses: defaultdict[Variant, dict[str, Likeness]] = defaultdict(dict)
        owners = scene.remaining.owners()
        self._crowd = np.zeros((owners.max() + 1, scene.schema.layout.width))
        np.add.at(self._crowd, owners, scene.remaining.features / np.bincount(owners)[owners, None])

    @abstractmethod
    def rebuild(self, leaving: Sample, staying: Sample) -> Iterator[tuple[Variant, Floats]]:
        """What the attacker gets from each model. `present` is still everyone before this erasure."""

    def erased(self, subject: str) -> None:
        own = np.asarray(self.present.subjects) == subject
        leaving, staying = self.present[own], self.present[~own]
        # The attacks compare score columns, so they say nothing once a class has gone.
        if len(np.unique(staying.labels)) == len(self.scene.classes):
            for variant, rebuilt in self.rebuild(leaving, staying):
                record = leaving.features.mean(axis=0)
                self._likenesses[variant][subject] = attacks.likeness(rebuilt, record, self._crowd)
        self.present = staying

    def conclude(self) -> None:
        self.found = {variant: self._summary(found) for variant, found in self._likenesses.items()}

    def _summary(self, found: dict[str, Likeness]) -> Json:
        hits = sum(each.closer < SINGLED_OUT for each in found.values())
        worst = min(found, key=lambda subject: (found[subject].closer, -found[subject].cosine))
        # In a small crowd, being the closest of all is likelier than the threshold says.
        chance = float(np.ceil(SINGLED_OUT * len(self._crowd))) / (len(self._crowd) + 1)
        return score(proportion(hits, len(found)), chance) | {
            "singled_out": hits,
            "tried": len(found),
            "cosine": round(float(np.median([each.cosine for each in found.values()])), 3),
            "cosine_by_chance": round(float(np.median([each.chance for each in found.values()])), 3),
            "worst_off": {"subject": worst, "cosine": round(found[worst].cosine, 3)},
        }


class Versions(Reconstruction):
    """The attacker saved the model's answers before the erasure, and has records like those that stay."""

    def begin(self) -> None:
        self._earlier = self._saved(self.scene.before())
        self._refitted = self._fitted(self.present)

    def rebuild(self, leaving: Sample, staying: Sample) -> Iterator[tuple[Variant, Floats]]:
        if served := self.scene.served():
            earlier, self._earlier = self._earlier, self._saved(served)
            yield Variant.AFTER, self._difference(earlier, self._earlier)
        earlier, self._refitted = self._refitted, self._fitted(staying)
        yield Variant.RETRAINED, self._difference(earlier, self._refitted)

    def _fitted(self, sample: Sample) -> Model:
        return self.scene.target(self.scene.kind, self.scene.fit(sample)).model

    def _difference(self, old: Model, new: Model) -> Floats:
        scene = self.scene
        return attacks.from_versions(
            scene.kind, scene.schema.layout, old, new, scene.remaining, len(self.present)
        )

    def _saved(self, target: Target) -> Model:
        """The attack always asks the same questions, so one run of it saves every answer that it needs."""
        answers: dict[bytes, Floats] = {}

        def model(features: Floats) -> Floats:
            if (asked := features.tobytes()) not in answers:
                answers[asked] = target.model(features)
            return answers[asked]

        self._difference(model, model)
        return model


class Leftover(Reconstruction):
    """The attacker knows everyone who is still in the model, and sees it only after the erasure."""

    def begin(self) -> None:
        self._converged = self.scene.fit(self.present)

    def rebuild(self, leaving: Sample, staying: Sample) -> Iterator[tuple[Variant, Floats]]:
        scene, targets = self.scene, dict[Variant, Target | None]()
        if isinstance(scene.kind, Logistic):
            targets[Variant.PAPERS_Q1] = scene.target(scene.kind, self._papers_q1(leaving))
            alone = scene.kind.forget(self._converged, scene.rows(leaving))
            targets[Variant.ALONE] = scene.target(scene.kind, alone)
        self._converged = scene.fit(staying)
        targets |= {
            Variant.AFTER: scene.served(),
            Variant.RETRAINED: scene.target(scene.kind, self._converged),
        }
        for variant, target in targets.items():
            if target:
                yield variant, attacks.from_leftover(scene.kind, scene.schema.layout, target.model, staying)

    def _papers_q1(self, leaving: Sample) -> State:
        """θ + H⁻¹g, with the subject's curvature still in H. No service erases in this way."""
        state = self._converged
        theta = state.arrays["theta"]
        gradient = self.scene.kind.summarise(self.scene.rows(leaving), state.classes, state.arrays)[
            "gradient"
        ]
        step = np.linalg.solve(state.arrays["hessian"], gradient.ravel("F")).reshape(theta.shape, order="F")
        return State(state.classes, state.arrays | {"theta": theta + step})
