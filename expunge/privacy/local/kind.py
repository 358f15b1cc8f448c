"""The kind that learns from locally private reports. It only counts them, so it erases exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from expunge.arrays import GRID, UNIT, Arrays, Encoded, Floats
from expunge.errors import InputError
from expunge.features.layout import Layout, Shape
from expunge.features.schema import Schema
from expunge.models.calibration import Calibration, Link, TotalNoise
from expunge.models.capabilities import LearnsFromReports, Penalised, ReadsSchema
from expunge.models.kind import Rows, State, squared_loss
from expunge.models.settings import Whole
from expunge.models.summation.noisy_sums import NoisySums
from expunge.privacy.accounting import Epsilon
from expunge.privacy.local.tree import Leaf, grow, probabilities, reconstruct
from expunge.privacy.reports import SILENT, Columns, truth_chance

_SHAPES = (Shape.CHOICE, Shape.SCALE, Shape.DENSE)
# A leaf is made from randomised reports, so a class that it seems to lack may have about this share.
LEAF_ERROR = 0.02


@dataclass(frozen=True, kw_only=True)
class LocalTree(NoisySums, LearnsFromReports, ReadsSchema, Penalised):
    """State: `tallies`, the number of reports of each value and class, which are its weights, and `counts`.

    It is trained and erased with reports of one column each, and it scores ordinary records. Stored
    models may name `l2`, which it does not use.
    """

    name = "local-tree"
    parameters = frozenset({"tallies"})
    per_class = frozenset({"tallies", "counts"})
    counted = ("tallies",)
    noise_scale = 1.0
    counts_classes = False
    public, descriptive = ("sizes", "shapes", "labels"), ("labels",)
    loss = staticmethod(squared_loss)

    epsilon: Epsilon = 4.0
    """What the subjects' devices used."""
    depth: Annotated[Whole, Field(ge=1, le=16)] = 12

    @property
    def privacy(self) -> tuple[float, float]:
        return self.epsilon, 0.0

    def given_for(self, layout: Layout) -> Arrays:
        table = Columns.of(layout)
        shapes = [_SHAPES.index(shape) for shape in table.shapes]
        return {"sizes": table.sizes.astype(np.float64), "shapes": np.array(shapes, dtype=np.float64)}

    def given_by(self, schema: Schema) -> Arrays:
        return {"labels": np.array(float(len(schema.classes or ())))}

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        """`given["labels"]` is how many classes the devices chose among, if not as many as were reported."""
        given = {"labels": np.array(float(len(classes)))} | given
        if any(name not in given for name in self.public) or _columns(given).stored.sum() != width - 1:
            raise InputError("a local tree must be given the layout of its records: see `given_for`")
        if given["labels"] < len(classes):
            raise InputError("the reports have more classes than they were randomised with")
        return {name: given[name] for name in self.public}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        table, targets = _columns(broadcast), rows.targets(classes)
        values = table.read(_encoded(rows.features))
        if ((values != SILENT).sum(axis=1) != 1).any():
            raise InputError("a local tree takes only reports of one column: randomise the records first")
        tallies = np.zeros((len(table.stored), len(classes)))
        np.add.at(tallies, table.starts[values.argmax(axis=1)] + values.max(axis=1), targets)
        return {"tallies": tallies, "counts": targets.sum(axis=0)}

    def weights(self, state: State) -> Floats:
        return state.arrays["tallies"]

    def leaves(self, frozen: Arrays, tallies: Floats) -> list[Leaf]:
        table = _columns(frozen)
        answers = table.sizes * frozen["labels"]
        prior, conditional = reconstruct(table, tallies, truth_chance(self.epsilon, np.log(answers)), answers)
        return grow(table, conditional, Leaf(np.ones(len(tallies), dtype=np.bool_), prior), self.depth)

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        """Each class's probability."""
        table = _columns(frozen)
        membership = table.membership(_encoded(features)).astype(np.float64) * GRID
        return probabilities(table, self.leaves(frozen, weights), membership)

    def calibrate(self, state: State, weights: Floats, noise: TotalNoise) -> Calibration:
        return Calibration(Link.SHARES, softness=LEAF_ERROR)

    def join(self, state: State, rows: Rows) -> State:
        self.start(rows.features.shape[1], sorted({*state.classes, *rows.labels.tolist()}), state.arrays)
        return super().join(state, rows)

    def possible(self, sums: Arrays) -> bool:
        return super().possible(sums) and not (sums["tallies"] < 0).any()


def _columns(frozen: Arrays) -> Columns:
    return Columns(frozen["sizes"].astype(np.int64), tuple(_SHAPES[int(code)] for code in frozen["shapes"]))


def _encoded(features: Floats) -> Encoded:
    return np.asarray(np.rint(np.clip(features[:, :-1], 0, 1) * UNIT), dtype=np.int16)
