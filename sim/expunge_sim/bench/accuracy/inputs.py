"""What drafted schemas achieve on a small table, on text and on images."""

from collections.abc import Iterator

import numpy as np

from expunge.data.bundled import bundled_table
from expunge.data.tables import ReadOptions, Table, read_table
from expunge.features.layout import design
from expunge.models.capabilities import changed
from expunge.models.kind import Kind, Rows
from expunge.models.predictor import Predictor
from expunge.models.summation.bayes import Multinomial
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge_sim.bench.accuracy.datasets import fashion
from expunge_sim.bench.accuracy.figures import Figure, Sources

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
        accuracy = split.quality(Exact(), fit(Exact(), split.rows))
        yield Figure(f"{name}, exact: accuracy", accuracy, least=None if sources.quick else target)


def _folded(table: Table, kind: Kind) -> float:
    """Cross-validation on every fifth record. Forgetting a fold gives the bits that refitting would."""
    encoded, labels = table.encode(table.draft().schema), np.array(table.labels)
    state, right = fit(kind, Rows(design(encoded), labels)), 0
    for first in range(FOLDS):
        fold = slice(first, None, FOLDS)
        predictor = Predictor.of(kind, changed(kind, state, Rows(design(encoded[fold]), labels[fold])))
        right += int((labels[fold] == kind.predictions(*predictor.answer(encoded[fold]))).sum())
    return right / len(labels)
