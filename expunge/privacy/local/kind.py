"""The kind that learns from locally private reports. It only counts them, so it erases exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expunge.arrays import GRID, UNIT, Arrays, Encoded, Floats
from expunge.errors import InputError, Reason
from expunge.features.layout import Layout, Shape
from expunge.models.kind import Expectation, Guarantee, Kind, Rows, State, carry_classes, remaining_classes
from expunge.privacy.accounting import check_epsilon
from expunge.privacy.kind import check_whole
from expunge.privacy.local.tree import Leaf, grow, probabilities, reconstruct
from expunge.privacy.reports import SILENT, Columns, truth_chance

_SHAPES = (Shape.CHOICE, Shape.SCALE, Shape.DENSE)
_GIVEN = ("sizes", "shapes", "labels")


@dataclass(frozen=True, kw_only=True)
class LocalTree(Kind):
    """State: `tallies`, the number of reports of each value and class, which are its weights, and `counts`.

    It is trained and erased with reports of one column each, and it scores ordinary records.
    """

    name = "local-tree"
    guarantee = Guarantee.EXACT
    parameters = frozenset({"tallies"})
    audits = ("q1",)

    epsilon: float = 4.0
    """What the subjects' devices used."""
    depth: float = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        check_epsilon(self.epsilon)
        check_whole("depth", self.depth, 1, 16)

    @property
    def privacy(self) -> tuple[float, float]:
        return self.epsilon, 0.0

    def given_for(self, layout: Layout) -> Arrays:
        table = Columns.of(layout)
        shapes = [_SHAPES.index(shape) for shape in table.shapes]
        return {"sizes": table.sizes.astype(np.float64), "shapes": np.array(shapes, dtype=np.float64)}

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        """`given["labels"]` is how many classes the devices chose among, if not as many as were reported."""
        given = {"labels": np.array(float(len(classes)))} | given
        if any(name not in given for name in _GIVEN) or _columns(given).stored.sum() != width - 1:
            raise InputError("a local tree must be given the layout of its records: see `given_for`")
        if given["labels"] < len(classes):
            raise InputError("the reports have more classes than they were randomised with")
        return {name: given[name] for name in _GIVEN}

    def frozen(self, state: State) -> Arrays:
        return {name: state.arrays[name] for name in _GIVEN}

    def summarise(self, rows: Rows, classes: Sequence[str], broadcast: Arrays) -> Arrays:
        table, targets = _columns(broadcast), rows.targets(classes)
        values = table.read(_steps(rows.features))
        if ((values != SILENT).sum(axis=1) != 1).any():
            raise InputError("a local tree takes only reports of one column: randomise the records first")
        tallies = np.zeros((len(table.stored), len(classes)))
        np.add.at(tallies, table.starts[values.argmax(axis=1)] + values.max(axis=1), targets)
        return {"tallies": tallies, "counts": targets.sum(axis=0)}

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State:
        kept = remaining_classes(classes, total["counts"])
        if any((array < 0).any() for array in total.values()):
            raise InputError("these reports were not all in the model", Reason.RECORDS_MISMATCH)
        return State(kept, broadcast | {name: a @ carry_classes(classes, kept) for name, a in total.items()})

    def weights(self, state: State) -> Floats:
        return state.arrays["tallies"]

    def leaves(self, frozen: Arrays, tallies: Floats) -> list[Leaf]:
        table = _columns(frozen)
        answers = table.sizes * frozen["labels"]
        prior, conditional = reconstruct(table, tallies, truth_chance(self.epsilon, np.log(answers)), answers)
        return grow(table, conditional, Leaf(np.ones(len(tallies), dtype=np.bool_), prior), int(self.depth))

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        """Each class's probability."""
        table = _columns(frozen)
        membership = table.membership(_steps(features)).astype(np.float64) * GRID
        return probabilities(table, self.leaves(frozen, weights), membership)

    def loss(self, scores: Floats, targets: Floats) -> Floats:
        return np.asarray(0.5 * np.square(scores - targets).sum(axis=1))

    def forget(self, state: State, rows: Rows) -> State:
        return self._change(state, rows, state.classes, -1)

    def join(self, state: State, rows: Rows) -> State:
        classes = sorted({*state.classes, *rows.labels.tolist()})
        self.start(rows.features.shape[1], classes, state.arrays)
        return self._change(state, rows, classes, 1)

    def expect(
        self, state: State, subjects: Sequence[Rows], scores: Floats, *, joining: bool = False
    ) -> Expectation:
        after = (self.join if joining else self.forget)(state, Rows.stack(subjects))
        classes = (after if joining else state).classes
        updates = np.stack([self.summarise(rows, classes, state.arrays)["tallies"] for rows in subjects])
        updates = updates @ carry_classes(classes, after.classes) * (1 if joining else -1)
        return Expectation(after, carry_classes(state.classes, after.classes), updates)

    def _change(self, state: State, rows: Rows, classes: Sequence[str], sign: int) -> State:
        carry, sums = carry_classes(state.classes, classes), self.summarise(rows, classes, state.arrays)
        total = {
            name: state.arrays[name] @ carry + sign * a for name, a in sums.items() if name in state.arrays
        }
        return self.advance(classes, self.frozen(state), total)


def _columns(frozen: Arrays) -> Columns:
    return Columns(frozen["sizes"].astype(np.int64), tuple(_SHAPES[int(code)] for code in frozen["shapes"]))


def _steps(features: Floats) -> Encoded:
    return np.asarray(np.rint(np.clip(features[:, :-1], 0, 1) * UNIT), dtype=np.int16)
