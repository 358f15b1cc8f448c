"""Inferring whether the erased people were trained on, and a hidden column of their records."""

from dataclasses import asdict
from functools import cached_property

import numpy as np

from expunge import attacks
from expunge.attacks import Sample
from expunge.attacks.membership import Attack
from expunge.models.kind import Kind
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.experiment import FourModels, score
from expunge_sim.attacks.validation import hidden_block


class Membership(FourModels):
    """The attacker has the records of everyone who stays. The likelihood ratio gives the headline figure.

    That is fixed beforehand, because the best of four would beat chance more often than its interval says.
    """

    def __init__(self, context: AttackContext) -> None:
        super().__init__(context)
        self._prepared: dict[Kind, dict[str, Attack]] = {}

    def measure(self, target: Target) -> Json:
        if target.kind not in self._prepared:
            self._prepared[target.kind] = self._prepare(target.kind)
        member = np.arange(len(self._candidates)) < len(self.context.erased)
        found = [
            attacks.separation(name, attack(target.model), member, self._candidates.subjects)
            for name, attack in self._prepared[target.kind].items()
        ]
        others = self.context.others
        accuracy = float(np.mean(target.model(others.features).argmax(axis=1) == others.labels))
        return score(found[0].auc, 0.5) | {"methods": [asdict(each) for each in found], "accuracy": accuracy}

    @cached_property
    def _candidates(self) -> Sample:
        parts = (self.context.erased, self.context.others)
        return Sample(
            np.vstack([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([np.asarray(part.subjects) for part in parts]),
        )

    def _prepare(self, kind: Kind) -> dict[str, Attack]:
        """The shadow models are of the kind under attack, so the private model gets its own."""
        candidates, context = self._candidates, self.context
        shadowing = context.trainer(kind), context.remaining, len(context.members)
        return {
            "likelihood-ratio": attacks.likelihood_ratio(candidates, kind.loss, *shadowing),
            "shadow-models": attacks.shadow_models(candidates, kind.loss, *shadowing),
            "single-shadow": attacks.single_shadow(candidates, *shadowing),
            "loss-threshold": attacks.loss_threshold(candidates, kind.loss),
        }


class Attribute(FourModels):
    """Chance is how often the same guess is right for people who were never trained on."""

    def measure(self, target: Target) -> Json:
        context = self.context
        block = hidden_block(context.schema, context.plan.column or "")
        leak = attacks.infer_attribute(
            target.model,
            target.kind.loss,
            context.schema.layout,
            block,
            context.erased,
            context.others,
            context.remaining,
        )
        found = score(leak.members, leak.others.value, works=leak.advantage.low > 0)
        return found | {"advantage": asdict(leak.advantage)}
