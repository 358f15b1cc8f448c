"""Membership inference by the Adversarial Robustness Toolbox. Prints each attack's score for each candidate.

It is given a model's scores and losses for known members, known non-members and the candidates.
"""

import json
import sys

import numpy as np
import torch
from art.attacks.inference import membership_inference as art
from art.estimators.classification import BlackBoxClassifier

if __name__ == "__main__":
    data = np.load(sys.argv[1])
    np.random.seed(data["seed"])
    torch.manual_seed(data["seed"])
    inside, outside, judged = (data["group"] == group for group in range(3))
    scores, targets = data["prediction"], data["targets"]
    target = BlackBoxClassifier(lambda rows: rows, scores.shape[1:], scores.shape[1])
    rule = art.MembershipInferenceBlackBoxRuleBased(target)
    found = {"rule based": rule.infer(scores[judged], targets[judged]).tolist()}
    for learner in ("nn", "rf", "gb", "lr", "knn", "svm"):
        # A black box has no loss in ART, so it is passed as the one column that the attack sees.
        for name in ("prediction",) if learner == "nn" else ("prediction", "loss"):
            attack, seen = art.MembershipInferenceBlackBox(target, "prediction", learner), data[name]
            attack.fit(None, targets[inside], None, targets[outside], seen[inside], seen[outside])
            chances = attack.infer(None, targets[judged], pred=seen[judged], probabilities=True)
            found[f"black box, {learner} on {name}"] = chances[:, -1].tolist()
    print(json.dumps(found))
