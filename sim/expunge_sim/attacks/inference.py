"""Inferring whether the erased people were trained on, and a hidden column of their records."""

from dataclasses import asdict

import numpy as np

from expunge import attacks
from expunge.arrays import Floats
from expunge.attacks import Sample, Train
from expunge.attacks.membership import MembershipAttack
from expunge.models.kind import Kind
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.experiment import FourModels, beyond, score
from expunge_sim.attacks.plan import AttackName
from expunge_sim.attacks.validation import hidden_block


class MembershipInference(FourModels[Floats]):
    """The attacker has the records of everyone who stays. The likelihood ratio gives the headline figure.

    That is fixed beforehand, because the best of four would beat chance more often than its interval says.
    """

    name, unit = AttackName.MEMBERSHIP, "AUC"

    def __init__(self, context: AttackContext) -> None:
        self._prepared: dict[Kind, dict[str, MembershipAttack]] = {}
        subjects = np.concatenate([np.asarray(part.subjects) for part in (context.erased, context.others)])
        self._candidates = context.sample(list(dict.fromkeys(subjects.tolist())))
        self._whose = np.arange(len(self._candidates)) < len(context.erased), self._candidates.subjects
        super().__init__(context)

    def measure(self, target: Target) -> tuple[Json, Floats]:
        # The shadow models are of the kind under attack, so the private model gets its own.
        context, kind = self.context, target.kind
        if kind not in self._prepared:
            shadowing = context.trainer(kind), context.remaining, len(context.members)
            self._prepared[kind] = prepare_all(self._candidates, kind, *shadowing)
        scores = {name: attack(target.model) for name, attack in self._prepared[kind].items()}
        found = [attacks.separation(name, each, *self._whose) for name, each in scores.items()]
        accuracy = float(np.mean(target.model(context.others.features).argmax(1) == context.others.labels))
        details = {"methods": [asdict(each) for each in found], "accuracy": accuracy}
        return score(found[0].auc, 0.5) | details, scores[found[0].attack]

    def compare(self, after: Floats, retrained: Floats) -> Json:
        reference = attacks.separation("", retrained, *self._whose).auc.value
        return beyond(attacks.auc_excess(after, retrained, *self._whose), reference)


def prepare_all(
    judged: Sample, kind: Kind, train: Train, known: Sample, size: int
) -> dict[str, MembershipAttack]:
    """Each attack on the `judged` records, with shadow models of `size` records drawn from `known`."""
    return {
        "likelihood-ratio": attacks.likelihood_ratio(judged, kind.loss, train, known, size),
        "shadow-models": attacks.shadow_models(judged, kind.loss, train, known, size),
        "single-shadow": attacks.single_shadow(judged, train, known, size),
        "loss-threshold": attacks.loss_threshold(judged, kind.loss),
    }


class AttributeInference(FourModels[Floats]):
    """Chance is how often the same guess is right for people who were never trained on."""

    name, unit = AttackName.ATTRIBUTE, "share guessed right"

    def measure(self, target: Target) -> tuple[Json, Floats]:
        context = self.context
        block = hidden_block(context.schema, context.plan.column or "")
        people = context.erased, context.others, context.remaining
        leak = attacks.infer_attribute(target.model, target.kind.loss, context.schema.layout, block, *people)
        found = score(leak.members, leak.others.value, works=leak.advantage.low > 0)
        return found | {"advantage": asdict(leak.advantage)}, leak.hits

    def compare(self, after: Floats, retrained: Floats) -> Json:
        return beyond(attacks.excess(after, retrained), retrained)
