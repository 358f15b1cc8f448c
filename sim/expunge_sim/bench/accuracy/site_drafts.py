"""What a schema that is merged from the sites' drafts achieves, beside one drafted from the pooled file."""

from collections.abc import Iterator, Sequence

import numpy as np

from expunge.data.bundled import bundled_table
from expunge.data.tables import ReadOptions, Table, match_labels, read_table
from expunge.features.schema import Schema
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge.site_drafts.drafting import draft_site
from expunge.site_drafts.merging import merge_drafts
from expunge_sim.bench.accuracy.datasets import Split
from expunge_sim.bench.accuracy.figures import Figure, Sources

DRAFTS, FOLDS = 3, 5
# How much accuracy a merged schema may lose.
LOSS = 0.01


def site_draft_figures(sources: Sources) -> Iterator[Figure]:
    """The accuracy of `exact` with each schema, as a mean over drafts."""
    training = read_table(sources.data / "adult.csv", label="outcome")
    test = match_labels(read_table(sources.data / "adult-test.csv", label="outcome"), training.labels)
    drafts = 1 if sources.quick else DRAFTS
    yield from _compared("Adult", [(training, test)] * drafts, (3, 20))
    yield from _compared("breast cancer", _folds(bundled_table("breast-cancer")) * drafts, (3,))
    options = ReadOptions(columns=("label", "text"), quotes=False)
    sms = read_table(sources.data / "sms-spam.tsv", label="label", options=options)
    yield from _compared("SMS spam", _folds(sms)[:1], (3, 20))


def _folds(table: Table) -> list[tuple[Table, Table]]:
    rows = range(len(table.labels))
    return [
        (table.taken([row for row in rows if row % FOLDS != fold]), table.taken(rows[fold::FOLDS]))
        for fold in range(FOLDS)
    ]


def _compared(name: str, trials: Sequence[tuple[Table, Table]], counts: Sequence[int]) -> Iterator[Figure]:
    pooled = float(np.mean([_accuracy(training.draft().schema, training, test) for training, test in trials]))
    yield Figure(f"{name}, pooled: accuracy", pooled)
    for count in counts:
        for split, by_label in (("evenly", False), ("by label", True)):
            found = [_accuracy(_merged(whole, count, by_label), whole, test) for whole, test in trials]
            yield Figure(
                f"{name}, {count} sites {split}: accuracy", float(np.mean(found)), least=pooled - LOSS
            )


def _merged(table: Table, sites: int, by_label: bool) -> Schema:
    rows = np.arange(len(table.labels))
    order = np.argsort(table.labels if by_label else rows % sites, kind="stable")
    tables = [table.taken(own.tolist()) for own in np.array_split(order, sites)]
    return merge_drafts([draft_site(str(place), own) for place, own in enumerate(tables)]).schema


def _accuracy(schema: Schema, training: Table, test: Table) -> float:
    split = Split.of(schema, training, test)
    return split.quality(Exact(), fit(Exact(), split.rows(Exact())))
