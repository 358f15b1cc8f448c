"""The public data sets, encoded as `expunge run` encodes them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from expunge.arrays import Encoded, Floats, Labels
from expunge.data.tables import Table, match_labels, read_table
from expunge.features.layout import Layout, design
from expunge.features.schema import Schema
from expunge.models.capabilities import layout_for
from expunge.models.kind import Kind, Rows, State
from expunge.models.predictor import Predictor
from expunge_sim.bench.accuracy.figures import Sources

MNIST = "mnist/t10k-images-idx3-ubyte.gz"


@dataclass(frozen=True)
class Split:
    """Records to train on and to test on."""

    layout: Layout
    encoded: Encoded
    y: Labels
    test_encoded: Encoded
    y_test: Labels

    @classmethod
    def of(cls, schema: Schema, training: Table, test: Table) -> Self:
        encoded, test_encoded = training.encode(schema), test.encode(schema)
        return cls(schema.layout, encoded, np.array(training.labels), test_encoded, np.array(test.labels))

    def rows(self, kind: Kind) -> Rows:
        """The training records, as this kind sees them."""
        return Rows(layout_for(kind, self.layout).design(self.encoded), self.y)

    def floats(self) -> tuple[Floats, Floats]:
        """The training and test features, as an estimator takes them."""
        return design(self.encoded)[:, :-1], design(self.test_encoded)[:, :-1]

    def quality(self, kind: Kind, state: State) -> float:
        predictor = Predictor.of(kind, layout_for(kind, self.layout), state)
        return kind.quality(*predictor.answer(self.test_encoded), self.y_test)


@cache
def adult(data: Path, *, private: bool = False) -> Split:
    """For a private model, the schema is drafted from the test file, so that ε rests on no other look."""
    training = read_table(data / "adult.csv", label="outcome")
    test = match_labels(read_table(data / "adult-test.csv", label="outcome"), training.labels)
    draft = test.draft().for_private_models() if private else training.draft()
    return Split.of(draft.schema, training, test)


def fashion(sources: Sources, filters: int | None = None) -> Split:
    """A quick run takes a tenth of each file."""
    training, test = (
        read_table(sources.fashion / f"{name}-images-idx3-ubyte.gz", label="label")
        for name in ("train", "t10k")
    )
    if sources.quick:
        training, test = (table.taken(range(len(table.labels) // 10)) for table in (training, test))
    return Split.of(training.draft(filters=filters).schema, training, test)
