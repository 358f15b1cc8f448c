"""Imported estimators: their accuracy beside plain scikit-learn's, and what two versions give away.

The attacker knows every member's records, asks the versions from before and after an erasure about each, and
names the person whose own label has lost most probability, or most in its logarithm.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from expunge import metrics
from expunge.arrays import Floats
from expunge.data.tables import Table, read_table
from expunge.features.schema import Schema
from expunge.models import capabilities, imports
from expunge.models.catalogue import kind_named
from expunge.models.kind import Rows
from expunge.models.predictor import Predictor
from expunge.models.settings import Setting
from expunge.models.training import fit
from expunge.noise import Seeded, drawing_from
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.bench.accuracy.trees import LABEL, Problem

BOOSTED = "sklearn.ensemble:HistGradientBoostingClassifier"
FOREST = "sklearn.ensemble:RandomForestClassifier"
TREE = "sklearn.tree:DecisionTreeClassifier"
SUBJECTS, TRIALS, QUICK_TRIALS, FOLDS, QUICK_ROWS = 800, 30, 2, 5, 300
# The share of subjects, with the least expected labels, who count as unusual.
UNUSUAL = 0.05
SEEDINGS: dict[str, dict[str, Setting]] = {
    "fixed seed": {"random_state": 0, "leave_out": 0},
    "fresh seed": {"leave_out": 0},
    "fresh seed and sample": {},
}


@dataclass(frozen=True)
class Trainer:
    """Trains versions of one estimator as the services do, each with a fresh seed."""

    path: str
    settings: dict[str, Setting]
    schema: Schema

    def __call__(self, table: Table) -> Predictor:
        imports.allow([self.path])
        kind = capabilities.require(kind_named(self.path, self.settings), capabilities.ReadsSchema)
        layout = capabilities.layout_for(kind, self.schema.layout)
        rows = Rows(layout.design(table.encode(self.schema)), np.array(table.labels))
        given = capabilities.given_for(kind, layout) | kind.given_by(self.schema)
        return Predictor.of(kind, layout, fit(kind, rows, given))


def estimator_figures(sources: Sources) -> Iterator[Figure]:
    """Both measurements, on the telco table."""
    table = read_table(sources.data / "tables/telco.csv", label=LABEL)
    table = table.taken(np.random.default_rng(0).permutation(len(table.labels)).tolist())
    with drawing_from(Seeded(0)):
        for path in (BOOSTED, FOREST):
            yield from accuracy(path, table.taken(range(QUICK_ROWS)) if sources.quick else table)
        members = table.taken(range(QUICK_ROWS if sources.quick else SUBJECTS))
        for path in (BOOSTED, FOREST, TREE):
            yield from exposure(path, members, QUICK_TRIALS if sources.quick else TRIALS, SEEDINGS)


def accuracy(path: str, table: Table) -> Iterator[Figure]:
    """The mean AUC over folds: as served, with nobody left out, and of the estimator on one-hot columns."""
    problem, found = Problem.of(table), list[list[float | None]]()
    plain = pd.get_dummies(problem.frame).astype(float)
    for training, test in problem.folds(FOLDS):
        own, asked = table.taken(training.tolist()), table.taken(test.tolist())
        schema = own.draft().schema
        answers = [
            softmax(Trainer(path, settings, schema)(own).scores(asked.encode(schema)), axis=1)
            for settings in (SEEDINGS["fresh seed and sample"], SEEDINGS["fresh seed"])
        ]
        model = resolve_name(path)(random_state=0).fit(plain.iloc[training], problem.labels[training])
        answers.append(model.predict_proba(plain.iloc[test]))
        found.append([metrics.auc(problem.classes, each, problem.labels[test]) for each in answers])
    ways = ("as served", "with leave_out = 0", "in plain scikit-learn")
    for way, value in zip(ways, np.array(found, float).mean(axis=0), strict=True):
        yield Figure(f"{_name(path)}: AUC {way}", value)


def exposure(
    path: str, table: Table, trials: int, seedings: dict[str, dict[str, Setting]]
) -> Iterator[Figure]:
    """For random subjects and for unusual ones, each erased after the one before."""
    schema, rng = table.draft().schema, np.random.default_rng(0)
    unusual = _least_expected(table, schema)[: int(UNUSUAL * len(table.labels))]
    groups = {"random": rng.permutation(len(table.labels)), "unusual": rng.permutation(unusual)}
    for seeding, settings in seedings.items():
        for group, people in groups.items():
            ranks = _ranks(Trainer(path, settings, schema), table, people[:trials].tolist())
            name = f"{_name(path)}, {seeding}, {group} subjects"
            yield Figure(f"{name}: picked out", float((ranks == 0).mean(axis=0).max()))
            yield Figure(
                f"{name}: median place among the suspects", float(np.median(ranks, axis=0).min() + 1)
            )


def _ranks(train: Trainer, table: Table, erased: list[int]) -> Floats:
    """For each erasure and each of the two measures, how many who stayed lost at least as much."""
    members, encoded, ranks = list(range(len(table.labels))), table.encode(train.schema), []

    def own_scores() -> Floats:
        classes, scores = train(table.taken(members)).answer(encoded)
        return scores[np.arange(len(scores)), [classes.index(label) for label in table.labels]]

    before = own_scores()
    for person in erased:
        members.remove(person)
        after = own_scores()
        losses = (before - after, np.exp(before) - np.exp(after))
        ranks.append([(lost[members] >= lost[person]).sum() for lost in losses])
        before = after
    return np.array(ranks, np.float64)


def _least_expected(table: Table, schema: Schema) -> list[int]:
    """The rows, first those whose label a logistic model finds least likely."""
    features = table.encode(schema) / table.encode(schema).max()
    model = LogisticRegression(max_iter=1_000).fit(features, table.labels)
    own = np.searchsorted(model.classes_, table.labels)
    return list(model.predict_proba(features)[np.arange(len(own)), own].argsort().tolist())


def _name(path: str) -> str:
    return path.partition(":")[2]
