"""The default model, in the library and as served, beside scikit-learn's untuned boosted trees."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.preprocessing import OrdinalEncoder

from expunge import metrics
from expunge.arrays import Floats, Labels
from expunge.data.bundled import bundled_table
from expunge.data.tables import Table, read_table
from expunge.errors import InputError, Reason
from expunge.features.drafting.quantities import is_quantity
from expunge.table_model import TableModel
from expunge_sim.bench.accuracy.figures import Figure, Sources
from expunge_sim.served import Served

LABEL, FOLDS, QUICK_FOLDS, QUICK_ROWS = "outcome", 5, 2, 1_500
LIBRARY, SERVED, TREES = "library", "served", "trees"
# How far the mean may fall behind the trees', and how far any one table may, as served.
MEAN_BEHIND, TABLE_BEHIND = {LIBRARY: 0.002, SERVED: 0.01}, 0.03
CALIBRATION_ERROR, CALIBRATED_ROWS = 0.03, 5_000
RECALLS = {"mammography": 0.8}
# The most categories that the trees take in one column.
_CATEGORIES = 255

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Problem:
    """One table, as the services read it and as a data frame. A regression has no `classes`."""

    table: Table
    frame: pd.DataFrame
    labels: Labels
    classes: tuple[str, ...]

    @classmethod
    def of(cls, table: Table) -> "Problem":
        frame = pd.DataFrame(table.records).replace("", None).apply(_typed)
        regresses = is_quantity(table.labels, table.subjects, LABEL)
        return cls(
            table, frame, np.array(table.labels), () if regresses else tuple(sorted(set(table.labels)))
        )

    def folds(self, count: int) -> list[tuple[Rows, Rows]]:
        """The rows to train and to test on. The folds are random, and alike in their labels."""
        shuffled = np.random.default_rng(0).permutation(len(self.labels))
        labels = self.labels if self.classes else self.labels.astype(float)
        order = shuffled[labels[shuffled].argsort(kind="stable")]
        tests = [np.sort(order[first::count]) for first in range(count)]
        return [(np.setdiff1d(order, test), test) for test in tests]

    def by_class(self, classes: Sequence[str], probabilities: Any) -> Floats:
        """With a column for each of the table's classes, although a fold may lack one."""
        columns = np.zeros((len(probabilities), len(self.classes)))
        columns[:, [self.classes.index(name) for name in classes]] = probabilities
        return columns


class Answers(NamedTuple):
    """A regression's predictions, or a classifier's probabilities and its balanced predictions."""

    values: Floats
    balanced: Labels | None = None


def in_library(problem: Problem, training: Rows, test: Rows) -> Answers:
    """The answers of a `TableModel`."""
    model = TableModel("classification", balanced=True) if problem.classes else TableModel("regression")
    model.fit(problem.frame.iloc[training], problem.labels[training])
    predictions = model.predict(asked := problem.frame.iloc[test])
    if not problem.classes:
        return Answers(predictions)
    return Answers(problem.by_class(model.classes_.tolist(), model.predict_proba(asked)), predictions)


def as_served(problem: Problem, training: Rows, test: Rows) -> Answers:
    """The answers of one noisy release."""
    table = problem.table.taken(training.tolist())
    schema = table.draft().schema
    name, settings = ("exact", {"balanced": True}) if problem.classes else ("ridge", {})
    model = Served.trained(table, schema, name, settings)
    scored = model.release(model.draws()).scored(problem.table.taken(test.tolist()).encode(schema))
    if not problem.classes:
        return Answers(scored.scores[:, 0])
    predictions = model.kind.predictions(scored.classes, scored.decision_scores)
    return Answers(problem.by_class(scored.classes, scored.probabilities), np.array(predictions))


def by_trees(problem: Problem, training: Rows, test: Rows) -> Answers:
    """The answers of boosted trees, which are told which columns are categories."""
    frame, labels = problem.frame, problem.labels[training]
    words = make_column_selector(dtype_exclude="number")(frame)
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_CATEGORIES - 1
    )
    columns = make_column_transformer((encoder, words), remainder="passthrough")
    features, asked = columns.fit_transform(frame.iloc[training]), columns.transform(frame.iloc[test])
    settings = {"categorical_features": np.arange(frame.shape[1]) < len(words), "random_state": 0}
    if not problem.classes:
        return Answers(
            HistGradientBoostingRegressor(**settings).fit(features, labels.astype(float)).predict(asked)
        )
    plain, weighted = (
        HistGradientBoostingClassifier(class_weight=weights, **settings).fit(features, labels)
        for weights in (None, "balanced")
    )
    return Answers(
        problem.by_class(plain.classes_.tolist(), plain.predict_proba(asked)), weighted.predict(asked)
    )


