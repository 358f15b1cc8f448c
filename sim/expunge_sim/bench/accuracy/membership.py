"""Membership inference on an exact model of 500 of scikit-learn's digits, without noise: ours, and ART's.

Each attack judges 100 members and 100 others. ART's also learn from the other 400 members and 400 others.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from expunge import attacks
from expunge.arrays import GRID
from expunge.data.bundled import bundled_table
from expunge.models.summation.exact import Exact
from expunge_sim.attacks.inference import prepare_all
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.bench.peers import run_peer

SIZE, JUDGED = 500, 100
# Of a shuffled table: the members who are not judged, as many others, and the candidates.
GROUPS = np.r_[JUDGED:SIZE], np.r_[SIZE + JUDGED : 2 * SIZE], np.r_[:JUDGED, SIZE : SIZE + JUDGED]


def membership_figures(sources: Sources) -> Iterator[Figure]:
    table, kind, aucs = bundled_table("digits"), Exact(noise=0), defaultdict[str, list[float]](list)
    classes, labels = np.unique(table.labels, return_inverse=True)
    digits = attacks.Sample(table.encode(table.draft().schema).astype(float) * GRID, labels)
    train, member = attacks.trainer(kind, classes.tolist()), np.arange(2 * JUDGED) < JUDGED
    for seed in range(1 if sources.quick else 10):
        sample = digits[np.random.default_rng(seed).permutation(len(digits))]
        model = train(sample.features[:SIZE], sample.labels[:SIZE])
        ours = prepare_all(sample[GROUPS[2]], kind, train, sample[SIZE + JUDGED :], SIZE)
        found = {f"Expunge, {name}": attack(model) for name, attack in ours.items()}
        if sources.peer:
            shown, group = sample[np.concatenate(GROUPS)], np.repeat(range(3), list(map(len, GROUPS)))
            seen = {"prediction": model(shown.features), "loss": shown.losses(model, kind.loss)[:, None]}
            seen["targets"] = shown.targets(len(classes))
            theirs = run_peer(sources.peer, "art_membership.py", seed=seed, group=group, **seen)
            found |= {f"ART, {name}": np.array(scores, dtype=float) for name, scores in theirs.items()}
        for name, scores in found.items():
            aucs[name].append(attacks.separation(name, scores, member).auc.value)
    for name, values in sorted(aucs.items(), key=lambda item: -np.mean(item[1])):
        yield Figure(f"{name}: AUC, mean of {len(values)}", float(np.mean(values)))
        yield from (Figure(f"{name}: AUC, lowest", min(values)), Figure(f"{name}: AUC, highest", max(values)))
