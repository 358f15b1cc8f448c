"""How good each kind is with its default settings, and what drafted schemas achieve on each type of input."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from expunge.arrays import Arrays
from expunge.data.bundled import bundled_table
from expunge.data.tables import ReadOptions, Table, read_table
from expunge.models import capabilities
from expunge.models.catalogue import KINDS, kind_named
from expunge.models.kind import Kind, Rows
from expunge.models.predictor import Predictor
from expunge.models.summation.bayes import Multinomial
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge.privacy.central.pate import Pate
from expunge.privacy.local.kind import LocalTree
from expunge.privacy.reports import randomise
from expunge_sim.bench.accuracy.datasets import Split, adult, fashion
from expunge_sim.bench.accuracy.figures import Figure, Sources

RUNS, ERASURES = 10, 5
VARIANTS = (Pate(epsilon=1, teachers=500), LocalTree(epsilon=2))
# A quick run trains these less. A full one trains them only once.
SHORTENED = {"network": {"rounds": 20.0}, "private-backbone": {"steps": 20.0}}


def kind_figures(sources: Sources) -> Iterator[Figure]:
    floor = majority(sources.data)
    targets = {"exact": 0.85, "private-logistic": 0.82, "pate": floor, "local-tree": floor}
    yield Figure("majority class: accuracy", floor)
    for name in KINDS:
        kind = kind_named(name, SHORTENED.get(name, {}) if sources.quick else {})
        yield from _measured(sources, kind, targets.get(name))
    for kind in VARIANTS:
        yield from _measured(sources, kind, None)


def majority(data: Path) -> float:
    """The accuracy of always guessing Adult's commonest class."""
    labels = adult(data).y_test
    return float(np.unique(labels, return_counts=True)[1].max() / len(labels))


def prepared(data: Path, kind: Kind) -> tuple[Split, Arrays]:
    """Adult as this kind takes it, and the kind's public input."""
    split = adult(data, private=bool(capabilities.privacy_of(kind)))
    given, classes = capabilities.given_for(kind, split.layout), sorted(set(split.y.tolist()))
    if isinstance(kind, capabilities.Regresses):
        y, y_test = (np.where(labels == classes[1], "1", "0") for labels in (split.y, split.y_test))
        split = replace(split, y=y, y_test=y_test)
    elif isinstance(kind, capabilities.LearnsFromReports):
        subjects, epsilon = np.arange(len(split.y)), kind.privacy[0]
        encoded, y = randomise(split.layout, split.encoded, split.y, classes, epsilon, subjects=subjects)
        split = replace(split, encoded=encoded, y=y)
    elif isinstance(kind, capabilities.LearnsFromPublic):
        # The first training records stand in for public ones, and no teacher sees them.
        given |= kind.given_from(split.encoded)
        public = len(given[kind.adoptable[0]])
        split = replace(split, encoded=split.encoded[public:], y=split.y[public:])
    return split, given


def _measured(sources: Sources, kind: Kind, target: float | None) -> Iterator[Figure]:
    name = f"{kind.name}, ε = {privacy[0]:g}" if (privacy := capabilities.privacy_of(kind)) else kind.name
    runs = 1 if sources.quick or not privacy or kind.name in SHORTENED else RUNS
    qualities, seconds = [], []
    # Threads that wait for each other would count as CPU time.
    with threadpool_limits(1):
        for _ in range(runs):
            split, given = prepared(sources.data, kind)
            rows, began = split.rows(kind), time.process_time()
            state = fit(kind, rows, given)
            seconds.append(time.process_time() - began)
            qualities.append(split.quality(kind, state))
        mean = f", mean of {runs}" * (runs > 1)
        yield Figure(f"{name}: {kind.metric}{mean}", float(np.mean(qualities)), least=target)
        if runs > 1:
            yield Figure(f"{name}: {kind.metric}, worst", min(qualities))
        yield Figure(f"{name}: CPU seconds to train", float(np.median(seconds)))
        began = time.process_time()
        for row in range(ERASURES):
            kind.weights(capabilities.changed(kind, state, rows.take(np.array([row]))))
        yield Figure(f"{name}: CPU ms to erase", (time.process_time() - began) * 1e3 / ERASURES)
        yield Figure(f"{name}: kB stored", sum(array.nbytes for array in state.arrays.values()) / 1e3)


FOLDS = 5


def input_figures(sources: Sources) -> Iterator[Figure]:
    options = ReadOptions(columns=("label", "text"), quotes=False)
    sms = read_table(sources.data / "sms-spam.tsv", label="label", options=options)
    faces = read_table(sources.data / "faces", label="label")
    yield Figure("breast cancer, exact: accuracy", _folded(bundled_table("breast-cancer"), Exact()))
    yield Figure("SMS spam, naive-bayes: accuracy", _folded(sms, Multinomial()), least=0.97)
    yield Figure("SMS spam, exact: accuracy", _folded(sms, Exact()))
    yield Figure("faces, exact: accuracy", _folded(faces, Exact()))


def fashion_figures(sources: Sources) -> Iterator[Figure]:
    for name, filters, target in (("pixels", None, None), ("100 filters", 100, 0.89)):
        split = fashion(sources, filters)
        accuracy = split.quality(Exact(), fit(Exact(), split.rows(Exact())))
        yield Figure(f"{name}, exact: accuracy", accuracy, least=None if sources.quick else target)


def _folded(table: Table, kind: Kind) -> float:
    """Cross-validation on every fifth record. Forgetting a fold gives the bits that refitting would."""
    encoded, labels = table.encode(schema := table.draft().schema), np.array(table.labels)
    layout = capabilities.layout_for(kind, schema.layout)
    state, right = fit(kind, Rows(layout.design(encoded), labels)), 0
    for first in range(FOLDS):
        fold = slice(first, None, FOLDS)
        predictor = Predictor.of(
            kind, layout, capabilities.changed(kind, state, Rows(layout.design(encoded[fold]), labels[fold]))
        )
        right += int((labels[fold] == kind.predictions(*predictor.answer(encoded[fold]))).sum())
    return right / len(labels)
