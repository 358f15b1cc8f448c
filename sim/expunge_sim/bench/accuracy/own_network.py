"""A user's own network, retrained at each erasure: its accuracy, and what two versions give away."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax
from torch import nn

from expunge import metrics
from expunge.data.tables import read_table
from expunge.models.settings import Setting
from expunge.noise import Seeded, drawing_from
from expunge_sim.bench.accuracy import estimators
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.bench.accuracy.trees import LABEL

# By class, its settings. The linear one sees all the records at each step, so the seed does not matter.
NETWORKS: dict[str, dict[str, Setting]] = {
    "Net": {},
    "Linear": {"rounds": 1, "epochs": 30, "batch_size": estimators.SUBJECTS, "learning_rate": 0.05},
}


class Net(nn.Sequential):
    """The network in the guide for Flower's users."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, classes))


class Linear(nn.Linear):
    """Logistic regression, from weights of zero."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)


def own_network_figures(sources: Sources) -> Iterator[Figure]:
    """The attack on imported estimators, on the same members of the telco table. The rest are the test."""
    table = read_table(sources.data / "tables/telco.csv", label=LABEL)
    order = np.random.default_rng(0).permutation(len(table.labels)).tolist()
    members, others = table.taken(order[: estimators.SUBJECTS]), table.taken(order[estimators.SUBJECTS :])
    for name, own in NETWORKS.items():
        path, trials = f"{__name__}:{name}", 1 if sources.quick else estimators.TRIALS
        seedings = {way: estimators.SEEDINGS[way] | own for way in ("fresh seed", "fresh seed and sample")}
        with drawing_from(Seeded(0)):
            schema = members.draft().schema
            for seeding, settings in seedings.items():
                classes, scores = estimators.Trainer(path, settings, schema)(members).answer(
                    others.encode(schema)
                )
                auc = metrics.auc(classes, softmax(scores, axis=1), np.array(others.labels))
                yield Figure(f"{name}, {seeding}: AUC", auc or 0.0)
            yield from estimators.exposure(path, members, trials, seedings)
