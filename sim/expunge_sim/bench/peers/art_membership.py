"""Membership inference by Expunge and by the Adversarial Robustness Toolbox, on the same exact model.

In an environment of its own, from the repository's root:

    pip install ".[torch]" adversarial-robustness-toolbox packaging
    python -m expunge_sim.bench.membership_against_art

The model is trained on 500 of scikit-learn's digits. Each attack judges 100 members and 100 others.
ART's attacks also get the other 400 members and 400 non-members, labelled as such, to learn from.
"""

from collections.abc import Iterator

import numpy as np
import torch
from art.attacks.inference.membership_inference import (
    MembershipInferenceBlackBox,
    MembershipInferenceBlackBoxRuleBased,
)
from art.estimators.classification import BlackBoxClassifier

from expunge import attacks
from expunge.arrays import GRID, Floats
from expunge.attacks import Sample
from expunge.attacks.target import Model, Train
from expunge.data.bundled import bundled_table
from expunge.models.summation.exact import Exact

SPLITS, SIZE, JUDGED = 10, 500, 100
MEMBER = np.arange(2 * JUDGED) < JUDGED
Scores = Iterator[tuple[str, Floats]]


def _ours(model: Model, candidates: Sample, kind: Exact, shadowing: tuple[Train, Sample, int]) -> Scores:
    yield "Expunge: loss threshold", attacks.loss_threshold(candidates, kind.loss)(model)
    yield "Expunge: single shadow", attacks.single_shadow(candidates, *shadowing)(model)
    yield "Expunge: shadow models", attacks.shadow_models(candidates, kind.loss, *shadowing)(model)
    yield "Expunge: likelihood ratio", attacks.likelihood_ratio(candidates, kind.loss, *shadowing)(model)


def _theirs(model: Model, candidates: Sample, kind: Exact, members: Sample, others: Sample) -> Scores:
    target = BlackBoxClassifier(model, candidates.features.shape[1:], 10)
    judged = candidates.features, candidates.targets(10)
    yield "ART: rule based", MembershipInferenceBlackBoxRuleBased(target).infer(*judged)
    for learner in ("nn", "rf", "gb", "lr", "knn", "svm"):
        for seen in ("prediction",) if learner == "nn" else ("prediction", "loss"):
            attack = MembershipInferenceBlackBox(target, input_type="prediction", attack_model_type=learner)
            # A black box has no loss in ART, so it is passed as the one column that the attack sees.
            inside, outside, shown = (
                model(s.features) if seen == "prediction" else s.losses(model, kind.loss)[:, None]
                for s in (members, others, candidates)
            )
            attack.fit(None, members.targets(10), None, others.targets(10), pred=inside, test_pred=outside)
            verdicts = attack.infer(None, judged[1], pred=shown, probabilities=True)
            yield f"ART: black box, {learner} on {seen}", verdicts[:, -1]


def main() -> None:
    table, kind, aucs = bundled_table("digits"), Exact(), dict[str, list[float]]()
    classes = sorted(set(table.labels))
    digits = Sample(
        table.encode(table.draft().schema).astype(float) * GRID, np.searchsorted(classes, table.labels)
    )
    train = attacks.trainer(kind, classes)
    for seed in range(SPLITS):
        np.random.seed(seed)
        torch.manual_seed(seed)
        sample = digits[np.random.default_rng(seed).permutation(len(digits))]
        model = train(sample.features[:SIZE], sample.labels[:SIZE])
        candidates, population = sample[np.r_[:JUDGED, SIZE : SIZE + JUDGED]], sample[SIZE + JUDGED :]
        for name, scores in (
            *_ours(model, candidates, kind, (train, population, SIZE)),
            *_theirs(model, candidates, kind, sample[JUDGED:SIZE], population[: SIZE - JUDGED]),
        ):
            aucs.setdefault(name, []).append(attacks.separation(name, scores.astype(float), MEMBER).auc.value)
    print(f"AUC over {SPLITS} splits: mean (lowest to highest)")
    for name, values in sorted(aucs.items(), key=lambda item: -np.mean(item[1])):
        print(f"{name:<36} {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")


if __name__ == "__main__":
    main()