MODELS: dict[str, Callable[[Problem, Rows, Rows], Answers]] = {
    LIBRARY: in_library,
    SERVED: as_served,
    TREES: by_trees,
}


def tree_figures(sources: Sources) -> Iterator[Figure]:
    """Each table's figures, and then the means. A quick run has no targets."""
    qualities: dict[str, list[float]] = {model: [] for model in MODELS}
    losses: dict[str, list[float]] = {model: [] for model in MODELS}
    for name, problem in _problems(sources):
        folds = problem.folds(QUICK_FOLDS if sources.quick else FOLDS)
        for model, answer in MODELS.items():
            found = measured(problem, [(test, answer(problem, training, test)) for training, test in folds])
            qualities[model].append(found["AUC" if problem.classes else "R²"])
            losses[model] += [found["log loss"]] if problem.classes else []
            aimed = model != TREES and not sources.quick
            least = {"recall of the rarest class, balanced": RECALLS.get(name)} if aimed else {}
            most = (
                {"calibration error": CALIBRATION_ERROR}
                if aimed and len(problem.labels) > CALIBRATED_ROWS
                else {}
            )
            for what, value in found.items():
                yield Figure(f"{name}, {model}: {what}", value, least.get(what), most.get(what))
    for figure in summary(qualities, losses):
        yield Figure(figure.name, figure.value) if sources.quick else figure


def measured(problem: Problem, answers: Sequence[tuple[Rows, Answers]]) -> dict[str, float]:
    """AUC and R² are means over the folds. The rest are of all the folds' answers together."""
    classes, labels = problem.classes, problem.labels
    if not classes:
        return {
            "R²": _mean([metrics.r2(given.values, labels[test].astype(float)) for test, given in answers])
        }
    truth = np.concatenate([labels[test] for test, _ in answers])
    probabilities = np.vstack([given.values for _, given in answers])
    recalls = metrics.recalls(np.concatenate([np.asarray(given.balanced) for _, given in answers]), truth)
    rarest = classes[np.unique(labels, return_counts=True)[1].argmin()]
    return {
        "AUC": _mean([metrics.auc(classes, given.values, labels[test]) for test, given in answers]),
        "log loss": _mean([metrics.log_loss(classes, probabilities, truth)]),
        "calibration error": _mean([metrics.calibration_error(classes, probabilities, truth)]),
        "recall of the rarest class, balanced": recalls[rarest],
        "mean recall, balanced": _mean(list(recalls.values())),
    }


def summary(qualities: dict[str, list[float]], losses: dict[str, list[float]]) -> Iterator[Figure]:
    """The means over the tables, and how far each model is ahead of the trees."""
    for model in MODELS:
        yield Figure(f"mean, {model}: AUC or R²", _mean(qualities[model]))
        yield Figure(f"mean, {model}: log loss", _mean(losses[model]))
    for model, behind in MEAN_BEHIND.items():
        ahead = np.subtract(qualities[model], qualities[TREES])
        worst = -TABLE_BEHIND if model == SERVED else None
        yield Figure(f"{model} less trees: mean AUC or R²", float(ahead.mean()), least=-behind)
        yield Figure(f"{model} less trees: AUC or R² of the worst table", float(ahead.min()), least=worst)
        yield Figure(
            f"{model} less trees: mean log loss", _mean(losses[model]) - _mean(losses[TREES]), most=0
        )


def _problems(sources: Sources) -> Iterator[tuple[str, Problem]]:
    """Every file is read before any is measured, so that a bad one is refused at once."""
    folder = sources.tables or sources.data / "tables"
    if not (paths := sorted(path for path in folder.glob("*") if path.suffix.lower() == ".csv")):
        raise InputError(f"{folder} has no CSV files; set --tables", Reason.NOT_FOUND)
    tables = [(path.stem, read_table(path, label=LABEL)) for path in (*paths, sources.data / "adult.csv")]
    for name, table in (*tables, ("breast cancer", bundled_table("breast-cancer"))):
        rows = np.random.default_rng(0).permutation(len(table.labels))[:QUICK_ROWS].tolist()
        yield name, Problem.of(table.taken(rows) if sources.quick else table)


def _typed(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers as numbers, as `pandas.read_csv` gives them."""
    with suppress(ValueError):
        return pd.to_numeric(cells)
    return cells


def _mean(values: Sequence[float | None]) -> float:
    """Of those that are defined. With none it is NaN, which misses any target."""
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else np.nan
