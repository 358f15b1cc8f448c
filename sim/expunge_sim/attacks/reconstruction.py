"""Rebuilding each erased person's record, from two versions of a model or from the one that is left."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from expunge import attacks
from expunge.arrays import Floats
from expunge.attacks import Likeness, Sample, Scorer
from expunge.attacks.separation import proportion
from expunge.models.convex import Convex
from expunge.models.kind import State
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.experiment import BASELINE, Experiment, beyond, score
from expunge_sim.attacks.plan import AttackName, Variant

# A person is singled out when fewer than this share of others resemble the rebuilt record as much.
SINGLED_OUT = 0.01


class Reconstruction(Experiment):
    """People leave one at a time. Someone with several records is compared by their mean."""

    unit = "share singled out"

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self.present = context.members
        self._likenesses: defaultdict[Variant, dict[str, Likeness]] = defaultdict(dict)
        owners = context.remaining.owners()
        self._others = np.zeros((owners.max() + 1, context.layout.width))
        np.add.at(self._others, owners, context.remaining.features / np.bincount(owners)[owners, None])

    def rebuild(self, leaving: Sample, staying: Sample) -> Iterator[tuple[Variant, Floats]]:
        """What the attacker gets from each model. `present` is still everyone before this erasure."""
        raise NotImplementedError

    def erased(self, subject: str) -> None:
        own = np.asarray(self.present.subjects) == subject
        leaving, staying = self.present[own], self.present[~own]
        # The attacks compare score columns, so they say nothing once a class has gone.
        if len(np.unique(staying.labels)) == len(self.context.classes):
            for variant, rebuilt in self.rebuild(leaving, staying):
                record = leaving.features.mean(axis=0)
                self._likenesses[variant][subject] = attacks.likeness(rebuilt, record, self._others)
        self.present = staying

    def conclude(self) -> None:
        self.found = {variant: self._summary(found) for variant, found in self._likenesses.items()}

    def _summary(self, found: dict[str, Likeness]) -> Json:
        hits = sum(each.closer < SINGLED_OUT for each in found.values())
        worst = min(found, key=lambda subject: (found[subject].closer, -found[subject].cosine))
        # In a small group, being the closest of all is likelier than the threshold says.
        chance = float(np.ceil(SINGLED_OUT * len(self._others))) / (len(self._others) + 1)
        return score(proportion(hits, len(found)), chance) | {
            "singled_out": hits,
            "tried": len(found),
            "cosine": round(float(np.median([each.cosine for each in found.values()])), 3),
            "cosine_by_chance": round(float(np.median([each.chance for each in found.values()])), 3),
            "worst_off": {"subject": worst, "cosine": round(found[worst].cosine, 3)},
        }


class Versions(Reconstruction):
    """The attacker saved the model's answers before the erasure, and has records like those that stay."""

    name = AttackName.VERSIONS

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self._earlier = self._saved(context.before)
        refitted = context.fit(self.present)
        self._refitted, self._exact = context.released(refitted).model, context.target(refitted).model

    def rebuild(self, leaving: Sample, staying: Sample) -> Iterator[tuple[Variant, Floats]]:
        if served := self.context.served():
            earlier, self._earlier = self._earlier, self._saved(served)
            yield Variant.AFTER, self._difference(earlier, self._earlier)
        refitted = self.context.fit(staying)
        earlier, self._refitted = self._refitted, self.context.released(refitted).model
        yield Variant.RETRAINED, self._difference(earlier, self._refitted)
        earlier, self._exact = self._exact, self.context.target(refitted).model
        yield Variant.UNDEFENDED, self._difference(earlier, self._exact)

    def _difference(self, old: Scorer, new: Scorer) -> Floats:
        context = self.context
        return attacks.from_versions(
            context.kind, context.layout, old, new, context.remaining, len(self.present)
        )

    def _saved(self, target: Target) -> Scorer:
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

    name = AttackName.LEFTOVER

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self._converged = self.context.fit(self.present)

    def rebuild(self, leaving: Sample, staying: Sample) -> Iterator[tuple[Variant, Floats]]:
        context, kind, targets = self.context, self.context.kind, dict[Variant, Target]()
        if isinstance(kind, Convex):
            targets[Variant.PAPERS_Q1] = context.target(self._papers_q1(leaving))
            targets[Variant.ALONE] = context.target(kind.forget(self._converged, context.rows(leaving)))
        self._converged = context.fit(staying)
        if served := context.served():
            targets[Variant.AFTER] = served
        targets[Variant.RETRAINED] = context.released(self._converged)
        for variant, target in targets.items():
            yield variant, attacks.from_leftover(kind, context.layout, target.model, staying)

    def conclude(self) -> None:
        super().conclude()
        if Variant.AFTER in self.found:
            after, retrained = self._likenesses[Variant.AFTER], self._likenesses[Variant.RETRAINED]
            ours, theirs = ([found[s].closer < SINGLED_OUT for s in after] for found in (after, retrained))
            self.found[Variant.AFTER] |= beyond(attacks.excess(ours, theirs), theirs)
        if self.found:
            self.found[Variant.RETRAINED] |= BASELINE

    def _papers_q1(self, leaving: Sample) -> State:
        """θ + H⁻¹g, with the subject's curvature still in H. No service erases in this way."""
        state = self._converged
        theta = state.arrays["theta"]
        sums = self.context.kind.summarise(self.context.rows(leaving), state.classes, state.arrays)
        gradient = sums["gradient"]
        step = np.linalg.solve(state.arrays["hessian"], gradient.ravel("F")).reshape(theta.shape, order="F")
        return State(state.classes, state.arrays | {"theta": theta + step})
